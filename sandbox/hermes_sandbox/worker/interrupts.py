"""Turns the parent's SIGINT into KeyboardInterrupt, but only in code that expects it, and never inside a frame."""

import _thread
import contextlib
import signal
from _signal import getsignal  # type: ignore[import-not-found]  # The wrapper in `signal` is twenty times slower.
from collections.abc import Iterator


class _Deferral:
    """While the main thread is inside this, an interrupt waits."""

    def __init__(self) -> None:
        self.main_thread = 0  # It is 0 unless interrupts are allowed.
        self.depth = 0
        self.is_pending = False
        self.is_installed = False

    def __enter__(self) -> None:
        self.depth += self.main_thread == _thread.get_ident()

    def __exit__(self, *_: object) -> None:
        if self.main_thread == _thread.get_ident():
            self.depth -= 1
            if self.is_pending:
                _interrupt()


deferred = _Deferral()


def install() -> None:
    deferred.is_installed = True
    signal.signal(signal.SIGINT, _interrupt)


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """Only the main thread may use this."""
    deferred.depth, deferred.is_pending = 0, False
    try:
        deferred.main_thread = _thread.get_ident()
        yield
    finally:
        deferred.main_thread = 0
        if deferred.is_installed and getsignal(signal.SIGINT) is not _interrupt:  # The code has set its own.
            install()


def _interrupt(*_: object) -> None:
    deferred.is_pending = bool(deferred.depth)
    if deferred.main_thread and not deferred.depth:
        raise KeyboardInterrupt
