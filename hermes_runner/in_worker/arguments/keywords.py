"""Replaces those of jsonschema's keywords whose cost grows faster than the value, or that know only Python's patterns.

Wherever jsonschema has a verdict it stays the same, except that 19.99 is a multiple of 0.01.
"""

import functools
import types
from collections.abc import Hashable
from fractions import Fraction
from typing import Any

import jsonschema
from jsonschema import _legacy_keywords, _utils
from jsonschema.exceptions import ValidationError

from hermes_runner.in_worker.arguments import error_tree, patterns
from hermes_runner.in_worker.arguments.error_tree import Errors

_LONGEST_CHOICES = 400


class Choices(list[Any]):
    """An `enum`, indexed once. Membership is by JSON's equality."""

    @functools.cached_property
    def _keys(self) -> set[Hashable]:
        return set(map(_key, self))

    @functools.cached_property
    def shown(self) -> str:
        return repr(self)[:_LONGEST_CHOICES]

    @functools.cached_property
    def floats(self) -> set[float]:
        return {choice for choice in self if isinstance(choice, float)}

    def __contains__(self, value: object) -> bool:
        return _key(value) in self._keys


def as_choices(values: list[Any]) -> Choices:
    return values if isinstance(values, Choices) else Choices(values)


@functools.cache
def extend(draft: Any, dynamic_references: bool) -> Any:
    stock = draft.VALIDATORS
    keywords: dict[str, Any] = {
        "uniqueItems": _unique_items,
        "enum": _enum,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": functools.partial(_additional_properties, stock["additionalProperties"]),
    }
    if "multipleOf" in stock:
        keywords["multipleOf"] = functools.partial(_multiple_of, stock["multipleOf"])
    if not dynamic_references:
        for name in stock.keys() & error_tree.REFERENCES:
            keywords[name] = functools.partial(error_tree.follow_once, stock[name])
    if "unevaluatedItems" in stock:
        # jsonschema has no public way to ask what a schema evaluated.
        finders = _legacy_keywords if draft is jsonschema.Draft201909Validator else _utils
        for name, keyword in (("unevaluatedItems", _other_items), ("unevaluatedProperties", _other_properties)):
            keywords[name] = functools.partial(keyword, stock[name], finders)
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _key(value: Any) -> Hashable:
    """Equal where JSON values are: 1 is 1.0, and is not true. Numbers become text, whose hash can't be foreseen."""
    if isinstance(value, dict):
        return frozenset((name, _key(inner)) for name, inner in value.items())
    if isinstance(value, list):
        return tuple(map(_key, value))
    if isinstance(value, float):
        return repr(int(value) if value.is_integer() else float(value))
    return repr(value)


def _multiple_of(stock: Any, validator: Any, step: float, instance: Any, schema: Any) -> Errors:
    """jsonschema divides floats, and so refuses numbers that are multiples as they were written."""
    for error in stock(validator, step, instance, schema):
        if Fraction(float.__repr__(instance) if isinstance(instance, float) else instance) % Fraction(str(step)):
            yield error


def _unique_items(validator: Any, wanted: bool, instance: Any, schema: Any) -> Errors:
    if wanted and isinstance(instance, list) and len(set(map(_key, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _enum(validator: Any, values: list[Any], instance: Any, schema: Any) -> Errors:
    choices = as_choices(values)
    if instance not in choices:
        yield ValidationError(f"{instance!r} is not one of {choices.shown}")


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Errors:
    if isinstance(instance, str) and not patterns.search(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, subschemas: dict[str, Any], instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, dict):
        return
    for pattern, subschema in subschemas.items():
        for name, value in instance.items():
            if patterns.search(pattern, name):
                yield from validator.descend(value, subschema, path=name, schema_path=pattern)


def additional_names(instance: dict[str, Any], schema: Any) -> list[str]:
    declared, matched = schema.get("properties", {}), schema.get("patternProperties", {})
    undeclared = (name for name in instance if name not in declared)
    return [name for name in undeclared if not any(patterns.search(pattern, name) for pattern in matched)]


def _additional_properties(stock: Any, validator: Any, subschema: Any, instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, dict) or "patternProperties" not in schema:
        yield from stock(validator, subschema, instance, schema)
        return
    others = {name: instance[name] for name in additional_names(instance, schema)}
    if subschema is not False:
        yield from stock(validator, subschema, others, {})
    elif others:
        names, wanted = (", ".join(map(repr, sorted(each))) for each in (others, schema["patternProperties"]))
        verb = "does" if len(others) == 1 else "do"
        yield ValidationError(f"{names} {verb} not match any of the regexes: {wanted}")


@functools.cache
def _property_finder(finders: Any) -> Any:
    """jsonschema's, calling our `search`. It is a copy, since the tool may use jsonschema too."""
    stock = finders.find_evaluated_property_keys_by_schema
    names = {**vars(finders), "re": patterns}
    names[stock.__name__] = types.FunctionType(stock.__code__, names)  # it calls itself by this name
    return names[stock.__name__]


def _other_items(stock: Any, finders: Any, validator: Any, subschema: Any, instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, list):
        return
    evaluated = set(finders.find_evaluated_item_indexes_by_schema(validator, instance, schema))
    others = {index: item for index, item in enumerate(instance) if index not in evaluated}
    if subschema is False:
        yield from stock(validator, False, list(others.values()), {})
        return
    for index, item in others.items():
        yield from validator.descend(item, subschema, path=index)


def _other_properties(stock: Any, finders: Any, validator: Any, subschema: Any, instance: Any, schema: Any) -> Errors:
    if not isinstance(instance, dict):
        return
    evaluated = set(_property_finder(finders)(validator, instance, schema))
    others = {name: value for name, value in instance.items() if name not in evaluated}
    if subschema is False:
        yield from stock(validator, False, others, {})
        return
    for name, value in others.items():
        yield from validator.descend(value, subschema, path=name)
