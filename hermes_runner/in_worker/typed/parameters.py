"""Reads a function's parameters, and refuses those that a model couldn't fill."""

import ast
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from hermes_runner.errors import RunnerError
from hermes_runner.in_worker.typed import agent_context


class UnfitToolError(RunnerError):
    """A function or an object can't be a tool. The message names it, and says what to change."""


def read(function: Callable[..., Any], local_names: Mapping[str, Any] | None = None) -> list[Parameter]:
    """The parameters, with their annotations evaluated."""
    parameters = []
    for parameter in as_written(function):
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise unfit(function, parameter, "takes arguments by position, and a model names each. Make it a list")
        if parameter.name in ("self", "cls") and parameter.annotation is Parameter.empty:
            raise unfit(function, parameter, "has no object to stand for. Make the tool from an object's method")
        try:
            annotation = evaluated(function, parameter, local_names)
        except NameError as error:
            fix = "Define or import it above the function, and not only under TYPE_CHECKING"
            raise unfit(function, parameter, f"has an annotation in which {error}. {fix}") from None
        except Exception as error:
            raise unfit(function, parameter, f"has an annotation that isn't a type ({error})") from None
        if agent_context.is_asked_for_by(annotation):
            raise unfit(function, parameter, agent_context.REFUSAL)
        parameters.append(parameter.replace(annotation=annotation))
    return parameters


def as_written(function: Callable[..., Any]) -> list[Parameter]:
    """The parameters, less those that a `functools.partial` has set, which a model must neither see nor replace."""
    settled = function.keywords if isinstance(function, functools.partial) else {}
    return [parameter for parameter in _signature(function).parameters.values() if parameter.name not in settled]


def returned(function: Callable[..., Any], local_names: Mapping[str, Any] | None) -> Any:
    """The return annotation, evaluated."""
    result = Parameter("result", Parameter.POSITIONAL_ONLY, annotation=_signature(function).return_annotation)
    return evaluated(function, result, local_names)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def evaluated(function: Callable[..., Any], parameter: Parameter, local_names: Mapping[str, Any] | None = None) -> Any:
    if parameter.annotation is Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    module_names = getattr(definition(function), "__globals__", {})
    return typing.get_type_hints(holder, module_names, dict(local_names or {}), include_extras=True)["value"]


def definition(function: Any) -> Any:
    """The `def` behind a decorator, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return definition(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def unfit(function: Callable[..., Any], parameter: Parameter, reason: str) -> UnfitToolError:
    defined = definition(function)
    return UnfitToolError(f"the parameter {parameter.name} of {defined.__name__}{_place(defined, parameter)} {reason}")


def _place(defined: Any, parameter: Parameter) -> str:
    """The parameter's own line. A traceback has only the decorator's, and nothing of a function that `import` names."""
    try:
        lines, _ = inspect.findsource(defined)
        module = ast.parse("".join(lines))
    except (OSError, TypeError, SyntaxError):
        return ""
    first = defined.__code__.co_firstlineno
    named = (node.lineno for node in ast.walk(module) if isinstance(node, ast.arg) and node.arg == parameter.name)
    return f", on line {min((line for line in named if line >= first), default=first)},"
