"""Finds and reads validation errors in polynomial time.

Each branch of a recursive union checks the whole subtree, which would multiply the work and the errors at every level.
So a reference is followed once for each list or object, and all the branches that reach it share its errors.
"""

import copy
import functools
import itertools
import operator
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from jsonschema.exceptions import ValidationError, relevance

Errors = Iterator[ValidationError]
Path = tuple[str | int, ...]

UNIONS = ("anyOf", "oneOf")
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

# During one validation, the errors under each reference. An entry holds the value too, so that its id stays its own.
_followed: ContextVar[dict[Hashable, tuple[Any, list[ValidationError]]]] = ContextVar("followed")


class _SharedError(ValidationError):
    """Stands for a reference's errors. jsonschema writes the way to an error into it, so those can't be passed up."""

    def __init__(self, errors: list[ValidationError]) -> None:
        super().__init__("")
        self.errors = errors


def follow_once(stock: Any, validator: Any, target: str, instance: Any, schema: Any) -> Errors:
    """Takes the place of a reference keyword."""
    if not isinstance(instance, dict | list):
        yield from stock(validator, target, instance, schema)
        return
    followed, key = _followed.get(), (stock, id(schema), id(instance))
    if key not in followed:
        followed[key] = instance, list(stock(validator, target, instance, schema))
    if errors := followed[key][1]:
        yield _SharedError(errors)


def find(validator: Any, instance: Any, limit: int | None = None) -> list[ValidationError]:
    """The way to run a validator that has `follow_once`. Read the inside of a union's error with `branches`."""
    token = _followed.set({})
    try:
        return list(itertools.islice(unfold(validator.iter_errors(instance)), limit))
    finally:
        _followed.reset(token)


def unfold(errors: Iterable[ValidationError], union: ValidationError | None = None) -> Errors:
    """Copies of the errors, with those of each reference in its place, once."""
    seen = set()

    def walk(errors: Iterable[ValidationError], path: Path, schema_path: Path) -> Errors:
        for error in errors:
            here, rule = (*path, *error.path), (*schema_path, *error.schema_path)
            if not isinstance(error, _SharedError):
                placed = copy.copy(error)
                placed.path = placed.relative_path = deque(here)
                placed.schema_path = placed.relative_schema_path = deque(rule)
                placed.parent = union
                yield placed
            elif (id(error.errors), here) not in seen:
                seen.add((id(error.errors), here))
                yield from walk(error.errors, here, rule)

    return walk(errors, (), ())


def branches(union: ValidationError) -> list[list[ValidationError]]:
    refusals = (error for error in union.context or () if error.schema_path)  # a `false` branch has none
    grouped = itertools.groupby(refusals, key=lambda error: error.schema_path[0])
    return [list(unfold(errors, union)) for _, errors in grouped]


def identity(union: ValidationError) -> Hashable:
    """The same for each copy of the error, by whichever branch it was reached."""
    return id(union.schema), union.validator, path_of(union)


def path_of(error: ValidationError) -> Path:
    return tuple(error.absolute_path)


def at(root: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, root)


def likeliest_cause(error: ValidationError) -> ValidationError:
    """Within a union, the deepest error of the branches that the value may have been meant for, unless two tie."""
    while found := branches(error):
        meant = [branch for branch in found if not any(map(_is_of_another_kind, branch))] or found
        first, *others = sorted((min(branch, key=relevance) for branch in meant), key=relevance)
        if others and relevance(first) == relevance(others[0]):
            break
        error = first
    return error


def _is_of_another_kind(error: ValidationError) -> bool:
    """The value has another type than the branch, or another tag."""
    if not error.path:
        return error.validator == "type"
    choices: Any = error.validator_value
    return len(error.path) == 1 and (error.validator == "const" or (error.validator == "enum" and len(choices) == 1))
