"""Splits JSON into its members without parsing them, so that what isn't needed passes on as it was written."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

Members = dict[str, Raw]
T = TypeVar("T")

_members = msgspec.json.Decoder(Members).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_SURROGATE_ESCAPE = re.compile(rb"\\(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")
_HIDDEN, _PAIR = b"\xff", b"\xfe"  # These stand for backslashes, since UTF-8 never has them.


def members(text: bytes | Raw) -> Members:
    """Raises ValueError unless it is a JSON object in UTF-8."""
    found, is_disguised = _split(_members, text)
    return {name: _restored(value) for name, value in found.items()} if is_disguised else found


def items(text: bytes | Raw) -> list[Raw]:
    """Raises ValueError unless it is a JSON array in UTF-8."""
    found, is_disguised = _split(_items, text)
    return list(map(_restored, found)) if is_disguised else found


def _split(decode: Callable[[bytes | Raw], T], text: bytes | Raw) -> tuple[T, bool]:
    try:
        return skim(decode, text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def skim(decode: Callable[[bytes | Raw], T], text: bytes | Raw) -> tuple[T, bool]:
    """Returns what msgspec's decoder gives, and whether the text had to be disguised. Raises what that does.

    msgspec refuses half of a surrogate pair, which JavaScript writes when it cuts a string.
    """
    str(text, "utf-8")  # msgspec doesn't check the text that it skips.
    try:
        return decode(text), False
    except msgspec.DecodeError:
        if not _SURROGATE_ESCAPE.search(text):
            raise
    return decode(_SURROGATE_ESCAPE.sub(_HIDDEN, bytes(text).replace(b"\\\\", _PAIR)).replace(_PAIR, b"\\\\")), True


def _restored(value: Raw) -> Raw:
    return Raw(bytes(value).replace(_HIDDEN, b"\\"))


def get(source: Members, name: str, kind: Any) -> Any:
    """The member's value, or None if it is missing or of another kind."""
    if name not in source:
        return None
    try:
        if kind is Members:
            return members(source[name])
        return items(source[name]) if kind is list else msgspec.json.decode(source[name], type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def objects(source: Members, name: str) -> Iterator[Members]:
    """The objects in the member, if it is a list."""
    for item in get(source, name, list) or ():
        if (found := get({name: item}, name, Members)) is not None:
            yield found
