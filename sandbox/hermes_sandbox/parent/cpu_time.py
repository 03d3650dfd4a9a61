"""A family's CPU time, with that of the children that nobody waited for, which the kernel discards."""

import os
from time import monotonic

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import Usage

_CPUS = os.cpu_count() or 1


class CpuTime:
    def __init__(self) -> None:
        self._own: dict[int, float] = {}  # each process's time, when it was last seen
        self._ended = 0.0  # the same, of all that have ended since
        self._unseen = 0.0  # an estimate of what they used after that
        self._unwaited = 0
        self._tasks = 0
        self._last_look = monotonic()

    def skip(self) -> None:
        """Call this instead of a check when none of the worker's processes has run."""
        self._last_look = monotonic()

    def total(self, used: Usage, unwaited: int) -> float:
        """`unwaited` is the keeper's count of the tasks that were started while children may be discarded."""
        now = monotonic()
        if unwaited:
            # Each task that has ended ran for some part of the time since the last look. Half is never far too little.
            ended = self._tasks + (unwaited - self._unwaited) - used.tasks
            self._unseen += max(min(ended / 2, _CPUS), 0) * (now - self._last_look)
        self._unwaited, self._tasks, self._last_look = unwaited, used.tasks, now

        own = {each.pid: each.cpu - each.reaped_cpu for each in used.samples}
        for pid in self._own.keys() - own.keys():
            if processes.table.threads(pid):  # missed as it passed to another parent
                own[pid] = self._own[pid]
            else:
                self._ended += self._own[pid]
        self._own = own
        reaped = sum(each.reaped_cpu for each in used.samples)
        return sum(own.values()) + max(reaped, self._ended + self._unseen)
