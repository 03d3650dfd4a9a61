"""A tool's schema in a form that model APIs accept. They refuse a whole request for one schema that they don't.

The form is only for the model to read: the worker checks arguments against the original. This runs in the runner, on
whatever a worker sent, so it trusts no shape and visits each branch once.
"""

import json
from typing import Any

from hermes_runner.schemas import drafts
from hermes_runner.schemas.drafts import Schema
from hermes_runner.schemas.references import References

_REFUSED_AT_THE_TOP = ("$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not")
_MOST_BRANCHES = 200  # searched for required names. Each can cost as much as the whole schema.


def offered(parameters: object) -> Schema:
    """A copy, which is equal to the original if that is accepted as it is."""
    root = json.loads(json.dumps(parameters)) if isinstance(parameters, dict) else {}
    schemas = list(drafts.subschemas(root))
    if any(map(drafts.is_outdated, schemas)):
        drafts.upgrade(schemas)
        for schema in schemas:
            schema.pop("$schema", None)
    for schema in schemas:
        _give_items(schema)
    if any(keyword in root for keyword in _REFUSED_AT_THE_TOP):
        return object_schema(_merged(root, schemas))
    return root if root.get("type") == "object" else object_schema(root)


def object_schema(parameters: object) -> dict[str, Any]:
    """Clients refuse every tool unless each schema is an object's. The worker still checks against the original."""
    schema = dict(parameters) if isinstance(parameters, dict) else {}
    required = schema.get("required", [])  # Draft 3 has a boolean here, and a worker that lies can send anything.
    if not (isinstance(required, list) and all(isinstance(name, str) for name in required)):
        del schema["required"]
    if not isinstance(schema.get("$schema", ""), str):
        del schema["$schema"]
    properties = schema.get("properties")
    spelled_out = {
        name: inner if isinstance(inner, dict) else {} if inner else {"not": {}}
        for name, inner in (properties.items() if isinstance(properties, dict) else ())
    }
    return {**schema, "type": "object", "properties": spelled_out}


def _give_items(schema: Schema) -> None:
    is_array = schema.get("type") == "array" or "array" in _listed(schema, "type")
    if is_array and not isinstance(schema.get("items"), dict):
        if schema.get("items") is False:
            schema.setdefault("maxItems", len(_listed(schema, "prefixItems")))
        schema["items"] = {}


def _listed(schema: Schema, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _named(schema: Schema, keyword: str) -> Schema:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


class _Branches:
    """The schemas that apply to the arguments as a whole, by way of `$ref`, `allOf`, `anyOf` and `oneOf`."""

    def __init__(self, root: Schema, schemas: list[Schema]) -> None:
        self._root = root
        self.target = References(root, schemas).target
        self._required: dict[int, list[str]] = {}

    def reached(self, keywords: tuple[str, ...]) -> list[Schema]:
        """The schemas that the root reaches through `$ref` and these keywords."""
        found, seen = [self._root], {id(self._root)}
        for schema in found:
            for inner in (self.target(schema), *(each for name in keywords for each in _listed(schema, name))):
                if isinstance(inner, dict) and id(inner) not in seen:
                    seen.add(id(inner))
                    found.append(inner)
        return found

    def required(self, schema: object) -> list[str]:
        """The names that are needed whichever branch is taken."""
        if not isinstance(schema, dict):
            return []
        if id(schema) not in self._required and len(self._required) < _MOST_BRANCHES:
            self._required[id(schema)] = []  # This ends the recursion if a branch leads back here.
            names = dict.fromkeys(name for name in _listed(schema, "required") if isinstance(name, str))
            for inner in (self.target(schema), *_listed(schema, "allOf")):
                names |= dict.fromkeys(self.required(inner))
            for keyword in ("anyOf", "oneOf"):
                needs = [self.required(inner) for inner in _listed(schema, keyword)]
                if needs:
                    common = set(needs[0]).intersection(*needs[1:])
                    names |= dict.fromkeys(name for name in needs[0] if name in common)
            self._required[id(schema)] = list(names)
        return self._required.get(id(schema), [])


def _merged(root: Schema, schemas: list[Schema]) -> Schema:
    branches = _Branches(root, schemas)
    certain, possible = branches.reached(("allOf",)), branches.reached(("allOf", "anyOf", "oneOf"))
    required = branches.required(root)
    moved = _move_targets(root, schemas, branches)

    merged = {keyword: value for keyword, value in root.items() if keyword not in _REFUSED_AT_THE_TOP}
    merged["properties"] = _properties(possible, "anyOf") | _properties(certain, "allOf", skip_empty=True)
    if required:
        merged["required"] = required
    if moved:
        merged["$defs"] = _named(root, "$defs") | moved
    for schema in certain:
        for keyword in ("description", "additionalProperties", "patternProperties"):
            if keyword in schema:
                merged.setdefault(keyword, schema[keyword])
    return merged


def _properties(branches: list[Schema], joined_by: str, skip_empty: bool = False) -> Schema:
    versions: dict[str, dict[str, Any]] = {}
    for branch in branches:
        for name, schema in _named(branch, "properties").items():
            if not (skip_empty and schema in ({}, True)):
                versions.setdefault(name, {})[json.dumps(schema, sort_keys=True)] = schema
    properties = {}
    for name, by_text in versions.items():
        distinct = list(by_text.values())
        properties[name] = distinct[0] if len(distinct) == 1 else {joined_by: distinct}
    return properties


def _move_targets(root: Schema, schemas: list[Schema], branches: _Branches) -> Schema:
    """Redirects the references that merging would break, such as #/anyOf/0/properties/id. Returns their new `$defs`."""
    taken = _named(root, "$defs")
    names: dict[int, str] = {}
    moved = {}
    for schema in schemas:
        if not str(schema.get("$ref")).startswith(("#/allOf/", "#/anyOf/", "#/oneOf/", "#/not", "#/properties/")):
            continue
        target = branches.target(schema)
        if target is not None:
            name = names.setdefault(id(target), f"shared{len(names) + 1}")
            while name in taken:
                name += "_"
            moved[name] = target
            schema["$ref"] = f"#/$defs/{name}"
    return moved
