"""A call's arguments, made ready for the wire. They are parsed and validated in the worker."""

import json
from typing import Any

from hermes_runner.config.values import show_size
from sandbox.faults import Cause, Fault

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_WIRE_INTEGERS = range(-(2**63), 2**63)


def pack(arguments: Any, limit: int) -> dict[str, Any] | bytes:
    """Returns what to send. Raises Fault for what isn't JSON, or is over `limit` bytes.

    A flat object of text and small integers, which most calls are, goes as a msgpack map and is never escaped. Anything
    else goes as JSON text, because msgpack can't hold 2**64 and would let bytes and NaN through.
    """
    if type(arguments) is dict:
        size = 0
        for key, value in arguments.items():
            kind = type(value)
            if type(key) is not str:
                break
            if kind is str:
                size += len(value) if value.isascii() else len(value.encode(errors="surrogatepass"))
            elif not (kind is bool or value is None or (kind is int and value in _WIRE_INTEGERS)):
                break
            size += len(key) + 6
        else:
            if size <= limit:
                return arguments
    data = arguments if isinstance(arguments, bytes) else _as_json(arguments).encode(errors="surrogatepass")
    if len(data) > limit:
        raise _invalid(
            f"at {show_size(len(data))} they are over the {show_size(limit)} input limit. Send less at a time"
        )
    return data


def as_text(arguments: Any) -> str:
    """For the log."""
    try:
        return _as_json(arguments)
    except Fault:
        return ""


def _as_json(arguments: Any) -> str:
    try:
        return "{}" if arguments is None else arguments if isinstance(arguments, str) else _encode(arguments)
    except RecursionError:
        raise _invalid("they nest too deeply") from None
    except (TypeError, ValueError) as error:
        raise _invalid(f"they are not JSON ({error})") from None


def _invalid(reason: str) -> Fault:
    return Fault(Cause.REJECTED, reason, label="invalid_arguments")
