"""Makes a registry entry from a typed function."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from hermes_runner import strict_json
from hermes_runner.in_worker.typed import docstrings, parameters, plain_arguments
from hermes_runner.in_worker.typed.parameters import UnfitToolError
from hermes_runner.registry import RejectedError, ToolEntry, registry, variable_names

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """What `@tool` was given."""

    name: str | None = None
    description: str | None = None
    read_only: bool | None = None
    destructive: bool | None = None
    requires_env: str | Iterable[str] | None = None


def entry_for(
    function: Callable[..., Any], toolset: str, options: Options, local_names: Mapping[str, Any] | None = None
) -> ToolEntry:
    named = function.func if isinstance(function, functools.partial) else function
    name = options.name or getattr(named, "__name__", "")
    defined = parameters.definition(function)
    if inspect.isclass(function):
        raise UnfitToolError(f"{name} is a class. Make the tool from a function, or from an object's method")
    if not name or name == "<lambda>":
        raise UnfitToolError(f"{function!r} has no name. Write it with def, or pass it to tool() with a name")
    if inspect.isgeneratorfunction(defined) or inspect.isasyncgenfunction(defined):
        raise UnfitToolError(f"{name} yields, and a tool has one result. Return a list, and report with progress()")

    taken = parameters.read(function, local_names)
    docstring = docstrings.parse(getattr(named, "__doc__", None) or inspect.getdoc(defined))
    accepted, convert = _schema_and_converter(function, taken)
    for parameter, words in docstring.parameters.items():
        if parameter in accepted["properties"]:
            accepted["properties"][parameter].setdefault("description", words)
    description = docstring.description if options.description is None else options.description
    schema: dict[str, Any] = {"name": name, "description": description, "parameters": accepted}
    hints = {"readOnlyHint": options.read_only, "destructiveHint": options.destructive}
    annotations = {hint: value for hint, value in hints.items() if value is not None}
    if annotations:
        schema["annotations"] = annotations

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(defined)
    handler = _handler(function, taken, convert)
    entry = declared_entry(schema, toolset, handler, is_async, variable_names(options.requires_env))
    return replace(entry, returns=functools.partial(parameters.returned, function, local_names))


def declared_entry(
    schema: dict[str, Any], toolset: str, handler: Callable[..., Any], is_async: bool, requires_env: Iterable[str] = ()
) -> ToolEntry:
    return ToolEntry(
        schema["name"],
        toolset,
        schema,
        handler,
        requires_env=list(requires_env),
        is_async=is_async,
        description=schema["description"],
        declared=True,
    )


def register(entry: ToolEntry) -> None:
    if registry.on_register:
        registry.on_register(entry, [])
    registry.add(entry)


def as_result(value: Any) -> Any:
    """None is a slip in a registry handler, but an ordinary function returns it when it has only done something."""
    return "null" if value is None else value


def _schema_and_converter(
    function: Callable[..., Any], taken: list[Parameter]
) -> tuple[dict[str, Any], Callable[[Arguments], Arguments]]:
    schema = plain_arguments.schema(taken)
    if schema is not None:
        return schema, functools.partial(_with_floats, plain_arguments.float_names(taken))
    from hermes_runner.in_worker.typed.pydantic_arguments import PydanticArguments

    arguments = PydanticArguments(function, taken)
    return arguments.schema, arguments.convert


def _with_floats(names: list[str], arguments: Arguments) -> Arguments:
    for name in names:
        if type(arguments.get(name)) is int:
            try:
                arguments[name] = strict_json.as_float(str(arguments[name]))
            except strict_json.InexactError as error:
                raise RejectedError("invalid_arguments", f"at $.{name}, {error} (rule: exact)") from None
    return arguments


def _handler(
    function: Callable[..., Any], taken: list[Parameter], convert: Callable[[Arguments], Arguments]
) -> Callable[[Arguments], Any]:
    positional = [parameter for parameter in taken if parameter.kind is Parameter.POSITIONAL_ONLY]

    def call(arguments: Arguments) -> Any:
        values = convert(arguments)
        leading = [values.pop(parameter.name, parameter.default) for parameter in positional]
        return function(*leading, **values)

    async def when_done(pending: Awaitable[Any]) -> Any:
        return as_result(await pending)

    def handle(arguments: Arguments) -> Any:
        result = call(arguments)
        return when_done(result) if inspect.isawaitable(result) else as_result(result)

    async def handle_async(arguments: Arguments) -> Any:
        return as_result(await call(arguments))

    return handle_async if inspect.iscoroutinefunction(function) else handle
