"""JSON that is read without changing it. Python's own parser takes NaN, rounds numbers and drops repeated keys.

There are three ways to read, for three needs:

- `loads` and its kin give a value to act on, and refuse what they would have to change.
- `VERBATIM` and `as_written` carry a value to someone else, who will judge it.
- `too_deep` and `error_member` answer one question about text that is passed on as it is.
"""

import functools
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

MAX_VALUE_DEPTH = 200
MAX_SCHEMA_DEPTH = 100
MAX_SCHEMA_SIZE = 512 * 1024
LARGE = 32 * 1024  # Below this, skimming saves too little to be worth importing msgspec for.

_ALWAYS_KEPT = 15  # A float keeps this many digits, whichever they are.
_LONGEST_SHOWN = 40
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}

Pairs = list[tuple[str, Any]]


# Numbers that a float would change


class InexactError(ValueError):
    def __init__(self, literal: str) -> None:
        shown = literal if len(literal) <= _LONGEST_SHOWN else literal[:_LONGEST_SHOWN] + "…"
        nearest = float(literal)
        if math.isfinite(nearest):
            super().__init__(f"a float can't hold {shown}. Send {nearest!r} if that is near enough")
        else:
            super().__init__(f"{shown} is too large for a float")


class LongNumber(float):
    """The nearest float to a literal that it would change. It keeps the literal."""

    literal: str

    def is_integer(self) -> bool:
        return False  # A strict decoder makes an int of any that is.

    def __repr__(self) -> str:
        return self.literal


def with_digits(literal: str) -> float:
    """A plain float where that changes nothing, and otherwise a LongNumber."""
    if _is_shortest_form(literal, number := float(literal)):
        return number
    long = LongNumber(number)
    long.literal = literal
    return long


def as_float(literal: str) -> float:
    """Raises InexactError unless the literal is a way to write that float, as C's 0.10000000000000001 is for 0.1."""
    number = float(literal)
    if _is_shortest_form(literal, number):
        return number
    if math.isfinite(number) and number:
        digits = len(literal.lower().partition("e")[0].replace(".", "").strip("+-0"))
        if _decimal(f"{number:.{digits}g}") == _decimal(literal):
            return number
    raise InexactError(literal)


def _is_shortest_form(literal: str, number: float) -> bool:
    """Whether the literal has the value that the float prints as."""
    if len(literal) <= _ALWAYS_KEPT and 1e-300 < abs(number) < 1e300:
        return True
    if not number:
        return not literal.lower().partition("e")[0].strip("+-0.")
    return math.isfinite(number) and (repr(number) == literal or _decimal(repr(number)) == _decimal(literal))


def _decimal(literal: str) -> Any:
    from decimal import Decimal  # Few workers ever need it.

    return Decimal(literal)


# Reading a value to act on


def _decoder(long_fraction: Callable[[str], Any]) -> Callable[[str], Any]:
    """Of the numbers that a float would change, whole ones become ints, and the rest go to the callback."""
    number = functools.partial(_number, long_fraction)
    return _quick(json.JSONDecoder(parse_float=number, parse_constant=_refuse, object_pairs_hook=without_repeats))


def _quick(decoder: json.JSONDecoder) -> Callable[[str], Any]:
    def decode(text: str) -> Any:
        if text[:1] == "{":  # For a small object, looking for white space around it would double the time.
            value, end = decoder.raw_decode(text)
            if end == len(text):
                return value
        return decoder.decode(text)

    return decode


def _number(long_fraction: Callable[[str], Any], literal: str) -> Any:
    number = float(literal)
    if _is_shortest_form(literal, number):
        return number
    if math.isinf(number):
        _refuse(literal)
    if number and (exact := _decimal(literal)) == exact.to_integral_value():
        return int(exact)
    return long_fraction(literal)


def _refuse(literal: str) -> NoReturn:
    raise ValueError(f"{literal[:_LONGEST_SHOWN]} is not a number that JSON can carry")


def without_repeats(pairs: Pairs) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:_LONGEST_SHOWN]!r} is repeated")
    return mapping


def _refuse_rounding(literal: str) -> NoReturn:
    raise InexactError(literal)


loads = _decoder(as_float)
loads_unrounded = _decoder(_refuse_rounding)  # This is for a number that may yet turn out to be a Decimal.
loads_with_digits = _decoder(with_digits)


# Carrying a value


class _WithRepeats(dict[str, Any]):
    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _verbatim_object(pairs: Pairs) -> dict[str, Any]:
    mapping = dict(pairs)
    return mapping if len(mapping) == len(pairs) else _WithRepeats(pairs)


# These options of `json.loads` refuse nothing.
VERBATIM: dict[str, Any] = {"parse_float": with_digits, "object_pairs_hook": _verbatim_object}

_encode = json.JSONEncoder(ensure_ascii=False).encode


def as_written(value: Any) -> str:
    """The JSON of what was read with VERBATIM, with its long numbers and repeated keys. Raises RecursionError."""
    if isinstance(value, list):
        return "[" + ", ".join(map(as_written, value)) + "]"
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, _WithRepeats) else value.items()
        return "{" + ", ".join([f"{_encode(key)}: {as_written(member)}" for key, member in pairs]) + "}"
    return value.literal if isinstance(value, LongNumber) else _encode(value)


def encoded(value: Any) -> bytes:
    """`as_written` in UTF-8, in which a lone surrogate has to be an escape."""
    return as_written(value).encode(errors="backslashreplace")


# Looking into text


def too_deep(text: bytes, limit: int) -> bool:
    """Whether JSON text nests deeper than `limit`, found without parsing it."""
    if len(text) <= limit or (text.find(b"[", 1) < 0 and text.find(b"{", 1) < 0):
        return False
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    outside_strings = b"".join(re.sub(rb"\\.", b"", text).split(b'"')[::2])
    brackets = outside_strings.translate(None, _ALL_BUT_BRACKETS)
    return max(itertools.accumulate(map(_STEP.__getitem__, brackets)), default=0) > limit


# Only the syntax matters here, and `int` refuses very long numbers.
_parse_loosely = _quick(json.JSONDecoder(parse_constant=_refuse, parse_int=float))


def error_member(text: str) -> object:
    """Returns None if the value has no `error`, or is no object. Raises ValueError if the text is not JSON."""
    if len(text) >= LARGE and is_plainly_without_error(text):
        return None
    try:
        value = _parse_loosely(text)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    return value.get("error") if type(value) is dict else None


def is_plainly_without_error(text: str) -> bool:
    """This is up to ten times quicker, as it builds no values. The standard parser decides what it refuses."""
    import msgspec

    try:
        _skimmer()(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return True


@functools.cache
def _skimmer() -> Callable[[str], Any]:
    import msgspec

    class Successful(msgspec.Struct):
        error: None = None

    return msgspec.json.Decoder(Successful | list[msgspec.Raw]).decode
