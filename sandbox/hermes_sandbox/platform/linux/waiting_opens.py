"""Opens of named pipes. Each waits for the other end on a thread of its own, so that it holds up no other call."""

import contextlib
import errno
import os
import signal
import threading

from hermes_sandbox.platform.linux import libc, seccomp
from hermes_sandbox.platform.linux.notification import Notification

_MAX_WAITING = 32
_NUDGE = signal.SIGCHLD  # The keeper's handler for it does nothing, and it interrupts a system call.
_NUDGES, _NUDGE_PERIOD = 20, 0.005  # One that comes before the thread has begun to wait is lost.


class WaitingOpens:
    def __init__(self) -> None:
        self._calls: dict[threading.Thread, Notification] = {}

    def start(self, call: Notification, handle: str, flags: int) -> None:
        if len(self._calls) >= _MAX_WAITING:
            raise OSError(errno.ENFILE, "too many opens are waiting")
        thread = threading.Thread(target=_wait, args=(call, os.open(handle, os.O_PATH), flags), daemon=True)
        thread.start()
        self._calls[thread] = call

    def end_abandoned(self) -> None:
        """An open whose caller was killed would go on counting as one end of its pipe."""
        for thread, call in self._calls.items():
            for _ in range(_NUDGES):
                if _is_held(call) or not thread.is_alive():
                    break
                with contextlib.suppress(ProcessLookupError):
                    libc.call("syscall", seccomp.number("tgkill"), os.getpid(), thread.native_id, _NUDGE)
                thread.join(_NUDGE_PERIOD)
        self._calls = {thread: call for thread, call in self._calls.items() if thread.is_alive()}


def _wait(call: Notification, pipe: int, flags: int) -> None:
    with call.answering_errors(), contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, pipe)
        while _is_held(call):
            try:
                fd = libc.call("open", b"/proc/self/fd/%d" % pipe, flags, 0)
            except InterruptedError:  # `os.open` would try again without asking.
                continue
            cleanup.callback(os.close, fd)
            call.answer_with_descriptor(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
            break


def _is_held(call: Notification) -> bool:
    try:
        call.confirm()
    except FileNotFoundError:
        return False
    return True
