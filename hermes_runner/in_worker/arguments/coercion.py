"""Repairs a model's arguments: only where the schema refuses them, and only in ways that lose nothing."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from jsonschema.exceptions import ValidationError

from hermes_runner import strict_json
from hermes_runner.in_worker.arguments import error_tree, keywords, numbers
from hermes_runner.in_worker.arguments.error_tree import Path, at, path_of
from hermes_runner.strict_json import MAX_VALUE_DEPTH, too_deep

FindErrors = Callable[[Any], list[ValidationError]]

_ROUNDS = 8  # a repair can uncover more to repair, as when "[\"1\"]" becomes a list
_ATTEMPTS = 8
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]{1,999})?([eE][+-]?[0-9]{1,3})?")
_READABLE_TYPES = ("null", "boolean", "number", "array", "object")
_LEFT_OUT = object()  # A coercion to this value drops the argument.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "then", "else")  # their subschemas apply to the same value


class Coercion(NamedTuple):
    path: Path
    value: Any
    wraps: bool = False  # it puts the value in a list, which is the last resort


class Option(NamedTuple):
    """One way to mend one error."""

    changes: list[Coercion]
    beyond_repair: int = 0  # errors that it leaves, such as another kind's `const`

    def rank(self) -> tuple[int, ...]:
        return self.beyond_repair, sum(change.wraps for change in self.changes), len(self.changes)


Unions = dict[Hashable, list[Option]]  # the options of the unions' errors that have been met


def repair(arguments: dict[str, Any], find_errors: FindErrors) -> dict[str, Any]:
    """Return a copy that passes, or one that shows what can't be mended. The caller validates it."""
    picks: Counter[Path] = Counter()  # where there are several options, which to take
    likeliest = None
    for _ in range(_ATTEMPTS):
        candidate = copy.deepcopy(arguments)
        errors, open_choices = _mend(candidate, find_errors, picks)
        if not errors:
            return candidate
        likeliest = likeliest or candidate
        # The innermost choice above each error that is left.
        blamed = {next((path for path in _upwards(path_of(e)) if path in open_choices), None) for e in errors}
        if None in blamed:
            break
        picks.update(path for path in blamed if path is not None)
    return likeliest or arguments


def _mend(root: Any, find_errors: FindErrors, picks: Counter[Path]) -> tuple[list[ValidationError], set[Path]]:
    """Changes `root`. Returns the errors that are left, and the places that have an untried option."""
    errors, open_choices = find_errors(root), set()
    left_out: set[Path] = set()
    for _ in range(_ROUNDS):
        chosen = []
        unions: Unions = {}
        for error in errors:
            if options := _options(error, root, unions):
                chosen += options[min(pick := picks[path_of(error)], len(options) - 1)].changes
                open_choices.update([path_of(error)] if pick + 1 < len(options) else [])
        if not chosen:
            break
        changed: set[Path] = set()
        for path, value, _wraps in chosen:
            if not changed.isdisjoint(_upwards(path)):
                continue
            changed.add(path)
            if value is _LEFT_OUT:
                del at(root, path[:-1])[path[-1]]
                left_out.add(path)
            else:
                at(root, path[:-1])[path[-1]] = value
        errors = find_errors(root)
    _restore_required(errors, left_out)
    return errors, open_choices


def _restore_required(errors: list[ValidationError], left_out: set[Path]) -> None:
    """Make the error complain of the null that was sent, and not of a missing argument."""
    for error in errors:
        names, holder = error.validator_value, error.instance
        if error.validator == "required" and isinstance(names, list) and isinstance(holder, dict):
            holder.update({name: None for name in names if (*path_of(error), name) in left_out})


def _upwards(path: Path) -> Iterator[Path]:
    return (path[:length] for length in range(len(path), -1, -1))


def _options(error: ValidationError, root: Any, unions: Unions) -> list[Option]:
    """Likeliest first."""
    if error.instance is None and _is_of_a_declared_property(error):
        return [Option([Coercion(path_of(error), _LEFT_OUT)])]
    if error.validator == "additionalProperties" and error.parent is not None:
        return _without_other_branches_nulls(error)
    if error.validator in error_tree.UNIONS:
        key = error_tree.identity(error)
        if key not in unions:
            found = [each for branch in error_tree.branches(error) for each in _branch_options(branch, root, unions)]
            unions[key] = sorted(found, key=Option.rank)[:_ATTEMPTS]
        return unions[key]
    path = path_of(error)
    if not path or at(root, path) is not error.instance:  # under propertyNames, the instance is a key
        return []
    wanted = _wanted_types(error)
    options = [Option([Coercion(path, value)]) for value in _readings(error.instance, wanted)]
    # Whether [1, 2] means [[1], [2]] or [[1, 2]] would be a guess, so a list's items are never wrapped.
    if "array" in wanted and isinstance(path[-1], str) and _may_wrap(error.instance):
        options.append(Option([Coercion(path, [error.instance], wraps=True)]))
    return options


def _is_of_a_declared_property(error: ValidationError) -> bool:
    """Whether the error is about a declared property. Dropping a null from a list or a map would lose something."""
    path, steps = path_of(error), list(error.absolute_schema_path)[:-1]  # a $ref adds no step
    while path and steps:
        if steps[-2:] == ["properties", path[-1]]:
            return True
        step = steps.pop()
        if not isinstance(step, int) and step not in _IN_PLACE:
            break
    return False


def _without_other_branches_nulls(error: ValidationError) -> list[Option]:
    """A model that is shown the properties of every branch of a union sends null for those of the others."""
    holder: Any = error.instance
    names = keywords.additional_names(holder, error.schema)
    if any(holder[name] is not None for name in names):
        return []
    return [Option([Coercion((*path_of(error), name), _LEFT_OUT) for name in names])]


def _branch_options(errors: list[ValidationError], root: Any, unions: Unions) -> Iterator[Option]:
    mendings = [(error, _options(error, root, unions)) for error in errors]
    hopeless = [path_of(error) for error, options in mendings if not options]
    for pick in range(max(len(options) for _, options in mendings)):
        picked = [options[min(pick, len(options) - 1)] for _, options in mendings if options]
        changes: dict[Path, Coercion] = {}
        for option in picked:
            for change in option.changes:
                changes.setdefault(change.path, change)
        left = sum(changes.keys().isdisjoint(_upwards(path)) for path in hopeless)
        yield Option(list(changes.values()), left + sum(option.beyond_repair for option in picked))


def _wanted_types(error: ValidationError) -> list[str]:
    wanted: Any = error.validator_value
    if error.validator == "type":
        return [name for name in (wanted if isinstance(wanted, list) else [wanted]) if isinstance(name, str)]
    if error.validator in ("enum", "const"):
        choices = keywords.as_choices(wanted if error.validator == "enum" else [wanted])
        return [name for name in _READABLE_TYPES if any(v in choices for v in _readings(error.instance, [name]))]
    return []


def _readings(value: Any, wanted: list[str]) -> Iterator[Any]:
    """What a text spells, if that is of a wanted type."""
    if "integer" in wanted and numbers.is_whole_float(value):  # up to draft 4, 3.0 is no integer
        yield numbers.as_integer(value)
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
                yield strict_json.loads_unrounded(text)
        if (text.startswith("[") and "array" in wanted) or (text.startswith("{") and "object" in wanted):
            yield _exact_json(text)
    except (ValueError, ArithmeticError):
        return


def _may_wrap(value: Any) -> bool:
    if not isinstance(value, str):
        return value is not None and not isinstance(value, list)
    # Text that opens like JSON and isn't was cut off, and wrapping it would hide that.
    return value.strip() not in ("", "null") and not value.lstrip().startswith(("[", "{"))


def _exact_json(text: str) -> Any:
    if too_deep(text.encode(errors="surrogatepass"), MAX_VALUE_DEPTH):
        raise ValueError("it nests deeper than arguments may")
    return strict_json.loads_unrounded(text)
