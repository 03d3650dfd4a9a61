"""Decides whether a worker has used more CPU time than its calls allow."""

import math
from time import monotonic
from typing import NamedTuple

from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.parent.worker_state import WorkerState
from hermes_sandbox.platform import processes

_JOBS_SHARE = 0.1  # of one core


class _JobAllowance:
    """Jobs may use a little CPU for nothing, so that a server that mostly sleeps never runs out."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._taken_at = monotonic()

    def take(self) -> float:
        """What has built up since the last time."""
        before, self._taken_at = self._taken_at, monotonic()
        return (self._taken_at - before) * _JOBS_SHARE if self._worker.jobs_end == math.inf else 0.0


class CpuBudget:
    """Each call has its own budget, and so does each idle period. Calls that overlap pool theirs.

    What a call leaves unused goes with it, so the pool never holds more than the budgets of the calls under way.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._allowance = _JobAllowance(worker)
        self._left = 0.0
        self._used = 0.0
        self._granted = 0.0
        self._calls: set[int] = {-1}  # The ids at the last check. An idle period gets a negative id of its own.

    def is_spent(self, used: float) -> bool:
        worker = self._worker
        granted = worker.cpu_granted
        budgets = {call.id: call.limits.cpu for call in list(worker.unanswered.values())}
        budgets = budgets or {-2 - worker.last_id: worker.policy.limits.cpu}
        most, free = sum(budgets.values()), self._allowance.take()
        if self._calls.isdisjoint(budgets) or worker.state is WorkerState.STARTING:
            self._left = most
        else:
            self._left = min(self._left + free + (granted - self._granted) - (used - self._used), most)
        self._calls, self._used, self._granted = set(budgets), used, granted
        return self._left < 0


class _Thread(NamedTuple):
    cpu: float
    awake: float = 0.0  # the part of that since it last slept from one look to the next
    unexplained: float = 0.0  # the part of `awake` that no call accounts for


class Runaways:
    """Finds a thread that runs on while quick calls keep renewing the budget, in the worker or in a child.

    A thread can't have worked for a call for longer than that call took. Calls with no gap between them would account
    for anything, so a thread that has been busy for a whole budget brings about a gap, in which an honest one sleeps.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._allowance = _JobAllowance(worker)
        self._served = 0.0
        self._threads: dict[int, _Thread] = {}

    def forget(self) -> None:
        """Call this instead of a check when none of the worker's processes has run."""
        self._threads, self._worker.needs_gap = {}, False

    def exist(self, pids: list[int]) -> bool:
        worker, budget = self._worker, self._worker.policy.limits.cpu
        times = {thread: time for pid in pids for thread, time in processes.table.thread_times(pid).items()}
        # In this order, a call that ends meanwhile counts twice, and is never missed.
        allowed = budget + sum(call.limits.cpu for call in list(worker.unanswered.values()))
        served = worker.time_served
        explained, self._served = served - self._served + self._allowance.take(), served
        before, self._threads = self._threads, {}
        for thread, (cpu, is_working) in times.items():
            old = before.get(thread, _Thread(cpu))
            used = cpu - old.cpu
            if worker.state is WorkerState.STARTING or not (used or is_working):
                self._threads[thread] = _Thread(cpu)
            else:
                self._threads[thread] = _Thread(cpu, old.awake + used, max(old.unexplained + used - explained, 0.0))
        # The first thread is the one that takes the calls.
        others = (each for thread, each in self._threads.items() if thread != worker.link.worker_pid)
        worker.needs_gap = any(each.awake > budget for each in others)
        return any(each.unexplained > allowed for each in self._threads.values())
