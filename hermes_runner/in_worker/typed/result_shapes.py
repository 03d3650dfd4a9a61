"""The JSON Schema of what a typed function returns, in the forms of `results/json_forms.py`.

pydantic can't do it all, since it refuses `typing.TypedDict` before Python 3.12, and many workers never load it.
"""

import dataclasses
import enum
import types
import typing
from collections import abc, deque
from typing import Any

Schema = dict[str, Any]

_LISTS = (list, set, frozenset, deque, abc.Sequence, abc.Set)
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", types.NoneType: "null"}
_TEXT_MODULES = ("datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid")


def of(annotation: Any) -> Schema:
    """Raises TypeError, or whatever a type's own annotations raise, if the shape can't be told."""
    definitions: Schema = {}
    schema = _schema(annotation, definitions)
    if not _is_never_text(schema):
        raise TypeError("a result that is text is parsed if it is JSON, so it may have any shape")
    return {**schema, "$defs": definitions} if definitions else schema


def _is_never_text(schema: Schema) -> bool:
    return all(map(_is_never_text, schema["anyOf"])) if "anyOf" in schema else schema.get("type", "string") != "string"


def _schema(annotation: Any, definitions: Schema) -> Schema:
    def inner(part: Any) -> Schema:
        return _schema(part, definitions)

    kind, members = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Annotated, typing.Required, typing.NotRequired):
        return inner(members[0])
    if hasattr(kind, "__supertype__") or type(kind).__name__ == "TypeAliasType":
        return inner(getattr(kind, "__supertype__", None) or kind.__value__)
    if kind in (typing.Union, types.UnionType):
        return {"anyOf": list(map(inner, members))}
    if kind is typing.Literal:
        return {"enum": [getattr(member, "value", member) for member in members]}
    if not isinstance(kind, type):
        return {}
    if kind in _TYPES:
        return {"type": _TYPES[kind]}
    if kind in _LISTS or issubclass(kind, tuple):
        is_uniform = members and (kind is not tuple or members[-1] is ...)
        return {"type": "array", "items": inner(members[0]) if is_uniform else {}}
    if issubclass(kind, enum.Enum):
        return {"enum": [member.value for member in kind]}
    if hasattr(kind, "model_json_schema"):
        return _of_model(kind, definitions)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"):
        return _of_record(kind, definitions)
    if issubclass(kind, abc.Mapping):
        return {"type": "object"}
    package = kind.__module__.partition(".")[0]
    if package == "hermes_runner":
        raise TypeError("a File turns the whole result into a list of parts")
    return {"type": "string"} if package in _TEXT_MODULES else {}


def _of_record(kind: type, definitions: Schema) -> Schema:
    """Each is described once, since they may refer to each other."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    if name not in definitions:
        hints, required = _fields(kind)
        definitions[name] = {"type": "object", "required": required}
        definitions[name]["properties"] = {key: _schema(hint, definitions) for key, hint in hints.items()}
    return {"type": "object", "$ref": f"#/$defs/{name}"}


def _fields(kind: Any) -> tuple[dict[str, Any], list[str]]:
    """The annotations of a dataclass or a TypedDict, and the keys that it always has."""
    hints = typing.get_type_hints(kind, include_extras=True)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return {name: hints[name] for name in names}, names
    # `__required_keys__` misses the marks in annotations that were written as text.
    marks = {typing.Required: True, typing.NotRequired: False}
    return hints, [key for key in hints if marks.get(typing.get_origin(hints[key]), key in kind.__required_keys__)]


def _of_model(model: Any, definitions: Schema) -> Schema:
    from pydantic.json_schema import GenerateJsonSchema

    class AsDumped(GenerateJsonSchema):
        def field_is_required(self, field: Any, total: bool) -> bool:
            return field["type"] != "typed-dict-field" or super().field_is_required(field, total)

    key = str(len(definitions))  # Each model has a place of its own, since two may use one name for different types.
    by_alias = model.model_config.get("serialize_by_alias", False)
    schema: Schema = model.model_json_schema(by_alias, f"#/$defs/{key}/$defs/{{model}}", AsDumped, "serialization")
    if "$defs" in schema:
        definitions[key] = {"$defs": schema.pop("$defs")}
    return {"type": "object", **schema} if "$ref" in schema and not model.__pydantic_root_model__ else schema
