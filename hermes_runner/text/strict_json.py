"""Checks that a result is strict JSON, and finds its `error`. The rest of its value is of no use to the runner."""

import functools
import json
from collections.abc import Callable
from typing import Any, NoReturn

LARGE = 32 * 1024  # below this, the check saves too little to be worth importing msgspec for
_SPACE = " \t\n\r"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# Only the syntax matters here, and `int` refuses very long numbers.
_parse_start = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=float).raw_decode


def error_member(text: str) -> object:
    """None if it has none, or is no object. Raises ValueError if it is not JSON."""
    if len(text) >= LARGE and is_plainly_without_error(text):
        return None
    bare = text.strip(_SPACE)
    try:
        value, end = _parse_start(bare)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if end != len(bare):
        raise ValueError("it has more than one value")
    return value.get("error") if type(value) is dict else None


def is_plainly_without_error(text: str) -> bool:
    """Up to ten times quicker, as it builds no values. It can only accept: the standard parser decides the rest."""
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
