"""Repairs a model's arguments: only where the schema refuses them, and only in ways that lose nothing."""

import copy
import itertools
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from jsonschema.exceptions import ValidationError

Path = tuple[str | int, ...]
Repair = list[tuple[Path, Any]]
FindErrors = Callable[[Any], Iterator[ValidationError]]

_ROUNDS = 8  # a repair can uncover more to repair, as when "[\"1\"]" becomes a list
_TRIALS = 200
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]{1,999})?([eE][+-]?[0-9]{1,3})?")
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", type(None): "null"}


def repair(arguments: dict[str, Any], find_errors: FindErrors) -> dict[str, Any]:
    """As repaired as they can be. The caller validates the outcome."""
    trials = iter(range(_TRIALS))
    wrapped: set[Path] = set()
    for _ in range(_ROUNDS):
        changed: set[Path] = set()
        for error in list(find_errors(arguments)):
            options = list(itertools.islice(_options(error), 8))
            if len(options) > 1:  # prefer one that settles it
                options = [
                    o for o, _ in zip(options, trials, strict=False) if _settles(o, arguments, find_errors)
                ] or options
            for path, value in options[0] if options else ():
                overlaps = any(path[:length] in changed for length in range(len(path) + 1))
                if not overlaps and not (_wraps(arguments, path, value) and path[:-1] in wrapped):
                    wrapped |= {path} if _wraps(arguments, path, value) else set()
                    _parent(arguments, path)[path[-1]] = value
                    changed.add(path)
        if not changed:
            break
    return arguments


def _parent(root: Any, path: Path) -> Any:
    for key in path[:-1]:
        root = root[key]
    return root


def _wraps(root: Any, path: Path, value: Any) -> bool:
    """Wrapping twice over would be a guess at structure."""
    return isinstance(value, list) and len(value) == 1 and value[0] is _parent(root, path)[path[-1]]


def _settles(option: Repair, arguments: Any, find_errors: FindErrors) -> bool:
    trial = copy.deepcopy(arguments)
    try:
        for path, value in option:
            _parent(trial, path)[path[-1]] = value
    except (LookupError, TypeError):  # an earlier repair has changed the shape
        return False
    paths = [tuple(error.absolute_path) for error in find_errors(trial)]
    return not any(
        left == path[: len(left)] or path == left[: len(path)] for left in paths if left for path, _ in option
    )


def _options(error: ValidationError) -> Iterator[Repair]:
    """The ways to mend one error, likeliest first."""
    if error.validator in ("anyOf", "oneOf"):
        branches = itertools.groupby(error.context or (), key=lambda inner: inner.relative_schema_path[0])
        mended = ([next(_options(inner), None) for inner in errors] for _, errors in branches)
        whole = [[change for option in options if option for change in option] for options in mended if any(options)]
        # "null" should become null before it becomes ["null"].
        yield from sorted(whole, key=lambda option: any(value == [error.instance] for _, value in option))
    elif (path := tuple(error.absolute_path)) and "propertyNames" not in error.absolute_schema_path:
        yield from ([(path, value)] for value in _conversions(error.instance, _wanted_types(error)))


def _wanted_types(error: ValidationError) -> list[str]:
    wanted: Any = error.validator_value
    if error.validator == "type":
        return [name for name in (wanted if isinstance(wanted, list) else [wanted]) if isinstance(name, str)]
    if error.validator in ("enum", "const"):
        return [_JSON_TYPES.get(type(choice), "") for choice in (wanted if error.validator == "enum" else [wanted])]
    return []


def _conversions(value: Any, wanted: list[str]) -> Iterator[Any]:
    text = value.strip() if isinstance(value, str) else ""
    if text == "null" and "null" in wanted:
        yield None
    if text.lower() in ("true", "false") and "boolean" in wanted:
        yield text.lower() == "true"
    try:
        if _NUMBER.fullmatch(text) and ("number" in wanted or "integer" in wanted):
            exact = Decimal(text)
            if exact == exact.to_integral_value():
                yield int(exact)
            elif "number" in wanted:
                yield _exact_float(text)
        if (text.startswith("[") and "array" in wanted) or (text.startswith("{") and "object" in wanted):
            yield _exact_json(text)
    except ValueError:
        return
    # Text that opens like JSON and isn't was cut off, and wrapping it would hide that.
    doubtful = text.startswith(("[", "{")) or text == "null" or (isinstance(value, str) and not text)
    if "array" in wanted and not (doubtful or value is None or isinstance(value, list)):
        yield [value]


def _exact_float(text: str) -> float:
    if Decimal(repr(number := float(text))) != Decimal(text) or text.lstrip("-") in ("NaN", "Infinity"):
        raise ValueError("a float would lose digits")
    return number


def _exact_json(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) != len(pairs):
            raise ValueError("a repeated key would lose a value")
        return mapping

    return json.loads(text, parse_float=_exact_float, parse_constant=_exact_float, object_pairs_hook=without_repeats)
