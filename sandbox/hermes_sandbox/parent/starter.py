"""Starts one sandbox's workers: opens each, has it confined and loaded, and copes with what can go wrong on the way."""

from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from hermes_sandbox.faults import Cause, Fault, FaultError, start_failure
from hermes_sandbox.parent import jobs
from hermes_sandbox.parent.exchange import Exchange
from hermes_sandbox.parent.scheduler import Queue, Ticket
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.waiting import Steps, Wait
from hermes_sandbox.parent.worker import UndeliveredError, Worker
from hermes_sandbox.parent.worker_state import WorkerChange, WorkerState
from hermes_sandbox.platform import processes
from hermes_sandbox.policy import Confinement, Program
from hermes_sandbox.protocol.keeper_messages import BecomeTemplate
from hermes_sandbox.protocol.order import Order

_ATTEMPTS = 6  # how often to try for a worker that lives long enough to load
_SHORTAGE_PAUSES = 20
_PAUSE = 0.02
_LAUNCHER_TIMEOUT = 30.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 30.0
_NOT_THE_PROGRAMS = (Cause.CANCELLED, Cause.NO_START, Cause.SHORTAGE, Cause.UNENFORCEABLE)

AwaitResult = Callable[[Worker, Exchange], Steps[bytes]]


class Starter:
    def __init__(self, supervisor: Supervisor, program: Program) -> None:
        self.manifest = b""  # what the program said when it last loaded
        self.confinement: Confinement | None = None
        self.restarts = 0
        self._supervisor = supervisor
        self._program = program
        self._started = 0
        self._failures = 0  # how many loads have failed in a row
        self._fault: Fault | None = None
        self._retry_at = 0.0

    def ready_worker(self, queue: Queue[Worker], ticket: Ticket, await_result: AwaitResult) -> Steps[bool]:
        """Get the ticket a worker, and start that if it is new. Returns whether it was. Raises FaultError."""
        supervisor, scheduler = self._supervisor, self._supervisor.scheduler
        deadline = monotonic() + supervisor.queue_timeout
        attempts_left, pauses_left = _ATTEMPTS, _SHORTAGE_PAUSES
        worker = yield from scheduler.wait(queue, ticket, deadline)
        while worker.state is WorkerState.STARTING or not worker.is_open:
            launchers_killed = supervisor.launchers_killed
            try:
                worker.single_use = ticket.has_extra_worker
                if worker.policy.exclusive and not ticket.has_extra_worker:
                    yield from self._await_home(worker, ticket, deadline)
                yield from self._start(worker, ticket, await_result, may_retry=attempts_left > 1)
                self._count_start(worker, len(queue.workers))
                scheduler.review()
                return True
            except UndeliveredError:
                attempts_left -= 1
                # A launcher that was killed from outside isn't broken, and the next may live.
                if supervisor.launchers_killed > launchers_killed:
                    attempts_left = _ATTEMPTS if monotonic() < deadline else 1
                scheduler.replace(queue, ticket)
            except FaultError as error:
                if error.fault.cause is not Cause.SHORTAGE:
                    raise
                # Workers that are ending will soon leave room, and those that live can take the call.
                if not (pauses_left and supervisor.has_ending_workers()) and scheduler.note_shortage():
                    scheduler.release(queue, ticket)
                    yield from scheduler.wait(queue, ticket, deadline)
                    pauses_left = _SHORTAGE_PAUSES
                elif pauses_left:
                    pauses_left -= 1
                    scheduler.replace(queue, ticket)
                    supervisor.nudge_launcher()
                    yield Wait(_PAUSE)
                else:
                    raise FaultError(Fault(Cause.NO_START, error.fault.detail)) from None
            worker = ticket.worker
        return False

    def _await_home(self, worker: Worker, ticket: Ticket, deadline: float) -> Steps[None]:
        """A server that is still ending would save over what the new one has saved."""
        earlier = self._supervisor.claim_home(worker)
        while earlier := [other for other in earlier if not other.has_ended]:
            for other in earlier:
                other.retire()
            if worker.kill_reason or monotonic() > deadline:
                raise FaultError(worker.kill_reason or Fault(Cause.BUSY))
            yield Wait(_PAUSE)
            ticket.call.check_current()

    def _start(self, worker: Worker, ticket: Ticket, await_result: AwaitResult, may_retry: bool) -> Steps[None]:
        """Raises UndeliveredError if the worker was lost through no fault of the program's."""
        began = monotonic()
        if self._fault and began < self._retry_at:
            raise FaultError(self._fault)
        try:
            self._open(worker)
            yield from self._await_confinement(worker)
            self.manifest = yield from await_result(worker, worker.expect_manifest(ticket))
        except UndeliveredError:
            if may_retry:
                raise
            trouble = f"the launcher keeps ending: {self._supervisor.launcher_trouble}"
            raise FaultError(Fault(Cause.NO_START, trouble)) from None
        except FaultError as error:
            if may_retry and error.fault.signal == "SIGKILL":  # Something outside killed it.
                raise UndeliveredError from None
            if error.fault.cause in _NOT_THE_PROGRAMS:
                raise
            raise FaultError(self._back_off(error.fault, monotonic() - began)) from None
        self._failures, self._fault = 0, None
        self.confinement = worker.link.confinement
        if worker.policy.fresh:
            _make_template(worker)
        worker.change(WorkerChange.LOADED)

    def _open(self, worker: Worker) -> None:
        try:
            self._supervisor.open(worker, self._program.lent)
        except ConnectionError:
            raise UndeliveredError from None
        except OSError as error:
            raise FaultError(Fault(start_failure(error), error.strerror or str(error))) from None

    def _await_confinement(self, worker: Worker) -> Steps[None]:
        link = worker.link
        policy = jobs.announced(worker.policy, worker.scratch)
        order = Order(policy, self._program, worker.scratch, link.leaf.folder if link.leaf else None)
        if order.policy.egress or order.policy.ca_bundle:
            yield from self._supervisor.gateways().send_order(worker, order)
        else:
            link.send(order)
        deadline = monotonic() + max(worker.policy.limits.load_timeout, _LAUNCHER_TIMEOUT)
        while not link.confinement:
            if worker.kill_reason or link.ended or link.failure:
                yield from worker.await_exit()
                raise _early_end(worker)
            if monotonic() > deadline:
                raise FaultError(Fault(Cause.NO_START, "the launcher did not answer"))
            began = monotonic()
            # The monitor reads the keeper's socket too, and may get there first. A reply ends the wait as well.
            yield Wait(_PAUSE, readable=worker.channel.replies, writable=None if link.flush() else link.socket)
            link.read()
            if not link.keeper and monotonic() - began >= _PAUSE:
                self._supervisor.nudge_launcher()

    def _count_start(self, worker: Worker, live: int) -> None:
        """Count a start, as a restart if the sandbox has had this many workers at once before."""
        if self._started >= live and not worker.single_use:
            self.restarts += 1
        self._started = min(self._started + 1, live)

    def _back_off(self, fault: Fault, wasted: float) -> Fault:
        """A failure is repeated from memory for as long as it took, and for longer each time it recurs."""
        self._failures += 1
        pause = wasted
        if self._failures > 1:
            pause = max(pause, _FIRST_BACKOFF * 2 ** min(self._failures - 2, 10))
        self._fault = replace(fault, loading=True, lost_state=False)
        self._retry_at = monotonic() + min(pause, _LONGEST_BACKOFF)
        return self._fault


def _early_end(worker: Worker) -> Exception:
    """The error for a worker that ended before it was confined."""
    reason = worker.link.failure or worker.kill_reason
    if reason:
        return FaultError(reason)
    death = worker.link.cause_of_death()
    if death.cause is not Cause.CRASHED or death.signal == "SIGKILL":  # it or its keeper was killed from outside
        return UndeliveredError()
    detail = f"it {death.detail} before it was confined. {worker.link.take_printed()}"
    return FaultError(Fault(Cause.NO_START, detail.strip()))


def _make_template(worker: Worker) -> None:
    # A fork would inherit locks that the other threads hold. The worker's word on this counts for nothing.
    worker.single_use = processes.table.threads(worker.link.worker_pid or 0) != 1
    if not worker.single_use:
        worker.link.send(BecomeTemplate())
    worker.channel.send(not worker.single_use)
