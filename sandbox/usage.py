"""Measures a worker's family: memory, CPU, processes and disk."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import NamedTuple

from sandbox import processes

_BLOCK = 512
_SMALLEST_ENTRY = 4096  # an empty file takes an inode, and those run out too


class Usage(NamedTuple):
    pids: list[int]
    memory: int
    cpu: float
    tasks: int
    stopped: list[int]


def measure(keeper: int, exact_above: int) -> Usage:
    """The keeper's CPU counts, as it works for the worker and reaps its orphans. Its memory doesn't.

    Resident sizes count shared pages twice. Sharing them out is slow, so it is done only above `exact_above`.
    """
    import psutil  # a call that ends before the first sample never needs it

    family, memory, cpu, tasks, stopped = [], 0, 0.0, 0, []
    for pid in (keeper, *processes.descendants(keeper)):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                cpu += sum(process.cpu_times()[:4])
                if (status := process.status()) == psutil.STATUS_STOPPED:
                    stopped.append(pid)
                if pid == keeper:
                    continue
                tasks += (threads := processes.threads(pid))
                if status == psutil.STATUS_ZOMBIE and threads > 1:  # its memory shows only under a thread that lives
                    process = psutil.Process(max(thread.id for thread in process.threads() if thread.id != pid))
                memory += process.memory_info().rss
                family.append(process)
    if memory > exact_above and len(family) > 1:
        memory = 0
        for process in family:
            with contextlib.suppress(psutil.Error):
                try:
                    sizes = process.memory_full_info()
                    memory += getattr(sizes, "pss", sizes.uss)
                except psutil.AccessDenied:
                    memory += process.memory_info().rss
    return Usage([process.pid for process in family], memory, cpu, tasks, stopped)


class DiskMeter:
    """Adds up folders a slice of time at a go, so that one large home holds nothing else up."""

    def __init__(self, folders: Sequence[str], limit: int) -> None:
        self._folders = folders
        self._limit = limit
        self._walk: Iterator[int] | None = None
        self._total = 0

    @property
    def unfinished(self) -> bool:
        return self._walk is not None

    def exceeded(self, pids: Sequence[int], seconds: float) -> bool:
        """Go on with the count for up to `seconds`. False also means not yet known."""
        if self._walk is None:
            self._walk, self._total = self._sizes(pids), 0
        pause = monotonic() + seconds
        for size in self._walk:
            self._total += size
            if self._total > self._limit:
                break
            if monotonic() > pause:
                return False
        self.close()
        return self._total > self._limit

    def close(self) -> None:
        self._walk = None

    def _sizes(self, pids: Sequence[int]) -> Iterator[int]:
        counted: set[int] = set()
        for status in self._files(pids):
            if status is None:  # what can't be counted could be any size
                yield self._limit + 1
            elif status.st_nlink == 1 or status.st_ino not in counted:
                if status.st_nlink != 1:
                    counted.add(status.st_ino)
                yield max(status.st_blocks * _BLOCK, _SMALLEST_ENTRY)

    def _files(self, pids: Sequence[int]) -> Iterator[os.stat_result | None]:
        folders = list(self._folders)
        while folders:
            try:
                with os.scandir(folders.pop()) as entries:
                    for entry in entries:
                        with contextlib.suppress(FileNotFoundError):
                            yield (status := entry.stat(follow_symlinks=False))
                            if stat.S_ISDIR(status.st_mode):
                                folders.append(entry.path)
            except OSError as error:
                if isinstance(error, PermissionError) or error.errno == errno.ENAMETOOLONG:
                    yield None
        for pid in pids:  # a deleted file takes space for as long as it is open
            with contextlib.suppress(OSError):
                for fd in os.listdir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(OSError):
                        if stat.S_ISREG((status := os.stat(f"/proc/{pid}/fd/{fd}")).st_mode) and not status.st_nlink:
                            yield status
