"""Lets a worker that stands for another process end when that process does, or at a moment of its own choosing."""

import contextlib
import faulthandler
import os
import signal
from collections.abc import Callable
from typing import NoReturn

# A program may set this. It is called whenever every call that the worker has read is answered, so none is lost if the
# worker ends there.
when_idle: Callable[[], None] | None = None


def like(status: int) -> NoReturn:
    """The keeper reports how the worker ended, so pass the other process's end on."""
    if status < 0:
        faulthandler.disable()
        with contextlib.suppress(OSError, ValueError):  # only the main thread may do this
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)
