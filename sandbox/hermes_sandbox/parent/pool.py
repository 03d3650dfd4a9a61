"""One sandbox's workers: leasing one, starting it if need be, and deciding whether it lives on after a call."""

import contextlib
import copy
from time import monotonic
from typing import Any

from hermes_sandbox.faults import Action, Cause, Denial, Fault, start_failure
from hermes_sandbox.masking import mask
from hermes_sandbox.parent.keeper_link import Confinement
from hermes_sandbox.parent.scheduler import Line, Scheduler
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.waiting import Steps, Wait
from hermes_sandbox.parent.worker import State, UndeliveredError, Worker
from hermes_sandbox.policy import Limits, Policy, Program
from hermes_sandbox.protocol import frames
from hermes_sandbox.storage.disk import DiskMeter

_ATTEMPTS = 6  # at finding a worker that lives long enough to take the request
_SHORTAGE_PAUSES = 20
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 30.0
_LONG_ENOUGH_TO_FILL_DISK = 0.0005
_DISK_SLICE = 0.002
_SURVIVABLE = frozenset({Cause.RAISED, Cause.DENIED, Cause.REJECTED, Cause.OUTPUT})


class Pool:
    def __init__(self, supervisor: Supervisor, name: str, policy: Policy, program: Program) -> None:
        self.name = name
        self.policy = policy
        self.restarts = 0
        self.confinement: Confinement | None = None
        self._supervisor = supervisor
        self._program = program
        self._report = b""
        self._started = 0
        self._load_failures = 0
        self._load_fault: Fault | None = None
        self._retry_at = 0.0
        self._join(supervisor.scheduler)

    def _join(self, leases: Scheduler) -> None:
        self._scheduler = leases
        self._line = Line(self.policy.workers, lambda: Worker(self.name, self.policy, self._supervisor.new_scratch()))

    @property
    def waiting(self) -> int:
        return len(self._line.waiting)

    def load(self) -> Steps[bytes]:
        """See that a worker is ready, and return its program's report. Raises Fault."""
        holder = object()
        try:
            worker = yield from self._lease(holder)
            self._scheduler.give_back(worker, reusable=True)
        except BaseException:
            self._scheduler.reclaim(self._line, holder)
            raise
        return self._report

    def drain(self) -> None:
        """Let running and waiting calls finish, and keep no worker after them."""
        self._scheduler.drain(self._line)

    def call(self, name: str, arguments: Any, context: Any, limits: Limits) -> Steps[bytes]:
        """Returns the result's bytes, or raises Fault."""
        supervisor, holder = self._supervisor, object()
        try:
            for _ in range(_ATTEMPTS):
                idle = self._scheduler is supervisor.scheduler and self._scheduler.take_idle(self._line, holder)
                worker = idle or (yield from self._lease(holder))
                try:
                    exchange = worker.call(name, arguments, context, limits)
                    if supervisor.monitor and supervisor.monitor.dozing:
                        supervisor.monitor.wake()
                    _, succeeded, body, notes = yield from exchange
                    if notes or not succeeded:
                        self._read_notes(worker, succeeded, notes)
                    if monotonic() - worker.since > _LONG_ENOUGH_TO_FILL_DISK and not self.policy.fresh:
                        self._check_disk(worker)
                        self._pass_on_denials(worker)
                except UndeliveredError:
                    self._scheduler.give_back(worker, reusable=False)
                    continue
                except Fault as fault:
                    self._complete(fault, worker)
                    fault.lost_state = fault.cause not in _SURVIVABLE and not self.policy.fresh
                    self._scheduler.give_back(worker, fault.cause in _SURVIVABLE and not worker.single_use)
                    raise
                self._scheduler.give_back(worker, not worker.single_use)
                return body
        except BaseException:
            self._scheduler.reclaim(self._line, holder)
            raise
        raise Fault(Cause.CRASHED, f"ended before it read the call, {_ATTEMPTS} times in a row")

    def _lease(self, holder: object) -> Steps[Worker]:
        """A worker that has loaded the program."""
        if self._scheduler is not self._supervisor.scheduler:  # this is a fork of the host
            self._join(self._supervisor.scheduler)
        give_up = monotonic() + self._scheduler.queue_timeout
        worker = yield from self._scheduler.wait(self._line, holder, give_up)
        attempts_left, pauses_left = _ATTEMPTS, _SHORTAGE_PAUSES
        while worker.state is State.STARTING:
            launchers_killed = self._supervisor.launchers_killed
            try:
                if not (yield from self._start(worker, may_retry=attempts_left > 1)):
                    attempts_left -= 1
                    worker = self._scheduler.replace(worker)
            except Fault as fault:
                if fault.cause is not Cause.SHORTAGE:
                    raise
                # Workers that are ending will soon leave room, and those that live can take the call.
                ending = any(other.state is State.DEAD for other in self._supervisor.workers())
                if not (ending and pauses_left) and self._scheduler.make_do(worker):
                    worker = yield from self._scheduler.wait(self._line, holder, give_up, again=True)
                    pauses_left = _SHORTAGE_PAUSES
                    continue
                if not pauses_left:
                    raise Fault(Cause.NO_START, fault.detail) from None
                pauses_left -= 1
                worker = self._scheduler.replace(worker)
                self._supervisor.nudge_launcher()
                yield Wait(0.02)
            # A launcher that was killed from outside isn't broken, and the next may live.
            if self._supervisor.launchers_killed > launchers_killed:
                attempts_left = _ATTEMPTS if monotonic() < give_up else 1
        return worker

    def _start(self, worker: Worker, may_retry: bool) -> Steps[bool]:
        """False if the worker was lost through no fault of the program's."""
        began = monotonic()
        if self._load_fault and began < self._retry_at:
            raise copy.copy(self._load_fault)
        try:
            self._open(worker)
            _, succeeded, report, notes = yield from worker.load(self._program, self._supervisor.nudge_launcher)
            if notes or not succeeded:
                self._read_notes(worker, succeeded, notes)
            self._check_disk(worker)
        except UndeliveredError:
            if may_retry:
                return False
            raise Fault(Cause.NO_START, f"the launcher keeps ending: {self._supervisor.launcher_trouble}") from None
        except Fault as fault:
            if may_retry and fault.cause is Cause.CRASHED and fault.label == "SIGKILL":  # from outside
                return False
            self._complete(fault, worker)
            if fault.cause not in (Cause.CANCELLED, Cause.NO_START, Cause.SHORTAGE, Cause.UNENFORCEABLE):
                self._back_off(fault, monotonic() - began)
            raise
        self._report, self._load_failures, self._load_fault = report, 0, None
        self.confinement = worker.control.confinement if worker.control else None
        self.restarts += self._started >= len(self._line.workers) and not worker.single_use
        self._started = min(self._started + 1, len(self._line.workers))
        worker.state = State.IDLE
        return True

    def _open(self, worker: Worker) -> None:
        try:
            self._supervisor.open(worker)
        except ConnectionError:
            raise (Fault(Cause.CANCELLED) if self._scheduler.closed else UndeliveredError()) from None
        except OSError as error:
            raise Fault(start_failure(error), error.strerror or str(error)) from None

    def _back_off(self, fault: Fault, wasted: float) -> None:
        """A failure is repeated from memory for as long as it took, and for longer each time it recurs."""
        fault.loading = True
        self._load_failures += 1
        pause = _FIRST_BACKOFF * 2 ** min(self._load_failures - 2, 10) if self._load_failures > 1 else 0
        self._load_fault, self._retry_at = copy.copy(fault), monotonic() + min(max(pause, wasted), _LONGEST_BACKOFF)

    def _read_notes(self, worker: Worker, succeeded: bool, data: bytes) -> None:
        try:
            notes = frames.decode_notes(data)
            if succeeded == (notes.fault is not None):
                raise frames.ProtocolError("its reply contradicts itself")
        except frames.ProtocolError as error:
            raise Fault(Cause.PROTOCOL, str(error)) from None
        for remark in notes.remarks:
            self._supervisor.listener.remarked(self.name, mask(remark, self.policy.secrets))
        if notes.fault:
            notes.fault.denials = notes.denials
            raise notes.fault
        for denial in notes.denials:
            self._supervisor.listener.denied(self.name, denial.masked(self.policy.secrets))

    def _check_disk(self, worker: Worker) -> None:
        """A quick call can end between the monitor's rounds. A walk that is long, or fails, is left to the monitor."""
        meter = DiskMeter(worker.folders, self.policy.limits.disk)
        with contextlib.suppress(OSError), contextlib.closing(meter):
            if meter.exceeded((), _DISK_SLICE):
                raise Fault(Cause.DISK)

    def _pass_on_denials(self, worker: Worker) -> None:
        """Those that the program swallowed, before the next call can be blamed on them."""
        if worker.control and worker.control.has_denials:
            for denial in worker.control.take_denials():
                self._supervisor.listener.denied(self.name, denial.masked(self.policy.secrets))

    def _complete(self, fault: Fault, worker: Worker) -> None:
        """Add what the keeper saw and the worker printed."""
        if (control := worker.control) is None:
            return
        control.absorb()
        text, seen_by_keeper = control.take_printed(), control.take_denials()
        fault.output = control.printed
        if text:
            self._supervisor.listener.printed(self.name, text)
        if control.crowded and fault.cause in (Cause.RAISED, Cause.CRASHED):
            fault.cause = Cause.PROCESSES
        # The one to blame goes last: the worker's if it knows, and otherwise the keeper's.
        denials = [*seen_by_keeper, *fault.denials] if fault.label == "known" else [*fault.denials, *seen_by_keeper]
        if fault.cause is Cause.DENIED and fault.label != "known" and not seen_by_keeper:
            denials.append(Denial(Action.OTHER, "make a restricted system call"))
        fault.denials = list(reversed(dict.fromkeys(reversed(denials))))
        for denial in fault.denials:
            self._supervisor.listener.denied(self.name, denial.masked(self.policy.secrets))
