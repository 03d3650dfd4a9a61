"""One sandbox's workers. A call here gets one, is sent to it, and ends in a result or a fault."""

import math
import time
from dataclasses import replace
from time import monotonic

from hermes_sandbox.faults import TOO_MANY_TASKS, Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.parent import asks, blame
from hermes_sandbox.parent.call import Call, IsCurrent, Reply
from hermes_sandbox.parent.events import Listener, Masked
from hermes_sandbox.parent.exchange import Exchange
from hermes_sandbox.parent.keeper_link import TIME_TO_SAVE
from hermes_sandbox.parent.scheduler import Backlog, Queue, Scheduler, Ticket
from hermes_sandbox.parent.starter import Starter
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.parent.worker import UndeliveredError, Worker
from hermes_sandbox.policy import Confinement, Policy, Program
from hermes_sandbox.protocol.job_notes import Dismissal
from hermes_sandbox.protocol.replies import FaultReply, Notes, Result
from hermes_sandbox.protocol.requests import LOAD_CALL
from hermes_sandbox.storage.disk import SpotCheck
from hermes_sandbox.system import private_files

_ATTEMPTS = 6  # how often to try for a worker that lives long enough to take the request
# No error's words would show which of several calls these belong to.
_NEVER_NAMED = (Action.PLACEHOLDER, Action.LISTEN, Action.SUBPROCESS)
_SURVIVABLE = frozenset({Cause.RAISED, Cause.DENIED, Cause.REJECTED, Cause.OUTPUT})
_LONG_ENOUGH_TO_FILL_DISK = 0.0005
_CLOSING_TIMEOUT = TIME_TO_SAVE + 2
_LAST_WORDS = 2000


class WorkerPool:
    def __init__(self, supervisor: Supervisor, name: str, policy: Policy, program: Program, listener: Listener) -> None:
        self.name = name
        self.policy = policy
        self.max_calls = policy.workers * policy.concurrency  # how many calls can be under way
        self._supervisor = supervisor
        self._catches_errors = policy.one_program or policy.interruptible or policy.has_shell
        self._listener = Masked(listener, policy)
        self._starter = Starter(supervisor, program)
        self._disk = SpotCheck(policy.limits.disk)
        self._place = self._new_place()

    @property
    def backlog(self) -> Backlog:
        """It counts the calls of every pool that has this name, such as those of the sandbox's sessions."""
        return self._supervisor.scheduler.backlog(self.name)

    @property
    def restarts(self) -> int:
        return self._starter.restarts

    @property
    def confinement(self) -> Confinement | None:
        return self._starter.confinement

    @property
    def has_workers(self) -> bool:
        _, queue = self._own_place()
        return bool(queue.workers)

    @property
    def has_jobs(self) -> bool:
        _, queue = self._own_place()
        return any(worker.jobs_end == math.inf for worker in list(queue.workers))

    def call(self, call: Call) -> Steps[Reply]:
        """Raises OutdatedError. Whatever else goes wrong is the reply's fault."""
        scheduler, queue = self._own_place()
        ticket, exchange, manifest = Ticket(call), None, b""
        try:
            for _ in range(_ATTEMPTS):
                if scheduler.take_idle(queue, ticket) is None:
                    if (yield from self._starter.ready_worker(queue, ticket, self._await_load)):
                        manifest = self._starter.manifest
                    call.check_current()
                worker: Worker = ticket.worker
                exchange = worker.send(ticket)
                self._supervisor.wake_monitor_if_idle()
                try:
                    if self.policy.asks:
                        answer = yield from asks.await_reply(worker, exchange)
                    else:
                        answer = yield from worker.await_reply(exchange)
                except UndeliveredError:
                    scheduler.release(queue, ticket)
                    continue
                except FaultError as error:
                    raise FaultError(self._complete(error.fault, worker, exchange)) from None
                if self.policy.jobs:
                    worker.look_for_jobs()
                body = self._body_of(answer, worker, exchange)
                denials = self._own_denials(answer, worker, exchange) if self._catches_errors else ()
                scheduler.release(queue, ticket)
                return Reply(body, exchange.interrupted_for, exchange.output, denials, exchange.manifest or manifest)
            raise FaultError(Fault(Cause.CRASHED, f"ended before it read the call, {_ATTEMPTS} times in a row"))
        except BaseException as error:
            if isinstance(error, GeneratorExit):
                scheduler.note_cancelled(queue, ticket)
            scheduler.release(queue, ticket)
            if exchange and exchange.stop_by:
                self._supervisor.wake_monitor()
            if not isinstance(error, FaultError):
                raise
            return Reply(fault=error.fault, manifest=(exchange and exchange.manifest) or manifest)

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        """See that a worker is ready, and return its program's manifest. Raises FaultError or OutdatedError."""
        scheduler, queue = self._own_place()
        ticket = Ticket(Call("", None, self.policy.limits, is_current=is_current, read_only=True))
        try:
            yield from self._starter.ready_worker(queue, ticket, self._await_load)
        finally:
            scheduler.release(queue, ticket)
        return self._starter.manifest

    def drain(self) -> None:
        """Keep no worker once its calls are over. Those that are waiting check that they still belong here."""
        scheduler, queue = self._own_place()
        scheduler.drain(queue)

    def close(self) -> None:
        """Returns once its workers are dead. Calls in progress, and any made later, fail as cancelled."""
        scheduler, queue = self._own_place()
        workers = scheduler.close_queue(queue)
        for worker in workers:
            worker.kill(Fault(Cause.CANCELLED))
        give_up = monotonic() + _CLOSING_TIMEOUT
        for worker in workers:
            while worker.is_open and not worker.link.ended and monotonic() < give_up:
                time.sleep(0.001)  # The monitor reads the keeper's report that the worker has ended.

    def _own_place(self) -> tuple[Scheduler[Worker], Queue[Worker]]:
        """A fork of the host has a scheduler of its own, and must never touch its parent's workers."""
        scheduler, inherited = self._place
        if scheduler is not self._supervisor.scheduler:
            scheduler, queue = self._new_place()
            queue.draining, queue.is_closed = inherited.draining, inherited.is_closed
            self._place = scheduler, queue
        return self._place

    def _new_place(self) -> tuple[Scheduler[Worker], Queue[Worker]]:
        policy, supervisor, name, listener = self.policy, self._supervisor, self.name, self._listener
        scheduler = supervisor.scheduler

        def new_worker() -> Worker:
            return Worker(name, policy, supervisor.new_scratch(), listener, scheduler.review, dismissal)

        def dismissal() -> Dismissal:
            if scheduler.closed or queue.is_closed:
                return Dismissal.CLOSED
            return Dismissal.REPLACED if queue.draining else Dismissal.ROOM

        queue = Queue(name, policy, new_worker)
        return scheduler, queue

    def _await_load(self, worker: Worker, exchange: Exchange) -> Steps[bytes]:
        try:
            answer = yield from worker.await_reply(exchange)
        except FaultError as error:
            raise FaultError(self._complete(error.fault, worker, exchange)) from None
        return self._body_of(answer, worker, exchange)

    def _own_denials(self, answer: Result | FaultReply, worker: Worker, exchange: Exchange) -> tuple[Denial, ...]:
        """A server, a notebook or a shell reports its own failures, so whoever reads its result must judge these."""
        if worker.link.has_unread:
            worker.link.read()
        denials = [*(answer.notes.denials if answer.notes else ()), *_denials_since(worker, exchange.sent_at)]
        if worker.link.refused_process_since(exchange.sent_at):
            denials.append(TOO_MANY_TASKS)
        return tuple(denial for denial in denials if len(worker.tickets) == 1 or denial.action not in _NEVER_NAMED)

    def _body_of(self, answer: Result | FaultReply, worker: Worker, exchange: Exchange) -> bytes:
        """Raises FaultError for a failure."""
        if isinstance(answer, FaultReply):
            self._pass_on(Notes(remarks=answer.notes.remarks))
            fault = replace(answer.fault, denials=tuple(answer.notes.denials))
            if fault.cause is Cause.RAISED and (death := worker.link.death_with_keeper()):
                # The kernel fails what the keeper was to answer, a moment before it kills the worker.
                worker.kill(replace(death, interrupted=True))
                fault = replace(death, trace=fault.trace)
            raise FaultError(self._complete(fault, worker, exchange, answered=True))
        if answer.notes:
            self._pass_on(answer.notes)
            if any(map(self._is_new_file, answer.notes.denials)):  # The tool caught the error, and would get it again.
                worker.retire()
        if exchange.ticket.call.wants_output:
            worker.link.read()
            worker.pass_on_output()
        if exchange.id == LOAD_CALL or monotonic() - exchange.sent_at > _LONG_ENOUGH_TO_FILL_DISK:
            self._check_disk(worker, exchange)
        return answer.body

    def _check_disk(self, worker: Worker, exchange: Exchange) -> None:
        """Fail the call that went over the disk limit, even if it ended before the monitor next measured."""
        is_load = exchange.id == LOAD_CALL
        if not is_load and (self.policy.fresh or len(worker.tickets) > 1):
            return
        if self._disk.exceeded(worker.folders, insist=is_load):
            raise FaultError(self._complete(Fault(Cause.DISK), worker, exchange, answered=True))

    def _pass_on(self, notes: Notes) -> None:
        for remark in notes.remarks:
            self._listener.remarked(remark)
        for denial in notes.denials:
            self._listener.denied(denial)

    def _complete(self, fault: Fault, worker: Worker, exchange: Exchange, answered: bool = False) -> Fault:
        """Add what the keeper saw and the worker printed, and end the worker if it can't go on."""
        link = worker.link
        began = exchange.sent_at if exchange.id else 0.0  # a load is under way before its caller knows
        link.read()
        seen_by_keeper = _denials_since(worker, began)
        worker.pass_on_output()
        is_own = answered or len(worker.unanswered) <= 1
        refused_process = is_own and link.refused_process_since(began)
        ran_alone = self.policy.concurrency == 1
        fault = blame.assign(replace(fault, output=exchange.output), seen_by_keeper, refused_process, ran_alone)
        ended_at_start = self.policy.one_program and exchange.id == LOAD_CALL and fault.cause is Cause.CRASHED
        if ended_at_start and (culprit := blame.behind_servers_words(seen_by_keeper, fault.output[-_LAST_WORDS:])):
            fault = replace(fault, cause=Cause.DENIED, culprit=culprit)
        if fault.culprit and self._is_new_file(fault.culprit):
            fault = replace(fault, culprit=Denial(Action.NEW_FILE, fault.culprit.target), lost_state=True)
            worker.retire()
        if answered and fault.cause not in _SURVIVABLE:
            worker.kill(Fault(fault.cause, interrupted=True))
        self._report_denials(fault, worker, seen_by_keeper)
        if refused_process and self.policy.one_program:
            fault = replace(fault, denials=(*fault.denials, TOO_MANY_TASKS))
        is_lost = fault.lost_state or worker.is_ending or (fault.cause is Cause.TIMEOUT and not worker.usable)
        return replace(fault, lost_state=is_lost and not self.policy.fresh).masked(self.policy.secrets)

    def _is_new_file(self, denial: Denial) -> bool:
        return denial.action is Action.READ and private_files.is_open_to_new_worker(denial.target, self.policy)

    def _report_denials(self, fault: Fault, worker: Worker, seen_by_keeper: list[Denial]) -> None:
        denials: list[Denial] = []
        if len(worker.tickets) <= 1:  # Another call might still need the keeper's denials to explain its own failure.
            denials += worker.link.take_denials()
        denials += [denial for denial in fault.denials if denial not in seen_by_keeper]
        if fault.culprit:
            denials.append(fault.culprit)
        for denial in dict.fromkeys(denials):
            self._listener.denied(denial, is_culprit=denial == fault.culprit)


def _denials_since(worker: Worker, began: float) -> list[Denial]:
    return [denial for denial, time in list(worker.link.denials.items()) if time >= began]
