"""The `ctx` of a plugin's `register(ctx)`."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from hermes_runner.in_worker.hermes_agent.stores import Settings, State
from hermes_runner.registry import registry


class PluginContext:
    """Only tools run here, and the operator is told of all else that is asked for."""

    profile_name = "default"

    def __init__(
        self, plugin_id: str, manifest: SimpleNamespace, settings: Settings, remark: Callable[[str], None]
    ) -> None:
        self.plugin_id = plugin_id
        self.manifest = manifest
        self.state = State(plugin_id)
        self.get_config = settings.get
        self.set_config = settings.set
        self._remark = remark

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
