"""The schema of a function that takes only JSON's own types. Its worker then needn't import pydantic.

It is the schema that pydantic would give, and whatever this is unsure of is left to pydantic.
"""

import math
import types
import typing
from inspect import Parameter
from typing import Any

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def schema(parameters: list[Parameter]) -> dict[str, Any] | None:
    properties = {}
    for parameter in parameters:
        described = _of_type(parameter.annotation)
        if described is None or parameter.kind is Parameter.VAR_KEYWORD:
            return None
        if parameter.default is not Parameter.empty:
            if not _is_scalar(parameter.default):
                return None
            described["default"] = parameter.default
        properties[parameter.name] = described
    whole: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": False}
    required = [parameter.name for parameter in parameters if parameter.default is Parameter.empty]
    if required:
        whole["required"] = required
    return whole


def float_names(parameters: list[Parameter]) -> list[str]:
    """JSON writes 2.0 as 2, so these are the only arguments that need converting."""
    return [each.name for each in parameters if float in (each.annotation, *typing.get_args(each.annotation))]


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS and (type(value) is not float or math.isfinite(value))


def _of_type(annotation: Any) -> dict[str, Any] | None:
    if type(annotation) is type and annotation in _SCALARS:
        return {"type": _SCALARS[annotation]}
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is list and members in ((str,), (int,), (bool,)):
        return {"type": "array", "items": _of_type(members[0])}
    if origin is typing.Literal and len(members) > 1 and all(type(member) is str for member in members):
        return {"type": "string", "enum": list(members)}
    if origin in (typing.Union, types.UnionType) and members[1:] == (type(None),):
        inner = _of_type(members[0])
        return inner and {"anyOf": [inner, {"type": "null"}]}
    return None
