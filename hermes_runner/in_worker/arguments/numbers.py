"""Gives a handler each number in a type that holds it, and that its schema asked for.

JSON Schema counts 3.0 as an integer, and `range(3.0)` raises, so that becomes an int. A fraction with more digits than
a float holds becomes text where the schema takes a number or text, as a `Decimal`'s does. Arguments that have passed
are validated again with such numbers refused, and the errors show which to convert.
"""

import functools
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import jsonschema
from jsonschema.exceptions import ValidationError

from hermes_runner import strict_json
from hermes_runner.in_worker.arguments import error_tree, keywords
from hermes_runner.in_worker.arguments.error_tree import Errors, Path
from hermes_runner.strict_json import LongNumber


class _ConvertibleError(ValidationError):
    """The value passes, but should have another type."""


class _Findings(NamedTuple):
    convertible: set[Path]
    other_errors: int


def is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()


def as_integer(number: float) -> int:
    return int(Decimal(repr(number)))  # int(1e23) is 99999999999999991611392


def unsettled(value: Any, path: Path = ()) -> Iterator[Path]:
    """Yield the paths of the numbers that may need converting."""
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, dict | list):
            yield from unsettled(member, (*path, step))
        elif isinstance(member, float) and (member.is_integer() or isinstance(member, LongNumber)):
            yield (*path, step)


def settle(arguments: dict[str, Any], paths: list[Path], validator: Any) -> Iterator[ValidationError]:
    """Changes `arguments`, and yields an error for each number that nothing holds. The validator is from `extend`."""
    convertible = _sort(error_tree.find(validator, arguments), {}).convertible
    for path in paths:
        holder = error_tree.at(arguments, path[:-1])
        number = holder[path[-1]]
        if path in convertible:
            holder[path[-1]] = number.literal if isinstance(number, LongNumber) else as_integer(number)
        elif isinstance(number, LongNumber):
            try:
                holder[path[-1]] = strict_json.as_float(number.literal)
            except strict_json.InexactError as error:
                yield ValidationError(str(error), validator="exact", path=path, instance=None)


@functools.cache
def extend(base: Any) -> Any:
    stock = base.VALIDATORS
    strict: dict[str, Any] = {
        name: functools.partial(_strictly, name, stock[name])
        for name in ("type", "enum", "const", "anyOf", "oneOf")
        if name in stock
    }
    if "if" in stock:
        strict["if"] = _if
    return jsonschema.validators.extend(base, strict)  # type: ignore[no-untyped-call]


def _strictly(keyword: str, stock: Any, validator: Any, value: Any, instance: Any, schema: Any) -> Errors:
    errors = list(stock(validator, value, instance, schema))
    yield from errors
    if errors:
        return
    if isinstance(instance, LongNumber):
        if _takes_digits_as_text(schema) and validator.evolve(schema=schema).is_valid(instance.literal):
            yield _ConvertibleError("")
    elif is_whole_float(instance) and not _allows_float(keyword, instance, schema):
        yield _ConvertibleError("")


def _types(schema: Any) -> list[Any]:
    types = schema.get("type", []) if isinstance(schema, dict) else []
    return types if isinstance(types, list) else [types]


def _takes_digits_as_text(schema: dict[str, Any]) -> bool:
    branches = (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ()))
    return any("string" in _types(branch) and branch.get("format") in (None, "fraction") for branch in branches)


def _allows_float(keyword: str, number: float, schema: dict[str, Any]) -> bool:
    if keyword in error_tree.UNIONS or "number" in _types(schema):
        return True
    if keyword == "enum":
        return number in keywords.as_choices(schema["enum"]).floats
    return keyword == "const" and isinstance(schema["const"], float)


def _if(validator: Any, condition: Any, instance: Any, schema: Any) -> Errors:
    """A number's type doesn't change which branch applies."""
    branch = "else" if _sort(error_tree.unfold(validator.descend(instance, condition)), {}).other_errors else "then"
    if branch in schema:
        yield from validator.descend(instance, schema[branch], schema_path=branch)


def _sort(errors: Iterable[ValidationError], unions: dict[Any, _Findings]) -> _Findings:
    convertible: set[Path] = set()
    other_errors = 0
    for error in errors:
        if isinstance(error, _ConvertibleError):
            convertible.add(error_tree.path_of(error))
        elif error.context:
            closest = _closest_branch(error, unions)
            convertible |= closest.convertible
            other_errors += closest.other_errors
        else:
            other_errors += 1
    return _Findings(convertible, other_errors)


def _closest_branch(union: ValidationError, unions: dict[Any, _Findings]) -> _Findings:
    """The branch that the value passed, with the fewest numbers to convert."""
    key = error_tree.identity(union)
    if key not in unions:
        findings = [_sort(branch, unions) for branch in error_tree.branches(union)]
        unions[key] = min(findings, key=lambda it: (it.other_errors, len(it.convertible)), default=_Findings(set(), 1))
    return unions[key]
