"""Tool entries, and the registry that holds them, with Hermes Agent's method names. Standard library only.

A worker's registry has handlers. The parent's has schemas alone, and dispatches through the runner.
"""

import _thread
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hermes_runner.errors import RunnerError
from hermes_runner.results import json_forms
from hermes_sandbox.faults import Cause, FaultError

if TYPE_CHECKING:
    import asyncio

CONTEXT_KEYWORDS = ("task_id", "session_id", "user_task")
# What `tools.registry` offers.
FOR_TOOLS = ("ToolEntry", "ToolRegistry", "no_cache_check_fn", "registry", "tool_error", "tool_result")

_OPENINGS = {
    "invalid_arguments": "was given invalid arguments:",
    "load_failed": "can't be used:",
    "bad_result": "ran, but",
}
_encode = json_forms.encoder(allow_nan=False)
_encode_with_nan = json_forms.encoder(allow_nan=True)  # Hermes Agent's helpers allow NaN too.


class RejectedError(Exception):
    """A call's arguments, its tool's schema or its result can't be used."""

    def __init__(self, error_type: str, reason: str) -> None:
        super().__init__(error_type, reason)
        self.error_type = error_type
        self.reason = reason


@dataclass(frozen=True)
class ToolEntry:
    name: str
    toolset: str
    schema: dict[str, Any]
    handler: Callable[..., Any] | None = None
    check_fn: Callable[[], Any] | None = None
    requires_env: list[str] = field(default_factory=list)
    is_async: bool = False
    description: str = ""
    emoji: str = ""
    max_result_size_chars: int | float | None = None
    dynamic_schema_overrides: Callable[[], Any] | None = None
    override: bool = False
    declared: bool = False  # it comes from `@tool` or `import`
    returns: Callable[[], Any] | None = None  # It evaluates a typed function's return annotation.

    def current_schema(self) -> dict[str, Any]:
        try:
            overrides = self.dynamic_schema_overrides() if self.dynamic_schema_overrides else None
        except Exception as error:  # Hermes Agent goes on offering the tool too
            overrides = None
            _warn(f"dynamic_schema_overrides of {self.name} raised {error!r}, so its schema is used as registered")
        return {**self.schema, **(overrides if isinstance(overrides, dict) else {}), "name": self.name}

    def why_unavailable(self) -> str | None:
        if missing := [name for name in self.requires_env if not os.environ.get(name)]:
            return f"it needs {', '.join(missing)}"
        try:
            return None if self.check_fn is None or finish(self.check_fn()) else "its check_fn returned false"
        except RunnerError as error:  # worded for the operator already
            return str(error)
        except (Exception, SystemExit) as error:
            return f"its check_fn raised {type(error).__name__}: {error}"


class ToolRegistry:
    def __init__(self, dispatcher: Callable[..., str] | None = None) -> None:
        self._entries: dict[str, ToolEntry] = {}
        self._dispatcher = dispatcher
        # Whoever is loading a tool file hears of each entry before it is added, and of any unknown keywords.
        self.on_register: Callable[[ToolEntry, list[str]], None] | None = None
        # A worker sets this. It returns the arguments that a handler is to get, or raises RejectedError.
        self.validate: Callable[[ToolEntry, Any], dict[str, Any]] | None = None

    def register(
        self,
        name: str,
        toolset: str,
        schema: dict[str, Any],
        handler: Callable[..., Any],
        check_fn: Callable[[], Any] | None = None,
        requires_env: Iterable[str] | None = None,
        is_async: bool = False,
        description: str = "",
        emoji: str = "",
        max_result_size_chars: int | float | None = None,
        dynamic_schema_overrides: Callable[[], Any] | None = None,
        override: bool = False,
        *,
        declared: bool = False,
        **unknown: Any,
    ) -> None:
        """Declare a tool. `handler(args)` returns its result, and may be async and take the context keywords."""
        for argument, value, kind in (("name", name, str), ("toolset", toolset, str), ("schema", schema, dict)):
            if not isinstance(value, kind):
                raise TypeError(f"register() needs a {kind.__name__} for {argument}, not {type(value).__name__}")
        if not callable(handler):
            raise TypeError(f"register() needs a function for handler, not {type(handler).__name__}")
        if schema.get("type") == "function" and isinstance(schema.get("function"), dict):
            schema = schema["function"]
        entry = ToolEntry(
            name,
            toolset,
            schema,
            handler,
            check_fn,
            variable_names(requires_env),
            bool(is_async),
            str(description or schema.get("description") or ""),
            str(emoji or ""),
            max_result_size_chars,
            dynamic_schema_overrides,
            bool(override),
            bool(declared),
        )
        if self.on_register:
            self.on_register(entry, list(unknown))
        elif unknown:
            _warn(f"register() ignores {', '.join(unknown)} for {name}")
        self.add(entry)

    def add(self, entry: ToolEntry) -> None:
        self._entries[entry.name] = entry

    def replace_all(self, entries: Iterable[ToolEntry]) -> None:
        self._entries = {entry.name: entry for entry in entries}

    def deregister(self, name: str) -> None:
        self._entries.pop(name, None)

    def get_entry(self, name: str) -> ToolEntry | None:
        return self._entries.get(name)

    def get_schema(self, name: str) -> dict[str, Any] | None:
        return entry.schema if (entry := self.get_entry(name)) else None

    def get_all_tool_names(self) -> list[str]:
        return sorted(self._entries)

    def get_toolset_for_tool(self, name: str) -> str | None:
        return entry.toolset if (entry := self.get_entry(name)) else None

    def get_tool_names_for_toolset(self, toolset: str) -> list[str]:
        return sorted(entry.name for entry in list(self._entries.values()) if entry.toolset == toolset)

    def is_toolset_available(self, toolset: str) -> bool:
        return bool(self.get_definitions(self.get_tool_names_for_toolset(toolset)))

    def get_definitions(self, names: Iterable[str], quiet: bool = False) -> list[dict[str, Any]]:
        """OpenAI function definitions, in name order, less the tools that are unknown or unavailable."""
        entries = filter(None, map(self.get_entry, sorted(set(names))))
        return [{"type": "function", "function": e.current_schema()} for e in entries if not self._hidden(e)]

    def _hidden(self, entry: ToolEntry) -> bool:
        if entry.handler is None:  # the parent's copy: a worker has judged it, with the worker's variables
            return entry.check_fn is not None and not entry.check_fn()
        return entry.why_unavailable() is not None

    def dispatch(self, name: str, args: dict[str, Any], **context: Any) -> str:
        """Call a tool and return its result as text. A failure is a JSON result with an `error`."""
        if self._dispatcher:
            return self._dispatcher(name, args, **{key: context[key] for key in CONTEXT_KEYWORDS if key in context})
        entry = self.get_entry(name)
        if entry is None or entry.handler is None:
            return tool_error(f"Unknown tool: {name}", error_type="unknown_tool", tool=name)
        if reason := entry.why_unavailable():
            return tool_error(f"{name} is unavailable: {reason}", error_type="unavailable", tool=name)
        offered = dict.fromkeys(CONTEXT_KEYWORDS) | context
        keywords = {key: offered[key] for key in accepted(entry.handler, offered)}
        try:
            arguments = self.validate(entry, args) if self.validate else args
            return result_text(finish(entry.handler(arguments, **keywords)))
        except RejectedError as error:
            message = f"{name} {_OPENINGS[error.error_type]} {error.reason}"
            return tool_error(message, error_type=error.error_type, tool=name)
        except (Exception, SystemExit) as error:
            if isinstance(error, FaultError) and error.fault.cause is Cause.OUTPUT:
                return tool_error(f"{name} gave files over the output limit", error_type="output_limit", tool=name)
            return tool_error(f"{name} raised {type(error).__name__}: {error}", error_type="exception", tool=name)


def result_text(result: Any) -> str:
    """Encode any handler's result. Raises RejectedError, or FaultError for files over the output limit."""
    if isinstance(result, str):
        return result
    if result is None:
        raise RejectedError("bad_result", "returned None, where a JSON string, a dict or a list is expected")
    try:
        return _encode(result)
    except FaultError:
        raise
    except Exception as error:  # a value's own methods run, and can raise anything
        raise RejectedError("bad_result", f"returned something that can't be JSON ({error})") from None


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, stacklevel=3)


def variable_names(requires_env: Any) -> list[str]:
    """Plugins give a name or a mapping that has one, alone or in a list. A mapping may say that it is optional."""
    alone = isinstance(requires_env, str) or (isinstance(requires_env, Mapping) and "name" in requires_env)
    items = [requires_env] if alone else requires_env or ()
    if not isinstance(items, Iterable):
        raise TypeError(f"requires_env must be a list of names, not {type(items).__name__}")
    described = (item if isinstance(item, Mapping) else {"name": item} for item in items)
    needed = (item.get("name") for item in described if item.get("required", not item.get("optional")))
    return list(dict.fromkeys(str(name) for name in needed if name))


def accepted(handler: Callable[..., Any], keywords: Iterable[str]) -> tuple[str, ...]:
    """Those of `keywords` that the handler can take after its arguments."""
    named: set[str] = set()
    for unwrapped in (False, True):  # a decorator's own parameters count, and its **keywords lead to what it wraps
        try:
            parameters = list(inspect.signature(handler, follow_wrapped=unwrapped).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        named |= {p.name for p in parameters[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return tuple(keyword for keyword in keywords if keyword in named)
    return tuple(keywords)


_loops: dict[int, "asyncio.AbstractEventLoop"] = {}  # by pid, since a fork can't share its parent's
_loop_in_use = _thread.allocate_lock()


def finish(result: Any) -> Any:
    """Await it if need be, whatever `is_async` said."""
    if not isinstance(result, Awaitable):
        return result
    import asyncio

    loop = event_loop()
    is_on_a_loop = asyncio._get_running_loop() is not None
    if not is_on_a_loop and loop.is_running() and not _loop_in_use.locked():  # the worker runs calls side by side
        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(result, None), loop).result()
    if not is_on_a_loop and _loop_in_use.acquire(blocking=False):
        try:
            asyncio.set_event_loop(loop)
            return loop.run_until_complete(result)
        finally:
            _loop_in_use.release()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as aside:  # one tool has dispatched another, and the loop waits for that
        return aside.submit(asyncio.run, asyncio.wait_for(result, None)).result()


def event_loop() -> "asyncio.AbstractEventLoop":
    """A process keeps one, as clients are tied to theirs."""
    import asyncio

    loop = _loops.get(os.getpid())
    if loop is None or loop.is_closed():
        loop = _loops[os.getpid()] = asyncio.new_event_loop()
    return loop


uncached_checks: list[Callable[[], Any]] = []


def no_cache_check_fn(fn: Callable[[], Any]) -> Callable[[], Any]:
    """Marks a `check_fn` as one to ask before every call."""
    uncached_checks.append(fn)
    return fn


def tool_error(message: object, **extra: Any) -> str:
    return _encode_with_nan({"error": str(message), **extra})


def tool_result(data: Any = None, **fields: Any) -> str:
    return _encode_with_nan(fields if data is None else data)


registry = ToolRegistry()
