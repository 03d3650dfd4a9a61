"""JSON Schema counts 3.0 as an integer, and `range(3.0)` raises. This gives handlers the int that they asked for.

Arguments that have passed are validated again, with floats refused as integers. The errors show which to convert.
"""

import functools
import itertools
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import jsonschema
from jsonschema.exceptions import ValidationError

from hermes_runner.in_worker import keywords
from hermes_runner.in_worker.keywords import Errors


class _WholeFloatError(ValidationError):
    """The value passes, but only as an integer."""


class _Findings(NamedTuple):
    floats: list[ValidationError]
    other_errors: int


def is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()


def has_whole_float(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(has_whole_float, value.values()))
    if isinstance(value, list):
        return any(map(has_whole_float, value))
    return is_whole_float(value)


def as_integer(number: float) -> int:
    return int(Decimal(repr(number)))  # int(1e23) is 99999999999999991611392


def convert(arguments: dict[str, Any], validator: Any) -> None:
    """Changes `arguments`. The validator's class is from `extend`."""
    for error in _sort(keywords.find_errors(validator, arguments)).floats:
        *parents, last = error.absolute_path
        holder: Any = arguments
        for step in parents:
            holder = holder[step]
        holder[last] = as_integer(holder[last])


@functools.cache
def extend(base: Any) -> Any:
    stock = base.VALIDATORS
    strict: dict[str, Any] = {
        name: functools.partial(_strictly, name, stock[name]) for name in ("type", "enum", "const") if name in stock
    }
    if "if" in stock:
        strict["if"] = _if
    return jsonschema.validators.extend(base, strict)  # type: ignore[no-untyped-call]


def _strictly(keyword: str, stock: Any, validator: Any, value: Any, instance: Any, schema: Any) -> Errors:
    errors = list(stock(validator, value, instance, schema))
    yield from errors
    if not errors and is_whole_float(instance) and not _allows_float(keyword, instance, schema):
        yield _WholeFloatError("")


def _allows_float(keyword: str, number: float, schema: dict[str, Any]) -> bool:
    types = schema.get("type", [])
    if types == "number" or (isinstance(types, list) and "number" in types):
        return True
    if keyword == "enum":
        return number in keywords.as_choices(schema["enum"]).floats
    if keyword == "const":
        return isinstance(schema["const"], float)
    return False


def _if(validator: Any, condition: Any, instance: Any, schema: Any) -> Errors:
    """A float doesn't change which branch applies."""
    branch = "else" if _sort(validator.descend(instance, condition)).other_errors else "then"
    if branch in schema:
        yield from validator.descend(instance, schema[branch], schema_path=branch)


def _sort(errors: Iterable[ValidationError]) -> _Findings:
    floats: list[ValidationError] = []
    other_errors = 0
    for error in errors:
        if isinstance(error, _WholeFloatError):
            floats.append(error)
        elif error.context:
            closest = _closest_branch(error.context)
            floats += closest.floats
            other_errors += closest.other_errors
        else:
            other_errors += 1
    return _Findings(floats, other_errors)


def _closest_branch(errors: list[ValidationError]) -> _Findings:
    """Of a union, the branch that the value passed, with the fewest floats to convert."""
    refusals = (error for error in errors if error.relative_schema_path)  # a `false` branch has none
    branches = itertools.groupby(refusals, key=lambda error: error.relative_schema_path[0])
    findings = (_sort(branch) for _, branch in branches)
    return min(findings, key=lambda found: (found.other_errors, len(found.floats)), default=_Findings([], 1))
