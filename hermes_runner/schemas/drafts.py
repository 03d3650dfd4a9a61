"""Walks a JSON Schema, and respells in draft 2020-12 what only older drafts allow. The schema may be invalid."""

import re
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
_HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def subschemas(root: object, other_drafts: bool = True) -> Iterator[Schema]:
    """`root` and every schema within it, less booleans. `other_drafts` includes those with their own `$schema`."""
    pending = [root]
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or not (other_drafts or schema is root or "$schema" not in schema):
            continue
        yield schema
        for keyword, value in schema.items():
            if keyword in _HOLD_SCHEMAS:
                pending += value if isinstance(value, list) else [value]
            elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                pending += value.values()


def is_outdated(schema: Schema) -> bool:
    """Whether this one schema has a form that draft 2020-12 refuses, and an older draft allows."""
    return (
        isinstance(schema.get("items"), list)
        or any(isinstance(schema.get(keyword), bool) for keyword in ("required", *_BOUNDS))
        or (str(schema.get("$id")).startswith("#") and schema["$id"] != "#")
    )


def upgrade(schemas: list[Schema]) -> None:
    """Changes them. They are in the order of `subschemas`, so an object comes before its properties."""
    for schema in schemas:
        _upgrade_tuple(schema)
        _upgrade_bounds(schema)
        _upgrade_required(schema)
        _upgrade_dependencies(schema)
        _upgrade_references(schema)


def _upgrade_tuple(schema: Schema) -> None:
    if isinstance(schema.get("items"), list):
        positions = schema.pop("items")
        if positions:
            schema["prefixItems"] = positions
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")


def _upgrade_bounds(schema: Schema) -> None:
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)


def _upgrade_required(schema: Schema) -> None:
    """In draft 3, `required` is a boolean on the property itself."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, required = schema.get("properties"), schema.get("required", [])
    if isinstance(properties, dict) and isinstance(required, list):
        marked = [
            name for name, inner in properties.items() if isinstance(inner, dict) and inner.get("required") is True
        ]
        if marked:
            listed = {name for name in required if isinstance(name, str)}
            schema["required"] = required + [name for name in marked if name not in listed]


def _upgrade_dependencies(schema: Schema) -> None:
    if isinstance(schema.get("dependencies"), dict) and not schema.keys() & {"dependentRequired", "dependentSchemas"}:
        for name, needs in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            schema.setdefault(keyword, {})[name] = needs


def _upgrade_references(schema: Schema) -> None:
    for keyword in ("$id", "id"):
        name = schema.get(keyword)
        if isinstance(name, str) and name.startswith("#"):
            del schema[keyword]
            if re.fullmatch(r"#[A-Za-z_][-\w.]*", name, re.ASCII):  # generators also put a pointer here, as a label
                schema["$anchor"] = name[1:]
    if isinstance(schema.get("$ref"), str):
        address, mark, pointer = schema["$ref"].partition("#")
        pointer = re.sub(r"/items(?=/[0-9]+(/|$))", "/prefixItems", pointer)
        pointer = re.sub(r"(?<!/properties)/additionalItems(?=/|$)", "/items", pointer)
        schema["$ref"] = address + mark + pointer
