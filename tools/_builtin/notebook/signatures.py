"""Describes a tool as a Python function. Its schema may be a stranger's, so any part can be missing or endless."""

import functools
import inspect
import keyword
import operator
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from inspect import Parameter
from types import NoneType
from typing import Any, Literal, get_args, get_origin

Tool = dict[str, Any]  # It has the tool's schema, its name and its toolset.

_PLAIN: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "null": NoneType}
_DEPTHS = (6, 3, 1)  # A signature has the first of these at which it isn't too long.
_LONGEST_LINE = 2500
_MOST_PARTS = 200  # for one annotation
_MOST_CHOICES = 30


def python_names(names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Maps a name that Python accepts to each of these, in order. One that Python accepts already keeps it."""
    names, found = list(names), {}
    used = {*names, *taken}
    for name in names:
        usable = _identifier(name)
        while keyword.iskeyword(usable) or usable in taken or (usable != name and usable in used):
            usable += "_" if usable.strip("_") else "x"
        used.add(usable)
        found[usable] = name
    return found


def _identifier(name: str) -> str:
    """Python normalises the names in source code, and gives those that start with two underscores other meanings."""
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in unicodedata.normalize("NFKC", name))
    return re.sub(r"^_+", "_", name if name.isidentifier() else f"_{name}")


class Described:
    def __init__(self, name: str, tool: Tool) -> None:
        schema, result = _object(tool.get("parameters")), _object(tool.get("outputSchema"))
        properties, required = _arguments_of(schema)
        defaults = {key: each["default"] for key, each in properties.items() if "default" in each}
        needed = required.difference(defaults)
        self.properties = python_names(sorted(properties, key=lambda key: key not in needed))
        self._supplied = {key: value for key, value in defaults.items() if key in required}
        for depth in _DEPTHS:
            kinds = {key: _Types(schema).of(each, depth) for key, each in properties.items()}
            parameters = [
                Parameter(
                    argument,
                    Parameter.POSITIONAL_OR_KEYWORD,
                    default=Parameter.empty if key in needed else defaults.get(key),
                    annotation=kinds[key],
                )
                for argument, key in self.properties.items()
            ]
            self.signature = inspect.Signature(parameters, return_annotation=_Types(result).of(result, depth))
            self.line = _line(name, self.signature)
            if len(self.line) <= _LONGEST_LINE:
                break
        # The signature gives these None, which the tool would refuse.
        self._none_is_absent = {
            key
            for key, each in properties.items()
            if key not in needed and defaults.get(key) is None and not _Types(schema).allows_null(each)
        }
        notes = [
            f"{argument}: {note}"
            for argument, key in self.properties.items()
            if (note := properties[key].get("description"))
        ]
        self.docstring = "\n".join([str(tool.get("description") or "").strip(), "", *notes]).strip()

    def for_tool(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What the tool is sent, when its function is given these."""
        named = {self.properties.get(argument, argument): value for argument, value in given.items()}
        wanted = {key: value for key, value in named.items() if value is not None or key not in self._none_is_absent}
        return self._supplied | wanted


def _arguments_of(root: dict[str, Any]) -> tuple[dict[str, dict[str, Any]], set[str]]:
    """The schema of each argument, and which are required. Some may be declared in the schemas that it combines."""
    properties: dict[str, dict[str, Any]] = {}
    required: set[str] = set()
    parts = [(root, True)]
    for part, always_applies in parts:  # grows as it is walked
        for key, schema in _object(part.get("properties")).items():
            properties[key] = _object(schema) if always_applies or key not in properties else {}
        required.update(key for key in _list(part.get("required")) if always_applies and isinstance(key, str))
        if len(parts) < _MOST_CHOICES:
            if isinstance(reference := part.get("$ref"), str):
                parts.append((_target(root, reference), always_applies))
            parts += [(_object(each), always_applies) for each in _list(part.get("allOf"))]
            parts += [(_object(each), False) for key in ("anyOf", "oneOf") for each in _list(part.get(key))]
    return {**properties, **{key: {} for key in sorted(required.difference(properties))}}, required


class _Types:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._parts_left = _MOST_PARTS

    def of(self, schema: Any, depth: int) -> Any:
        """`depth` is how many more schemas may be entered, one inside another."""
        self._parts_left -= 1
        if depth < 0 or self._parts_left < 0:
            return Any
        match schema:
            case {"$ref": str(reference)}:
                return self.of(_target(self._root, reference), depth - 1)
            case {"const": str() | int() as value}:
                return Literal[value]
            case {"enum": list(values)} if 0 < len(values) <= _MOST_CHOICES and all(map(_is_literal, values)):
                return Literal[tuple(values)]
            case {"type": list(kinds)} if kinds:
                return self._union([{**schema, "type": kind} for kind in kinds[:_MOST_CHOICES]], depth)
            case {"type": str(kind)} if kind in _PLAIN:
                return _PLAIN[kind]
            case {"type": "array"}:
                return list.__class_getitem__(self.of(schema.get("items"), depth - 1))
            case {"properties": dict(properties)} if 0 < len(properties) <= self._parts_left and depth:
                return self._shape(properties, _list(schema.get("required")), depth)
            case {"anyOf": list(choices)} | {"oneOf": list(choices)} | {"allOf": [_] as choices} if choices:
                return self._union(choices, depth)
            case {"type": "object"}:
                return dict
        return Any

    def allows_null(self, schema: Any) -> bool:
        kind = self.of(schema, _DEPTHS[0])
        is_plain = get_origin(kind) in (None, list, Literal)
        return any(
            each in (Any, NoneType) or (get_origin(each) is Literal and None in get_args(each))
            for each in ([kind] if is_plain else get_args(kind))
        )

    def _union(self, choices: list[Any], depth: int) -> Any:
        return functools.reduce(operator.or_, (self.of(choice, depth - 1) for choice in choices[:_MOST_CHOICES]))

    def _shape(self, properties: dict[str, Any], required: list[Any], depth: int) -> Any:
        """A kind of dict whose name spells out its keys, as a TypedDict's would not."""
        self._parts_left -= len(properties)
        members = []
        for key, schema in properties.items():
            self._parts_left += 1
            kind = _spelt(self.of(schema, depth - 1))
            members.append(f"{key!r}: {kind}" if key in required else f"{key!r}: NotRequired[{kind}]")
        return type(f"{{{', '.join(members)}}}", (dict,), {"__module__": "builtins"})


def _line(name: str, signature: inspect.Signature) -> str:
    """`str(signature)` would have the word `typing` before each Literal, and can drop it from a value."""
    parameters = [
        f"{each.name}: {_spelt(each.annotation)}" + ("" if each.default is each.empty else f" = {each.default!r}")
        for each in signature.parameters.values()
    ]
    return f"{name}({', '.join(parameters)}) -> {_spelt(signature.return_annotation)}"


def _spelt(kind: Any) -> str:
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, members))}]"
    if origin is list:
        return f"list[{_spelt(members[0])}]"
    if origin:
        return " | ".join(map(_spelt, members))
    return "None" if kind is NoneType else str(kind.__name__)


def _target(root: dict[str, Any], reference: str) -> dict[str, Any]:
    """A reference to an anchor or to another document gives a schema that allows anything."""
    address, *keys = reference.split("/")
    target: Any = root if address == "#" else {}
    for key in keys:
        is_index = isinstance(target, list) and key in map(str, range(len(target)))
        target = target[int(key)] if is_index else _object(target).get(key.replace("~1", "/").replace("~0", "~"))
    return _object(target)


def _is_literal(value: object) -> bool:
    return isinstance(value, str | int | None)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
