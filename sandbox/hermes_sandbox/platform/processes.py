"""Finding, signalling and ending processes, on any operating system."""

import contextlib
import os
import signal

from hermes_sandbox import platform
from hermes_sandbox.system import descriptors

table = platform.process_table()


class ProcessHandle:
    """Signals one process, and never another that has since been given its pid."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd: int | None = None
        self._started: float | None = None
        try:
            (self._pidfd,) = descriptors.adopt(table.open_process(pid))
        except ProcessLookupError:
            pass
        except OSError:
            self._started = table.start_time(pid)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._pidfd is not None:
                table.send_signal(self._pidfd, number)
            elif self._started is not None and table.start_time(self.pid) == self._started:
                os.kill(self.pid, number)

    def close(self) -> None:
        fd = self._pidfd
        self._pidfd = self._started = None
        if fd is not None:
            descriptors.close(fd)


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def ending(exit_code: int) -> str:
    """How a process ended, as the rest of a sentence about it."""
    return f"exited with status {exit_code}" if exit_code >= 0 else f"was killed by {signal_name(-exit_code)}"


def descendants(pid: int) -> list[int]:
    found = table.children(pid)
    for child in found:  # grows as it is walked
        found += [grandchild for grandchild in table.children(child) if grandchild not in found]
    return found


def end_children(spare: frozenset[int] = frozenset()) -> None:
    """Kill and reap a generation at a time. Until a child is reaped, its pid can't pass to another process."""
    while children := [pid for pid in table.children(os.getpid()) if pid not in spare]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)
