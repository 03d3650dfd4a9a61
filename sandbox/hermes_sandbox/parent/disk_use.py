"""Checks one worker against `disk`, with the files that it keeps out of sight or writes faster than they are counted.

A file system's free space is quick to read, but every program changes it. So it says only when to look more closely.
"""

import contextlib
import os
from typing import NamedTuple

from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import Usage
from hermes_sandbox.policy import Layer, is_within
from hermes_sandbox.protocol.keeper_messages import ReleaseFiles
from hermes_sandbox.storage.disk import DiskMeter
from hermes_sandbox.system.system_paths import SHARED_MEMORY

_SLICE = 0.003
_HURRIED_SLICE = 0.5


class _Mark(NamedTuple):
    free: int
    written: int


class DiskUse:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._limit = worker.policy.limits.disk
        self._meter = DiskMeter(worker.folders, self._limit)
        self._free: int | None = None
        self._growth = 0  # how much the file systems have grown since the last finished count began
        self._recent_growth = 0  # how much they have grown since the current count began
        self._is_hurried = False
        self._has_files_to_release = False
        self._in_flight_since: _Mark | None = None

    @property
    def unfinished(self) -> bool:
        return self._meter.unfinished

    @property
    def needs_another_look(self) -> bool:
        """Whether disk use must be checked again, even if the worker stays idle."""
        return self.unfinished or self._has_files_to_release or self._growth > self._headroom

    @property
    def _headroom(self) -> int:
        """At least a quarter of the limit, so that other programs' writes don't cause constant recounts."""
        return max(self._limit - self._meter.last_total, self._limit // 4)

    def exceeded(self, keeper: int, used: Usage) -> bool:
        """False also means not yet known."""
        free = self._free_space()
        self._note_growth(free)
        return self._count(keeper, used) or self._has_too_much_in_flight(keeper, used, free)

    def close(self) -> None:
        self._meter.close()

    def _free_space(self) -> int:
        by_device = {}
        for folder in self._worker.folders:
            with contextlib.suppress(FileNotFoundError):
                status = os.statvfs(folder)
                by_device[os.stat(folder).st_dev] = status.f_bfree * status.f_frsize
        return sum(by_device.values())

    def _note_growth(self, free: int) -> None:
        if self._free is not None and free < self._free:
            self._growth += self._free - free
            self._recent_growth += self._free - free
        self._free = free

    def _count(self, keeper: int, used: Usage) -> bool:
        mapped = self._mapped_files(keeper, used)
        if self._growth > self._headroom and not self._is_hurried:
            self._is_hurried = True
            self._meter.close()  # it may have passed the files that are growing
        if not self._meter.unfinished:
            self._recent_growth = 0
        if self._meter.exceeded(used.pids, _HURRIED_SLICE if self._is_hurried else _SLICE, mapped):
            return True
        if not self._meter.unfinished:
            self._growth, self._is_hurried = self._recent_growth, False
        return False

    def _mapped_files(self, keeper: int, used: Usage) -> list[os.stat_result]:
        """The files that the worker mapped and then deleted. Only a descriptor shows a size, so the keeper holds one.

        Such a file may have another name, as each named semaphore does.
        """
        link, mapped = self._worker.link, used.holdings.deleted_mappings
        if link.confinement is None or Layer.NOTIFICATION in link.confinement.missing:
            return []
        held = {status.st_ino: status for status in processes.table.held_files(keeper)}
        self._has_files_to_release = any(not status.st_nlink and inode not in mapped for inode, status in held.items())
        if self._has_files_to_release:
            link.send(ReleaseFiles())

        folders = (
            [*self._worker.folders, SHARED_MEMORY] if link.confinement.private_shared_memory else self._worker.folders
        )
        own = {inode for inode, path in mapped.items() if is_within(path, folders)}
        if not own <= held.keys():  # the kernel maps a program without asking the keeper
            held |= {status.st_ino: status for pid in used.pids for status in processes.table.held_files(pid)}
        if not own <= held.keys():
            raise OSError("it maps a deleted file whose size can't be read")
        return [held[inode] for inode in own]

    def _has_too_much_in_flight(self, keeper: int, used: Usage, free: int) -> bool:
        """Nothing shows which files wait in a socket. So while any do, it is charged for the space that goes missing.

        That is, as far as it can have written so much.
        """
        if not used.holdings.has_descriptors_in_flight:
            self._in_flight_since = None
            return False
        now = _Mark(free, sum(map(processes.table.most_written, (keeper, *used.pids))))
        since = self._in_flight_since = self._in_flight_since or now
        return min(since.free - now.free, now.written - since.written) > self._limit
