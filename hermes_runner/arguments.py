"""A call's arguments, made ready for the wire. They are parsed and validated in the worker."""

import json
from typing import Any

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_WIRE_INTEGERS = range(-(2**63), 2**63)


def pack(arguments: Any) -> tuple[dict[str, Any] | bytes, int]:
    """Returns what to send and its size. Raises ValueError for what isn't JSON.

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
            return arguments, size
    if isinstance(arguments, bytes):
        return arguments, len(arguments)
    try:
        text = "{}" if arguments is None else arguments if isinstance(arguments, str) else _encode(arguments)
    except RecursionError:
        raise ValueError("they nest too deeply") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"they are not JSON ({error})") from None
    data = text.encode(errors="surrogatepass")
    return data, len(data)
