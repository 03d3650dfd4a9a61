"""A call's arguments, made ready for the wire. They are parsed and validated in the worker."""

import json
from collections.abc import Iterable
from json.encoder import encode_basestring as _quoted
from typing import Any

from hermes_runner.config.values import show_size
from hermes_sandbox.faults import FaultError, rejected

# Measuring has met any cycle before this does.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode
_FEW, _SHORT, _SHORT_INTEGER = 16, 4096, 2**64
_LONGEST_FOR_LOG = 2**18  # far more than the log keeps, since secrets are masked before its own cut


def pack(arguments: Any, limit: int) -> bytes:
    """Returns them as JSON text. Raises FaultError for what isn't JSON, or is over `limit` bytes."""
    if type(arguments) is dict and (data := _if_small_and_flat(arguments)) and len(data) <= limit:
        return data
    if not _is_surely_over(arguments, limit):
        data = arguments if isinstance(arguments, bytes) else _as_json(arguments).encode(errors="surrogatepass")
        if len(data) <= limit or len(data) - _escapes_in(arguments) <= limit:
            return data
    raise _invalid(f"they are over the {show_size(limit)} input limit. Send less at a time")


def for_log(arguments: Any) -> str:
    """Only the start of very large arguments is kept."""
    if isinstance(arguments, bytes):
        return arguments[:_LONGEST_FOR_LOG].decode(errors="replace")
    try:
        return _as_json(_start_of(arguments, _LONGEST_FOR_LOG))
    except (FaultError, RecursionError):
        return ""


def _if_small_and_flat(arguments: dict[Any, Any]) -> bytes | None:
    """Most arguments are a few short strings and numbers, which need neither measuring nor an encoder."""
    if len(arguments) > _FEW:
        return None
    members = []
    for key, value in arguments.items():
        if type(key) is not str or len(key) > _SHORT:
            return None
        if type(value) is str and len(value) <= _SHORT:
            members.append(f"{_quoted(key)}:{_quoted(value)}")
        elif type(value) is int and -_SHORT_INTEGER < value < _SHORT_INTEGER:
            members.append(f"{_quoted(key)}:{value}")
        else:
            return None
    return f"{{{','.join(members)}}}".encode(errors="surrogatepass")


def _escapes_in(arguments: Any) -> int:
    """The bytes that encoding adds to the arguments that are text. The caller didn't send them, so they don't count."""
    values = arguments.values() if isinstance(arguments, dict) else ()
    return sum(len(_encode(value)) - len(value) - 2 for value in values if isinstance(value, str))


def _is_surely_over(arguments: Any, limit: int) -> bool:
    """Found without copying or encoding, in a time that depends on the limit and not on the arguments."""
    if isinstance(arguments, (str, bytes)):
        return len(arguments) > limit
    try:
        return _room_after(arguments, limit) < 0
    except RecursionError:
        raise _invalid("they nest too deeply, or contain themselves") from None


def _room_after(value: Any, room: int) -> int:
    """Takes from `room` the least that the value needs as JSON, and stops as soon as that is more than there is."""
    members: Iterable[Any] = ()
    if isinstance(value, dict):
        room -= 5 * len(value)  # "":0,
        if room >= 0:
            members = (*value, *value.values())
    elif isinstance(value, (list, tuple)):
        room -= 2 * len(value)
        members = value
    elif isinstance(value, str):
        room -= len(value)
    for member in members:
        if room < 0:
            break
        kind = type(member)
        if kind is str:
            room -= len(member)
        elif kind is int:
            room -= member.bit_length() // 5
        elif kind is not float:
            room = _room_after(member, room)
    return room


def _start_of(value: Any, room: int) -> Any:
    """The value, less what comes after about `room` characters of its JSON."""
    if isinstance(value, str):
        return value[:room]
    if not isinstance(value, dict | list | tuple) or _room_after(value, room) >= 0:
        return value
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {}
    for key, member in pairs:
        kept[_start_of(key, room)] = _start_of(member, room)
        room = _room_after((key, member), room)
        if room <= 0:
            break
    return kept if isinstance(value, dict) else list(kept.values())


def _as_json(arguments: Any) -> str:
    try:
        return "{}" if arguments is None else arguments if isinstance(arguments, str) else _encode(arguments)
    except RecursionError:
        raise _invalid("they nest too deeply") from None
    except (TypeError, ValueError) as error:
        raise _invalid(f"they are not JSON ({error})") from None


def _invalid(reason: str) -> FaultError:
    return rejected("invalid_arguments", reason)
