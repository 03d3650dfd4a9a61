"""Tries a call again if a signal handler ran while it waited for the keeper to take it up.

Outside a sandbox these calls never give EINTR, so Python doesn't retry them as it does `open`. Nothing was done yet.
"""

import _imp
import functools
import os
from collections.abc import Callable
from typing import Any

_HELD = ("chmod", "fchmod", "chown", "fchown", "lchown", "utime", "truncate")
_HELD_IF_GUARDED = ("mkdir", "rmdir", "unlink", "remove", "rename", "replace", "link", "symlink")
_MAPPING_FAILED = "failed to map segment"  # the dynamic linker's words, whatever the reason
_LOADING_TRIES = 20


def install(is_guarded: bool) -> None:
    for name in (*_HELD, *_HELD_IF_GUARDED) if is_guarded else _HELD:
        original = getattr(os, name)
        setattr(os, name, retrying := _Retrying(original))
        for supporters in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if original in supporters:
                supporters.add(retrying)
    vars(_imp)["create_dynamic"] = functools.partial(_load_extension, _imp.create_dynamic)


class _Retrying:
    """This is a class because a function would become a method where a class keeps it as an attribute."""

    def __init__(self, original: Callable[..., None]) -> None:
        self._original = original
        self.__name__, self.__doc__, self.__module__ = original.__name__, original.__doc__, "os"

    def __call__(self, *arguments: Any, **options: Any) -> None:
        while True:
            try:
                return self._original(*arguments, **options)
            except InterruptedError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # the handler itself raised it
                    raise

    def __reduce__(self) -> str:
        """It is pickled by name, as the original is."""
        return self.__name__


def _load_extension(load: Callable[..., object], *arguments: object) -> object:
    for _ in range(_LOADING_TRIES - 1):
        try:
            return load(*arguments)
        except ImportError as error:
            if _MAPPING_FAILED not in str(error):
                raise
    return load(*arguments)
