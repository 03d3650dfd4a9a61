"""Describes a tool as a Python function. Its schema may be a stranger's, so any part can be missing or endless."""

import functools
import inspect
import keyword
import operator
import re
from collections.abc import Collection, Iterable
from inspect import Parameter
from typing import Any, Literal, NotRequired, get_args

Tool = dict[str, Any]  # It has the tool's schema, its name and its toolset.

_PLAIN: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_DEEPEST = 6
_MOST_PARTS = 200  # for one annotation
_MOST_CHOICES = 30


def python_names(names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Maps a name that Python accepts to each of these, in order. One that Python accepts already keeps it."""
    names, found = list(names), {}
    used = {*names, *taken}
    for name in names:
        usable = re.sub(r"^(?=\d|$)", "_", re.sub(r"\W", "_", name, flags=re.ASCII))
        while keyword.iskeyword(usable) or usable in taken or (usable != name and usable in used):
            usable += "_"
        used.add(usable)
        found[usable] = name
    return found


class Described:
    def __init__(self, name: str, tool: Tool) -> None:
        schema, result = _object(tool.get("parameters")), _object(tool.get("outputSchema"))
        properties, required = _object(schema.get("properties")), _list(schema.get("required"))
        required = [key for key in properties if key in required and "default" not in _object(properties[key])]
        self.properties = python_names(sorted(properties, key=lambda key: key not in required))
        self.none_is_absent: set[str] = set()  # The signature gives these None, which the tool would refuse.
        parameters, notes = [], []
        for argument, key in self.properties.items():
            own, kind = _object(properties[key]), _Types(schema).of(properties[key])
            default = Parameter.empty if key in required else own.get("default")
            parameters.append(Parameter(argument, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind))
            if default is None and kind is not Any and type(None) not in get_args(kind):
                self.none_is_absent.add(argument)
            if own.get("description"):
                notes.append(f"{argument}: {own['description']}")
        self.signature = inspect.Signature(parameters, return_annotation=_Types(result).of(result))
        self.line = f"{name}{self.signature}".replace("typing.", "")
        self.docstring = "\n".join([str(tool.get("description") or "").strip(), "", *notes]).strip()


class _Types:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._parts_left = _MOST_PARTS

    def of(self, schema: Any, depth: int = 0) -> Any:
        self._parts_left -= 1
        if depth > _DEEPEST or self._parts_left < 0:
            return Any
        match schema:
            case {"$ref": str(reference)}:
                target: Any = self._root
                for key in reference.split("/")[1:]:
                    target = _object(target).get(key)
                return self.of(target, depth + 1)
            case {"const": str() | int() as value}:
                return Literal[value]
            case {"enum": list(values)} if 0 < len(values) <= _MOST_CHOICES and all(map(_is_literal, values)):
                return Literal[tuple(values)]
            case {"type": list(kinds)} if kinds:
                return self._union([{**schema, "type": kind} for kind in kinds], depth)
            case {"type": str(kind)} if kind in _PLAIN:
                return _PLAIN[kind]
            case {"type": "array"}:
                return list.__class_getitem__(self.of(schema.get("items"), depth + 1))
            case {"properties": dict(properties)} if properties:
                return self._shape(properties, _list(schema.get("required")), depth)
            case {"anyOf": list(choices)} | {"oneOf": list(choices)} | {"allOf": [_] as choices} if choices:
                return self._union(choices, depth)
            case {"type": "object"}:
                return dict
        return Any

    def _union(self, choices: list[Any], depth: int) -> Any:
        return functools.reduce(operator.or_, (self.of(choice, depth + 1) for choice in choices[:_MOST_CHOICES]))

    def _shape(self, properties: dict[str, Any], required: list[Any], depth: int) -> Any:
        """A kind of dict whose name spells out its keys, as a TypedDict's would not."""
        members = []
        for key, schema in list(properties.items())[:_MOST_PARTS]:
            kind = self.of(schema, depth + 1)
            members.append(f"{key!r}: {inspect.formatannotation(kind if key in required else NotRequired[kind])}")
        return type(f"{{{', '.join(members)}}}", (dict,), {"__module__": "builtins"})


def _is_literal(value: object) -> bool:
    return isinstance(value, str | int | None)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
