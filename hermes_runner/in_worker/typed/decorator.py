"""`@tool`, which tool files import from `hermes_runner`."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TypeVar, overload

from hermes_runner.in_worker.typed.function import Options, entry_for, register

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = "_hermes_tool_options"  # an attribute of the function


@overload
def tool(
    function: Function,
    /,
    *,
    toolset: str | None = None,
    name: str | None = None,
    description: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    requires_env: str | Iterable[str] | None = None,
) -> Function: ...


@overload
def tool(
    *,
    toolset: str | None = None,
    name: str | None = None,
    description: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    requires_env: str | Iterable[str] | None = None,
) -> Callable[[Function], Function]: ...


def tool(
    function: Any = None,
    /,
    *,
    toolset: str | None = None,
    name: str | None = None,
    description: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    requires_env: str | Iterable[str] | None = None,
) -> Any:
    """Make a typed function a tool, and leave it callable. Its annotations are the schema.

    `name` defaults to the function's, `description` to its docstring, and `toolset` to the file's name. `read_only` and
    `destructive` are hints for MCP clients, and grant nothing. The tool is hidden while a variable in `requires_env` is
    unset.
    """
    for keyword, text in (("toolset", toolset), ("name", name), ("description", description)):
        if not isinstance(text, str | None):
            raise TypeError(f"tool() needs a str for {keyword}, not {type(text).__name__}")
    for keyword, flag in (("read_only", read_only), ("destructive", destructive)):
        if not isinstance(flag, bool | None):
            raise TypeError(f"tool() needs True or False for {keyword}, not {type(flag).__name__}")
    if read_only and destructive:
        raise ValueError("a tool can't be both read_only and destructive")
    options = Options(name, description, read_only, destructive, requires_env)

    def declare(function: Function, caller: FrameType) -> Function:
        if not callable(function):
            advice = f". For a name, write @tool(name={function!r})" if isinstance(function, str) else ""
            raise TypeError(f"tool() needs a function, not {type(function).__name__}{advice}")
        local_names = caller.f_locals if caller.f_locals is not caller.f_globals else None
        register(entry_for(function, toolset or _file_name(caller), options, local_names))
        with contextlib.suppress(AttributeError):  # a bound method takes no attributes
            setattr(function, _OPTIONS, options)
        return function

    if function is None:
        return lambda function: declare(function, sys._getframe(1))
    return declare(function, sys._getframe(1))


def options_of(function: Callable[..., Any]) -> Options:
    """What `@tool` was given for it, if anything."""
    options: Options = getattr(function, _OPTIONS, Options())
    return options


def _file_name(caller: FrameType) -> str:
    """The name of the tool file or package being imported, for which a library may be declaring tools."""
    frame: FrameType | None = caller
    while frame:
        package, _, rest = str(frame.f_globals.get("__name__")).partition(".")
        if package == "tools" and frame.f_code.co_name == "<module>":
            return rest.partition(".")[0]
        frame = frame.f_back
    return str(caller.f_globals.get("__name__")).rpartition(".")[2]
