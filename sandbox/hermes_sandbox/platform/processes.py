"""Finding and signalling processes, with Linux's means where they exist and psutil's elsewhere."""

import contextlib
import os
import signal
import sys
import time

from hermes_sandbox.platform.linux import pidfd
from hermes_sandbox.system import descriptors

_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")


class ProcessHandle:
    """Signals one process, and never another that has since been given its pid."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd: int | None = None
        self._gone = False
        try:
            (self._pidfd,) = descriptors.adopt(pidfd.open_process(pid))
        except ProcessLookupError:
            self._gone = True
        except OSError:
            self._started = start_time(pid)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._pidfd is not None:
                pidfd.send_signal(self._pidfd, number)
            elif not self._gone and self._started is not None and start_time(self.pid) == self._started:
                os.kill(self.pid, number)

    def close(self) -> None:
        fd, self._pidfd, self._gone = self._pidfd, None, True
        if fd is not None:
            descriptors.close(fd)


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def ending(exit_code: int) -> str:
    """How a process ended, as the rest of a sentence about it."""
    return f"exited with status {exit_code}" if exit_code >= 0 else f"was killed by {signal_name(-exit_code)}"


def start_time(pid: int) -> float | None:
    """With the pid, this identifies a live process. None if it has ended. The unit is the platform's own."""
    if sys.platform == "linux":  # clock ticks since boot, which setting the clock leaves alone
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            return None
        return float(fields[19]) if fields and fields[0] != b"Z" else None
    import psutil

    try:
        return psutil.Process(pid).create_time()
    except psutil.Error:
        return None


def threads(pid: int) -> int:
    try:
        if sys.platform == "linux":
            return os.stat(f"/proc/{pid}/task").st_nlink - 2
    except (FileNotFoundError, ProcessLookupError):
        return 0
    import psutil

    try:
        return psutil.Process(pid).num_threads()
    except psutil.NoSuchProcess:
        return 0


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:
        import psutil  # reads every process on the machine, which takes milliseconds

        try:
            return [child.pid for child in psutil.Process(pid).children()]
        except psutil.NoSuchProcess:
            return []
    found: list[int] = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with (
                contextlib.suppress(FileNotFoundError, ProcessLookupError),
                open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file,
            ):
                found += map(int, file.readall().split())
    return found


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for child in found:  # grows as it is walked
        found += [grandchild for grandchild in children(child) if grandchild not in found]
    return found


def cpu_clock(pid: int) -> int | None:
    """Nanoseconds that the process has run, for a microsecond's work. None where that can't be had."""
    if sys.platform != "linux":
        return None
    try:
        return time.clock_gettime_ns((~pid << 3) | 2)  # the id that clock_getcpuclockid(3) gives
    except OSError:
        return None
