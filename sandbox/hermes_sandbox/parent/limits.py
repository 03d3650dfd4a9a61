"""Checks one worker against the limits that the kernel can't enforce, by sampling what it uses."""

import contextlib
import math
import signal

from hermes_sandbox.faults import Cause, Fault, describe
from hermes_sandbox.parent import usage
from hermes_sandbox.parent.cpu_budget import CpuBudget, Runaways
from hermes_sandbox.parent.cpu_time import CpuTime
from hermes_sandbox.parent.disk_use import DiskUse
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.parent.worker_state import WorkerState
from hermes_sandbox.platform import processes

_MAX_FAILED_CHECKS = 4  # This many may fail in a row. One can as a process ends, or if the host is out of descriptors.


class LimitChecker:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._disk = DiskUse(worker)
        self._cpu_time = CpuTime()
        self._cpu = CpuBudget(worker)
        self._runaways = Runaways(worker)
        self._pids: list[int] = []
        self._clocks: list[int | None] = [None]
        self._failed_checks = 0

    def check(self) -> Fault | None:
        """Why the worker must end, if it must."""
        try:
            fault = self._check()
        except Exception as error:
            self._failed_checks += 1
            self._clocks = [None]
            return Fault(Cause.UNMEASURABLE, describe(error)) if self._failed_checks >= _MAX_FAILED_CHECKS else None
        if not self._disk.unfinished:
            self._failed_checks = 0
        return fault

    def close(self) -> None:
        self._disk.close()

    def _check(self) -> Fault | None:
        worker = self._worker
        keeper, policy = worker.link.keeper, worker.policy
        if keeper is None:
            return None
        # A family that hasn't run since the last look can't have changed, and this costs a microsecond a process.
        clocks = list(map(processes.table.cpu_clock, self._pids))
        has_slept = bool(clocks) and clocks == self._clocks and None not in clocks
        if has_slept and worker.state is WorkerState.IDLE and not self._disk.needs_another_look:
            self._cpu_time.skip()
            self._runaways.forget()
            return None
        is_confined = worker.link.confinement is not None  # until then it runs our code, which forks to try namespaces
        used = usage.measure(keeper.pid, exact_above=policy.limits.memory)
        if worker.link.leaf:
            used = worker.link.leaf.correct(used, keeper.pid)
        else:
            used = used._replace(cpu=self._cpu_time.total(used, worker.link.unwaited_tasks))
        self._clocks = clocks if used.pids == self._pids else [None]
        self._pids = used.pids

        if worker.jobs_end == math.inf and len(used.pids) <= 1:
            worker.look_for_jobs()
        if used.memory > policy.limits.memory:
            return Fault(Cause.MEMORY)
        if used.tasks > policy.max_tasks and is_confined:
            return Fault(Cause.PROCESSES)
        if self._cpu.is_spent(used.cpu) or self._runaways.exist(used.pids):
            return Fault(Cause.CPU)
        if self._disk.exceeded(keeper.pid, used):
            return Fault(Cause.DISK)
        if used.stopped:
            self._resume(used.stopped)
        return None

    def _resume(self, stopped: list[int]) -> None:
        """A signal from outside mustn't cost the next call its turn. Children that a tool stopped stay so."""
        worker = self._worker
        worker.link.signal_keeper(signal.SIGCONT)
        if worker.state is WorkerState.STARTING or worker.has_unread_requests():
            for pid in stopped:
                if pid == worker.link.worker_pid or worker.policy.fresh:
                    with contextlib.closing(processes.ProcessHandle(pid)) as process:
                        process.signal(signal.SIGCONT)
