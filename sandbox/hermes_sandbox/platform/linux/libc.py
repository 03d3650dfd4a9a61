"""The system calls that Python doesn't wrap."""

import ctypes
import functools
import os
from collections.abc import Callable

_libc = ctypes.CDLL(None, use_errno=True)

Argument = int | bytes | ctypes.Array[ctypes.c_char] | None


def call(function: str, *arguments: Argument) -> int:
    """Call into libc, passing each integer as a whole register. Raises OSError."""
    result = _function(function, len(arguments))(*arguments)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


@functools.cache
def _function(name: str, arguments: int) -> Callable[..., int]:
    function = _libc[name]
    function.argtypes = [ctypes.c_void_p] * arguments  # This type takes integers as well as buffers.
    return function


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
