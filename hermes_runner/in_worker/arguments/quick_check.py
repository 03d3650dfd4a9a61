"""A first check for the plain schemas that most tools have, in a microsecond and without importing jsonschema.

It only ever accepts: whatever it is unsure of, a schema or a value, goes to jsonschema for the verdict. A schema that
compiles here is also valid against the metaschema.
"""

from collections.abc import Callable
from typing import Any

from hermes_runner.in_worker.arguments import patterns

Check = Callable[[Any], bool]

# 1.0 is an integer too, and is left to the full check, which makes it an int.
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_NUMBERS = (int, float)
_ANNOTATIONS: dict[str, type] = {"title": str, "description": str, "format": str, "examples": list, "default": object}
_OBJECT_KEYWORDS = ("properties", "required", "additionalProperties")


class _UnsureError(Exception):
    pass


def compile_check(schema: Any) -> Check | None:
    try:
        return _compile(schema) if isinstance(schema, dict) else None
    except _UnsureError:
        return None


def _require(condition: bool) -> None:
    if not condition:
        raise _UnsureError


def _compile(schema: Any) -> Check:
    if type(schema) is bool:
        return lambda _: schema
    _require(type(schema) is dict)
    checks = []
    if any(keyword in schema for keyword in _OBJECT_KEYWORDS):
        checks.append(_object(schema))
        if schema.get("type") == "object":  # That check already covers the type.
            schema = {keyword: value for keyword, value in schema.items() if keyword != "type"}
    for keyword, value in schema.items():
        if keyword in _ANNOTATIONS:
            _require(isinstance(value, _ANNOTATIONS[keyword]))
        elif keyword not in _OBJECT_KEYWORDS:
            checks.append(_keyword(keyword, value))
    if len(checks) == 1:
        return checks[0]

    def all_pass(instance: Any) -> bool:
        for check in checks:  # noqa: SIM110 - a generator would double the time
            if not check(instance):
                return False
        return True

    return all_pass


def _keyword(keyword: str, value: Any) -> Check:
    match keyword:
        case "type":
            names = value if type(value) is list else [value]
            _require(bool(names) and _distinct_strings(names) and all(name in _TYPES for name in names))
            types = frozenset(kind for name in names for kind in _TYPES[name])
            return lambda instance: type(instance) in types
        case "enum":
            _require(type(value) is list)
            choices = {(type(choice), choice) for choice in value if not isinstance(choice, list | dict)}
            return lambda instance: not isinstance(instance, list | dict) and (type(instance), instance) in choices
        case "minimum" | "maximum":
            _require(type(value) in _NUMBERS)
            if keyword == "minimum":
                return lambda instance: type(instance) not in _NUMBERS or instance >= value
            return lambda instance: type(instance) not in _NUMBERS or instance <= value
        case "minLength" | "maxLength" | "minItems" | "maxItems":
            _require(type(value) is int and value >= 0)
            sized = str if keyword.endswith("Length") else list
            if keyword.startswith("min"):
                return lambda instance: type(instance) is not sized or len(instance) >= value
            return lambda instance: type(instance) is not sized or len(instance) <= value
        case "pattern":
            _require(type(value) is str and patterns.is_valid(value))
            return lambda instance: type(instance) is not str or patterns.search(value, instance)
        case "items":
            item = _compile(value)
            return lambda instance: type(instance) is not list or all(map(item, instance))
        case "anyOf":
            _require(type(value) is list and bool(value))
            options = list(map(_compile, value))
            return lambda instance: any(option(instance) for option in options)
    raise _UnsureError


def _object(schema: dict[str, Any]) -> Check:
    declared, required = schema.get("properties", {}), schema.get("required", [])
    _require(type(declared) is dict and type(required) is list and _distinct_strings(required))
    properties = {name: _compile(subschema) for name, subschema in declared.items()}
    other, needed = _compile(schema.get("additionalProperties", True)), frozenset(required)
    allows_other_types: bool = schema.get("type") != "object"

    def check(instance: Any) -> bool:
        if type(instance) is not dict:
            return allows_other_types
        for name, value in instance.items():
            if not properties.get(name, other)(value):
                return False
        return instance.keys() >= needed

    return check


def _distinct_strings(items: list[Any]) -> bool:
    return all(type(item) is str for item in items) and len(set(items)) == len(items)
