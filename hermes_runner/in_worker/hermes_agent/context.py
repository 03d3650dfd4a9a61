"""The `ctx` of a plugin's `register(ctx)`."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from hermes_runner.in_worker.hermes_agent.stores import PluginSettings, PluginState
from hermes_runner.in_worker.hermes_agent.tool_hooks import ToolHooks
from hermes_runner.registry import finish, registry


class PluginContext:
    """Only tools and their hooks run here, and the operator is told of all else that is asked for."""

    profile_name = "default"

    def __init__(
        self,
        plugin_id: str,
        manifest: SimpleNamespace,
        settings: PluginSettings,
        hooks: ToolHooks,
        remark: Callable[[str], None],
    ) -> None:
        self.plugin_id = plugin_id
        self.manifest = manifest
        self.state = PluginState(plugin_id)
        self.get_config = settings.get
        self.set_config = settings.set
        self._hooks = hooks
        self._remark = remark
        self._subscribers: dict[str, list[Callable[..., Any]]] = {}

    def register_tool(
        self,
        name: str,
        toolset: str,
        schema: dict[str, Any],
        handler: Callable[..., Any],
        check_fn: Callable[[], Any] | None = None,
        requires_env: Any = None,
        is_async: bool = False,
        description: str = "",
        emoji: str = "",
        override: bool = False,
        **more: Any,
    ) -> None:
        in_order = (name, toolset, schema, handler, check_fn, requires_env, is_async, description, emoji)
        registry.register(*in_order, override=override, **more)

    def register_hook(self, hook_name: str, callback: Callable[..., Any], **_: Any) -> SimpleNamespace:
        where = "runs only around its own tools" if hook_name in self._hooks.callbacks else "is not run here"
        self._remark(f"registers the hook {hook_name}, which {where}")
        callbacks = self._hooks.callbacks.get(hook_name, [])
        callbacks.append(callback)
        return SimpleNamespace(dispose=functools.cache(lambda: callbacks.remove(callback)))

    def subscribe(self, event: str, callback: Callable[..., Any]) -> None:
        if not event.startswith(f"{self.plugin_id}:"):
            self._remark(f"subscribes to {event}, but a sandbox hears only its own events")
        self._subscribers.setdefault(event, []).append(callback)

    def emit(self, event: str, payload: dict[str, Any] | None = None) -> int:
        """Returns the number of subscribers, which have all run by then."""
        subscribers = tuple(self._subscribers.get(f"{self.plugin_id}:{event}", ()))
        for subscriber in subscribers:
            try:
                finish(subscriber(**payload or {}))
            except Exception as error:  # An emitter doesn't expect its subscribers' errors.
                self._remark(f"has a subscriber to {event} that raised {type(error).__name__}")
        return len(subscribers)

    def dispatch_tool(self, tool_name: str, args: dict[str, Any], **context: Any) -> str:
        if registry.get_entry(tool_name) is None:
            self._remark(f"uses ctx.dispatch_tool to call {tool_name}, but a sandbox can call only its own tools")
        return registry.dispatch(tool_name, args, **context)

    def has_capability(self, capability: str) -> bool:
        """Each is a power over the agent, such as replacing its tools, and a sandbox has none."""
        return False

    def on_unload(self, callback: Callable[[], None]) -> SimpleNamespace:
        """The plugin can still run the callback itself, once, with `dispose`."""
        self._remark("registers a callback with ctx.on_unload, which is not run here, as its whole worker is ended")
        return SimpleNamespace(dispose=functools.cache(callback))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("register_"):
            return functools.partial(self._accept, name)
        if not name.startswith("_"):
            self._remark(f"uses ctx.{name}, which is not provided here, so it may not work as it does in Hermes Agent")
        raise AttributeError(f"ctx.{name} is not provided under hermes-runner")

    def _accept(self, method: str, /, *arguments: Any, **keywords: Any) -> None:
        given = (*arguments[:1], keywords.get("name"), *keywords.values())
        name = next((f" {value}" for value in given if isinstance(value, str)), "")
        what = method.removeprefix("register_").replace("_", " ") + name
        self._remark(f"registers the {what}, which is not run here")
