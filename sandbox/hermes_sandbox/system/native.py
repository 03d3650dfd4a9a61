"""The interpreter's own threads, locks and blocking calls, even in a host where gevent has replaced them.

Limits must hold while a greenlet keeps the hub busy, so the monitor is a real thread. What it shares with callers
takes real locks, and nothing may switch greenlets while it holds one. Only a caller's wait for its reply cooperates.
"""

import importlib
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any


def _original(module: str, name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None:
        return getattr(importlib.import_module(module), name)
    return monkey.get_original(module, name)


if TYPE_CHECKING:
    from _thread import get_ident, start_new_thread
    from os import close, posix_spawn, waitpid
    from select import poll
    from threading import Lock, RLock
    from time import sleep
else:
    Lock = _original("_thread", "allocate_lock")
    RLock = _original("_thread", "RLock")
    get_ident = _original("_thread", "get_ident")
    start_new_thread = _original("_thread", "start_new_thread")
    close = _original("os", "close")
    posix_spawn = _original("os", "posix_spawn")
    waitpid = _original("os", "waitpid")
    poll = _original("select", "poll")
    sleep = _original("time", "sleep")

__all__ = ["Lock", "RLock", "Thread", "close", "get_ident", "poll", "posix_spawn", "sleep", "waitpid"]


class Thread:
    """A daemon thread, started at once, that takes none of the host's signals. Raises RuntimeError if none can be."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._ident: int | None = None
        self._running = Lock()
        self._running.acquire()
        start_new_thread(self._run, (work,))

    def _run(self, work: Callable[[], object]) -> None:
        try:
            self._ident = get_ident()
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            work()
        finally:
            self._running.release()

    def join(self, seconds: float = -1) -> None:
        """Returns at once on the thread itself."""
        if get_ident() != self._ident and self._running.acquire(timeout=seconds):
            self._running.release()
