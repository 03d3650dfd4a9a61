"""The keeper's answers to mmap(2). A mapping shows only its own length, so the keeper notes what lies behind it.

Shared memory keeps its whole size while any part is mapped. The keeper remembers each size, and caps their sum.
A deleted file keeps its blocks too. The keeper holds a descriptor for each file of the sandbox's that is mapped, and
the monitor measures the file through that.
"""

import contextlib
import errno
import mmap
import os
import resource
import stat
from time import monotonic, sleep
from typing import NamedTuple

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import mappings, process_table
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.policy import KB, is_within
from hermes_sandbox.system.system_paths import SHARED_MEMORY

_LONGEST_MMAP = 1.0  # the longest time from the keeper's answer until the mapping shows
_MOST_CPU_IN_MMAP = 0.015  # two ticks of a thread's clock, so at least one whole one
_NEARLY_THE_SAME = 64 * KB
_FEW_FILES = 64


class _PendingMap(NamedTuple):
    """An mmap that was let through, and that the kernel may not have run yet."""

    time: float
    cpu: float  # the calling thread's CPU time
    value: int  # a size, or an inode
    is_file: bool

    @classmethod
    def of(cls, call: Notification, value: int, is_file: bool) -> "_PendingMap":
        return cls(monotonic(), process_table.thread_time(call.thread)[0], value, is_file)

    def may_be_running(self, thread: int) -> bool:
        cpu, is_working = process_table.thread_time(thread)
        return is_working and cpu - self.cpu < _MOST_CPU_IN_MMAP and monotonic() - self.time < _LONGEST_MMAP


class SharedMemory:
    """The kernel doesn't say which request made which piece, so a new piece counts as the largest that it could be.

    A request therefore waits for any that it could be mistaken for, which another thread has only just made.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._sizes: dict[int, int] = {}  # by inode
        self._requests: dict[int, _PendingMap] = {}  # by thread
        self._largest = 0

    def admit(self, call: Notification, is_file: bool) -> None:
        """A file's size is noted too, since another thread could put /dev/zero in its place."""
        size = call.arguments[1]
        self._review(call.thread)
        while any(
            abs(other.value - size) > _NEARLY_THE_SAME and not (is_file and other.is_file)
            for other in self._requests.values()
        ):
            sleep(0.001)
            self._review(call.thread)
        if sum(self._sizes.values()) + (0 if is_file else size) > self._limit:
            raise OSError(errno.ENOMEM, "past the memory limit")
        self._requests[call.thread] = _PendingMap.of(call, size, is_file)
        self._largest = max(self._largest, size)

    def _review(self, caller: int) -> None:
        unfinished = _unfinished(self._requests, caller)
        found = mappings.shared_memory(mapping for maps in _family_maps() for mapping in mappings.nameless(maps))
        new = found.keys() - self._sizes.keys()
        requested = [request.value for request in self._requests.values()]
        could_be = max(requested, default=0) if len(new) <= len(requested) else self._largest
        self._sizes = {inode: max(size, self._sizes.get(inode, could_be)) for inode, size in found.items()}
        self._requests = unfinished if len(new) < len(requested) else {}


class MappedFiles:
    """A file that gets past this can't be measured once it is deleted, which ends the worker."""

    def __init__(self, confined: ConfinedWorker) -> None:
        self._folders = (
            [*confined.writable, SHARED_MEMORY] if confined.confinement.private_shared_memory else confined.writable
        )
        self._held: dict[int, int] = {}  # descriptors, by inode
        self._requests: dict[int, _PendingMap] = {}
        self._release_at = _FEW_FILES

    def hold(self, call: Notification, link: str, path: str) -> None:
        if not is_within(path, self._folders):
            return
        if len(self._held) >= self._release_at:
            self.release()
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        fd = os.open(link, os.O_PATH)
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or self._held.setdefault(status.st_ino, fd) != fd:
            os.close(fd)
        self._requests[call.thread] = _PendingMap.of(call, status.st_ino, is_file=True)

    def release(self) -> None:
        """Let go of the files that are no longer mapped."""
        self._requests = _unfinished(self._requests)
        in_use = {request.value for request in self._requests.values()}
        for maps in _family_maps():
            in_use.update(mappings.parse(line).inode for line in maps.split(b"\n")[:-1])
        for inode in self._held.keys() - in_use:
            os.close(self._held.pop(inode))
        self._release_at = 2 * len(self._held) + _FEW_FILES


class MapRequests:
    def __init__(self, confined: ConfinedWorker) -> None:
        self.files = MappedFiles(confined)
        self._shared = SharedMemory(confined.policy.limits.memory)

    def answer(self, call: Notification) -> None:
        flags = call.integer(3)
        is_file = not flags & mmap.MAP_ANONYMOUS
        if is_file:
            link = f"/proc/{call.thread}/fd/{call.integer(4)}"
            with contextlib.suppress(OSError):  # most likely there is no such descriptor, as the kernel will say
                path = os.readlink(link)
                is_file = path != "/dev/zero"
                self.files.hold(call, link, path)
        if flags & mmap.MAP_SHARED:
            self._shared.admit(call, is_file)
        call.proceed()


def _family_maps() -> list[bytes]:
    found = []
    for pid in processes.descendants(os.getpid()):
        with contextlib.suppress(ProcessLookupError):
            found.append(process_table.maps(process_table.sample(pid)))
    return found


def _unfinished(requests: dict[int, _PendingMap], caller: int = 0) -> dict[int, _PendingMap]:
    """Ask this before reading the mappings, so that a request that it leaves out shows among them."""
    return {thread: each for thread, each in requests.items() if thread != caller and each.may_be_running(thread)}
