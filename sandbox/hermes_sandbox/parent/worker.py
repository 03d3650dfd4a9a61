"""The parent's handle on one worker: sends it calls, reads their replies, and finds out why it ended.

Callers do their own I/O. Where a worker has several calls, the one that has been there longest reads the replies of
all, and wakes the others. Any thread may kill the worker, which wakes them all.
"""

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from hermes_sandbox.faults import Cause, Denial, Fault, FaultError
from hermes_sandbox.parent import jobs
from hermes_sandbox.parent.channel import READS_AT_ONCE, Channel
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.parent.exchange import Exchange
from hermes_sandbox.parent.keeper_link import KeeperLink
from hermes_sandbox.parent.scheduler import Ticket
from hermes_sandbox.parent.waiting import Event, Steps, Wait
from hermes_sandbox.parent.worker_state import TRANSITIONS, WorkerChange, WorkerState
from hermes_sandbox.platform import processes
from hermes_sandbox.policy import Policy
from hermes_sandbox.protocol.frames import ProtocolError
from hermes_sandbox.protocol.job_notes import Dismissal
from hermes_sandbox.protocol.replies import (
    MAX_MANIFEST,
    NO_CALL,
    Ask,
    FaultReply,
    Manifest,
    Message,
    Progress,
    Result,
)
from hermes_sandbox.protocol.requests import LOAD_CALL, Answer, Cancel, Request
from hermes_sandbox.storage.scratch import Scratch
from hermes_sandbox.system import descriptors, native

_SLICE = 0.1  # the longest that a caller sleeps without looking at its worker
_PIPE_RETRY = 0.005
_EXIT_TIMEOUT = 0.15
_STOP_TIMEOUT = 1.0  # how long a cancelled call has to stop, in a worker that has others
_LATE_STOP_TIMEOUT = 0.25  # the same, for a call that is near or past its deadline
_PATIENT_STOP_TIMEOUT = 2.0  # the least that a server or an interrupted call has, as ending it loses its state
_REMINDER = 1.0  # An interrupted call is interrupted again when it has this long left.
_GAP = 0.12  # a pause between calls, long enough for the monitor to sample the worker twice
_TIDYING = 0.0005  # seconds that a worker may still spend on a call after it has replied
_SPARE_DESCRIPTORS = 8  # left for the monitor, which ends a worker that it has none to measure with
_LONGEST_OUTPUT = 20_000
_CANCELLED_ALONE = Fault(Cause.CRASHED, "was ended when another call was cancelled", interrupted=True)

# Looked up once: on a call's path an enum's attribute is slow.
_IDLE, _BUSY, _STOPPING = WorkerState.IDLE, WorkerState.BUSY, WorkerState.STOPPING
_GIVEN_CALL, _EMPTIED = WorkerChange.GIVEN_CALL, WorkerChange.EMPTIED


class UndeliveredError(Exception):
    """The worker was lost before it took the request, so another can have it."""


class Worker:
    link: KeeperLink  # these two are there once it is open
    channel: Channel

    def __init__(
        self,
        sandbox: str,
        policy: Policy,
        scratch: Scratch,
        listener: Listener,
        on_change: Callable[["Worker"], object],
        dismissal: Callable[[], Dismissal],
    ) -> None:
        """`on_change` is called, with no lock held, when its room may have changed and no call has left it.

        `dismissal` says why its pool would now discard a worker that is sound.
        """
        self.sandbox = sandbox
        self.policy = policy
        self.scratch = scratch
        self.listener = listener
        self.on_change = on_change
        self.folders = [scratch.root, *filter(None, [policy.home, policy.own_workspace])]  # what `disk` counts
        self.state = WorkerState.STARTING
        self.since = monotonic()  # when it took that state
        self.jobs_end = 0.0  # when its last job was seen to have ended. It is infinite while one runs.
        self.tickets: dict[Ticket, Exchange | None] = {}  # the calls that the scheduler gave it, oldest first
        self.unanswered: dict[int, Exchange] = {}  # the calls that it was sent
        self.abandoned: dict[int, Exchange] = {}  # the unanswered calls whose callers have left
        self.last_id = LOAD_CALL
        self.cpu_granted = 0.0  # the budgets of all its calls so far
        self.time_served = 0.0  # how long its answered calls took, each up to its budget
        self.needs_gap = False  # The monitor wants a pause between calls, to see whether a busy thread stops.
        self.kill_reason: Fault | None = None
        self.single_use = False
        self.is_open = False
        self._dismissal = dismissal
        self._load: Exchange | None = None
        self._has_loaded = False
        self._shared = False  # It has loaded, and its calls can be cancelled one by one.
        self._last_read = 0.0
        self._lock = native.RLock()

    def change(self, change: WorkerChange) -> None:
        with self._lock:
            self._change(change)
            if change is WorkerChange.LOADED and self.state is _BUSY:
                self._load, self._has_loaded, self._shared = None, True, self.policy.can_cancel

    def _change(self, change: WorkerChange) -> None:
        """Move to the next state. The caller holds the lock."""
        state = TRANSITIONS[self.state].get(change)
        if state:
            self.state, self.since = state, monotonic()

    def open(self, spawn: Callable[[tuple[int, ...]], None], promised: int) -> None:
        """Make the pipes, and pass their far ends to `spawn`. Other workers will open `promised` more descriptors."""
        made: list[int] = []
        kept: list[int] = []
        try:
            for make in (descriptors.socket_pair, descriptors.pipe, descriptors.pipe, descriptors.pipe):
                made += make()
            socket, far_socket, far_requests, requests, replies, far_replies, output, far_output = made
            descriptors.require_spare(socket, _SPARE_DESCRIPTORS + promised)
            for fd in (socket, requests, replies, output):
                os.set_blocking(fd, False)
            # Otherwise the worker could reopen the pipe through /proc, and make it look unread.
            with contextlib.suppress(OSError):
                os.fchmod(requests, 0)
            spawn((far_socket, far_requests, far_replies, far_output))
            self.channel = Channel(requests, far_requests, replies, self.policy.limits.input if self.policy.asks else 0)
            self.link = KeeperLink(socket, output, self.policy)
            self._reply_wait = Wait(_SLICE, readable=replies)
            self.is_open = True
            kept = [requests, far_requests, replies, socket, output]
        finally:
            descriptors.close(*(fd for fd in made if fd not in kept))

    # What the scheduler uses.

    @property
    def usable(self) -> bool:
        return self.state is _BUSY or self.state is _IDLE or self.state is WorkerState.STARTING

    @property
    def is_ending(self) -> bool:
        return self.state is _STOPPING or self.state is WorkerState.DEAD

    @property
    def has_ended(self) -> bool:
        return self.link.ended if self.is_open else self.state is WorkerState.DEAD

    @property
    def room(self) -> int:
        if self.state is _IDLE:
            return self.policy.concurrency
        if self.state is not _BUSY:
            return 0
        if self.abandoned and any(map(self._holds_up_others, list(self.abandoned.values()))):
            return 0
        return self.policy.concurrency - len(self.tickets) - len(self.abandoned)

    def _holds_up_others(self, abandoned: Exchange) -> bool:
        """A call that is past its deadline may be blocking the worker."""
        return abandoned.stop_by > abandoned.deadline or (self.policy.ordered and not abandoned.ticket.call.read_only)

    def admit(self, ticket: Ticket) -> None:
        with self._lock:
            self.tickets.setdefault(ticket)
            self._change(_GIVEN_CALL)

    def release(self, ticket: Ticket) -> None:
        with self._lock:
            exchange = self.tickets.get(ticket)
            if exchange and exchange.id in self.unanswered:
                self._abandon(exchange)
            if exchange and self.single_use:
                self.change(WorkerChange.RETIRED)
            self.tickets.pop(ticket, None)
            if self.tickets:
                reader = next(iter(self.tickets))  # it reads the replies now
                if not reader.is_set:
                    reader.set()
            elif not self.abandoned:
                self._change(_EMPTIED)

    def discard(self) -> None:
        """Give up a worker that has no caller left. The monitor waits for its keeper to end."""
        with self._lock:
            if self.policy.jobs and self.is_open and self.state is not WorkerState.DEAD:
                death = self.link.cause_of_death() if self.link.ended or self.is_ending else None
                jobs.leave_note(self.policy, self.scratch, self.kill_reason or death or self._dismissal())
            self.change(WorkerChange.DISCARDED)
            if self.is_open:
                if self._may_save:
                    self.link.ask_to_end()
                else:
                    self.link.stop(wait=False, with_stack=False)
                self.channel.close()

    def retire(self) -> None:
        """It takes no more calls, and ends with the last that it has."""
        self.change(WorkerChange.RETIRED)
        self.on_change(self)

    def look_for_jobs(self) -> None:
        """Any process beside the worker is a job. The kernel is asked, and not the worker."""
        with self._lock:
            keeper = self.link.keeper
            with contextlib.suppress(OSError):  # The monitor ends a worker that it can't measure.
                if keeper and not self.policy.fresh and len(processes.descendants(keeper.pid)) > 1:
                    self.jobs_end = math.inf
                elif self.jobs_end == math.inf:
                    self.jobs_end = monotonic()

    def disown(self) -> None:
        """In a fork of the host, its descriptors are closed, and their numbers may come to mean something else."""
        self._lock = native.RLock()
        self.link.disown()
        self.channel.close()

    # A call.

    def send(self, ticket: Ticket) -> Exchange:
        call = ticket.call
        with self._lock:
            self.last_id += 1
            exchange = self.tickets[ticket] = Exchange(self.last_id, call.name, call.limits, ticket)
            ticket.sent_at = exchange.sent_at
            self._expect(exchange)
            exchange.span = self.channel.send(Request(exchange.id, call.request, call.limits.output))
        return exchange

    def expect_manifest(self, ticket: Ticket) -> Exchange:
        """A new worker reports what it loaded, as the reply to a request that it was never sent."""
        limits = replace(self.policy.limits, timeout=self.policy.limits.load_timeout, output=MAX_MANIFEST)
        self._load = Exchange(LOAD_CALL, "", limits, ticket)
        self._expect(self._load)
        return self._load

    def _expect(self, exchange: Exchange) -> None:
        self.cpu_granted += exchange.limits.cpu
        self.unanswered[exchange.id] = exchange
        self.channel.decoder.expect(exchange.id, exchange.limits.output)

    def await_reply(self, exchange: Exchange) -> Steps[Result | FaultReply]:
        """Raises FaultError if there will be none, or UndeliveredError if the call can go to another worker."""
        while True:
            wait = self._next_wait(exchange)
            yield wait
            if wait is self._reply_wait or self._should_read(exchange):
                stopping = len(self.abandoned)
                self._transfer()
                if stopping and len(self.abandoned) < stopping:
                    self.on_change(self)
            elif wait is not exchange.ticket:
                self._transfer(reads=0)
            if exchange.undelivered or exchange.asks:
                self._deliver(exchange)
            if exchange.answer:
                if self.needs_gap and len(self.tickets) == 1 and not self.policy.fresh:
                    yield Wait(_GAP)
                return exchange.answer
            if self.state is _STOPPING or self.channel.at_end or self.link.ended:
                raise (yield from self._loss_of(exchange))
            if monotonic() < exchange.deadline or self.interrupt(Fault(Cause.TIMEOUT)):
                continue
            if not self._shared:
                self.kill(Fault(Cause.TIMEOUT), with_stack=True)
                raise (yield from self._loss_of(exchange))
            if not (self.policy.server and self._is_being_cancelled(exchange)):
                raise FaultError(Fault(Cause.TIMEOUT))  # releasing the call cancels it

    def _is_being_cancelled(self, exchange: Exchange) -> bool:
        """The caller stays to see whether the server stops the call or must be ended, so that its error can say."""
        with self._lock:
            if exchange.id not in self.unanswered or (exchange.stop_by and not self.usable):
                return False
            self._abandon(exchange)
            return True

    def _should_read(self, exchange: Exchange) -> bool:
        """A reader that is polling the pipe would sleep on if another call took its reply out."""
        with self._lock:
            if self._is_reader(exchange) or self.state is _STOPPING or self.link.ended:
                return True
        # A reader whose event loop is blocked mustn't hold up the other calls.
        return monotonic() - max(self._last_read, exchange.sent_at) > 1.5 * _SLICE

    def _is_reader(self, exchange: Exchange) -> bool:
        return not self._shared or next(iter(self.tickets)) is exchange.ticket

    def _next_wait(self, exchange: Exchange) -> Wait | Event:
        channel = self.channel
        left = (exchange.stop_by + _SLICE if exchange.stop_by else exchange.deadline) - monotonic()
        seconds = _SLICE if left > _SLICE else max(left, 0)
        if not self._shared and channel.written == channel.queued:
            self._reply_wait.seconds = seconds
            return self._reply_wait
        with self._lock:
            exchange.ticket.is_set = False
            start, end = exchange.span
            end = max(end, *exchange.answer_ends) if exchange.answer_ends else end
            is_reader = self._is_reader(exchange)
            if exchange.answer or exchange.undelivered or exchange.asks or self.state is _STOPPING:
                return Wait(0)
            if start <= channel.written < end:
                if self._shared:  # an event loop has one writer for each descriptor, and the next call may replace it
                    seconds = min(seconds, _PIPE_RETRY)
                return Wait(seconds, channel.replies if is_reader else None, channel.requests)
            if channel.written < end:  # behind another request
                return Wait(min(seconds, _PIPE_RETRY), channel.replies if is_reader else None)
            if is_reader:
                self._reply_wait.seconds = seconds
                return self._reply_wait
            exchange.ticket.seconds = seconds
            return exchange.ticket

    def _transfer(self, reads: int = READS_AT_ONCE) -> None:
        """Write what the pipe has room for, and read what has come."""
        with self._lock:
            try:
                if self.channel.written < self.channel.queued:
                    self.channel.flush()
                if not reads:
                    return
                for reply in self.channel.receive(reads):
                    self._route(reply)
            except ProtocolError as error:
                self.channel.at_end = True
                self.kill(Fault(Cause.PROTOCOL, str(error)))
            except BaseException:  # After a KeyboardInterrupt, for example, what was being read is lost.
                self.channel.at_end = True
                self.kill(Fault(Cause.CRASHED, "was ended when another caller was interrupted", interrupted=True))
                raise
            if self._shared:
                self._last_read = monotonic()

    def _route(self, reply: Message) -> None:
        if isinstance(reply, Ask) and reply.call_id == NO_CALL:
            self.listener.noticed(reply.body)
            return
        exchange = self.unanswered[reply.call_id]
        if isinstance(reply, Ask):
            exchange.note_ask(reply, self.channel.written, self.policy.limits.input)
        elif isinstance(reply, Progress):
            exchange.note_progress(reply, self.policy.secrets)
        elif isinstance(reply, Manifest):
            for each in self._sent():  # Otherwise one could return before this is known, or with an older one.
                each.manifest = reply.body
        else:
            self._finish(exchange, reply)

    def _finish(self, exchange: Exchange, reply: Result | FaultReply) -> None:
        if exchange.span[1] > self.channel.written:
            raise ProtocolError("it replied before it had the whole request")
        # The reply to an abandoned call only confirms the cancelling. A caller that is still here has timed out.
        if not exchange.stop_by:
            exchange.answer = reply
        self.time_served += min(monotonic() - exchange.sent_at + _TIDYING, exchange.limits.cpu)
        del self.unanswered[exchange.id]
        if self._shared or self.abandoned:
            exchange.ticket.set()
            if self.abandoned.pop(exchange.id, None) and not self.tickets and not self.abandoned:
                self.change(_EMPTIED)

    def _deliver(self, exchange: Exchange) -> None:
        """The caller's own code runs here, so no lock may be held."""
        with self._lock:
            reports, asks = exchange.take_undelivered()
        on_progress = exchange.ticket.call.on_progress
        for report in reports:
            if on_progress:
                on_progress(report.message, report.done, report.total)
        for ask in asks:
            if exchange.on_ask:
                exchange.on_ask(ask)

    # What its program asks.

    def answer(self, exchange: Exchange, number: int, body: bytes) -> None:
        with self._lock:
            exchange.open_asks -= 1
            if exchange.id in self.unanswered:
                exchange.answer_ends += (self.channel.send(Answer(number, body))[1],)

    def stop_clocks(self) -> list[Exchange]:
        with self._lock:
            running = [each for each in self.unanswered.values() if not (each.stop_by or each.interrupted_for)]
            for exchange in running:
                exchange.stop_clock()
            return running

    def start_clocks(self, stopped: list[Exchange]) -> None:
        with self._lock:
            for exchange in stopped:
                exchange.start_clock()

    def read_notices(self) -> None:
        """The monitor calls this, since only callers read a worker's replies otherwise."""
        with self._lock:
            if self.state is _IDLE:
                self._transfer(reads=1)

    # Calls that must stop.

    def interrupt(self, reason: Fault) -> bool:
        """Give its call a moment to stop by itself. Returns False if that isn't possible, or the moment has passed."""
        with self._lock:
            if not (self.policy.interruptible and self._has_loaded and self.unanswered) or self._shared:
                return False
            [exchange] = self.unanswered.values()
            if not exchange.interrupted_for:
                exchange.interrupt(reason, _PATIENT_STOP_TIMEOUT)
                self.link.interrupt()
            return exchange.time_left > 0

    def _interrupt_again(self) -> None:
        """Python misses a signal that comes just before a call starts, or just before it goes to sleep."""
        with self._lock:
            for exchange in self.unanswered.values():
                if exchange.interrupted_for and exchange.time_left < _REMINDER and not exchange.is_reminded:
                    exchange.is_reminded = True
                    self.link.interrupt()

    def _abandon(self, exchange: Exchange) -> None:
        if self.state is _STOPPING:  # It is ending already, and not for this reason.
            return
        # Without a span, its request may be only partly queued.
        if not exchange.span[1] or not (self._shared or self.interrupt(_CANCELLED_ALONE)):
            self.kill(_CANCELLED_ALONE)
        elif not exchange.stop_by:
            left = exchange.time_left
            self.since = monotonic()  # Its idle time may begin here.
            if self.policy.server or exchange.interrupted_for:
                exchange.stop_by = self.since + max(left, _PATIENT_STOP_TIMEOUT)
            else:
                exchange.stop_by = self.since + max(min(left, _STOP_TIMEOUT), _LATE_STOP_TIMEOUT)
            self.abandoned[exchange.id] = exchange
            if self._shared:
                self.channel.send(Cancel(exchange.id))

    def check_deadlines(self, allowance: float) -> None:
        """The monitor calls this, so that a deadline holds even if the caller's event loop is blocked."""
        if self.abandoned:
            self.check_abandoned()
        if self.policy.interruptible:
            self._interrupt_again()
        late = monotonic() - allowance
        with self._lock:
            if not any(exchange.deadline < late and not exchange.stop_by for exchange in self.unanswered.values()):
                return
            self._transfer()  # its reply may be waiting to be read
            for exchange in list(self.unanswered.values()):
                if exchange.deadline < late and self._shared:
                    self._abandon(exchange)
                elif exchange.deadline < late and not self.interrupt(Fault(Cause.TIMEOUT)):
                    self.kill(Fault(Cause.TIMEOUT), with_stack=True)

    def check_abandoned(self) -> None:
        """Retire a worker whose abandoned call won't stop. The monitor calls this."""
        with self._lock:
            # A caller that is there does the reading, unless its event loop is blocked.
            if not self.tickets or self._has_overdue_call():
                self._transfer()
            if self._has_overdue_call():
                self.change(WorkerChange.RETIRED)
                if all(exchange and exchange.stop_by for exchange in self.tickets.values()):
                    self.kill(Fault(Cause.TIMEOUT), with_stack=True)
        self.on_change(self)

    def _has_overdue_call(self) -> bool:
        return any(monotonic() > exchange.stop_by for exchange in self.abandoned.values())

    # The methods below end the worker.

    def kill(self, reason: Fault, with_stack: bool = False) -> None:
        """The first reason stands. A server has time to save, unless it broke a limit or the protocol."""
        with self._lock:
            self.kill_reason = self.kill_reason or reason
            if self._may_save and (reason.cause in (Cause.CANCELLED, Cause.TIMEOUT) or reason is _CANCELLED_ALONE):
                self.link.ask_to_end(with_stack)
                self._dismiss_callers()
            else:
                self.stop(wait=with_stack, with_stack=with_stack)

    @property
    def _may_save(self) -> bool:
        return self.policy.server and self._has_loaded

    def stop(self, wait: bool = False, with_stack: bool = False) -> None:
        """Stop a worker that is ending by itself, or whose reason for being killed is already recorded."""
        with self._lock:
            if self.is_open:
                self.link.stop(wait, with_stack)
            self._dismiss_callers()

    def _dismiss_callers(self) -> None:
        self.change(WorkerChange.KILLED)
        for ticket in list(self.tickets):
            ticket.set()

    def await_exit(self) -> Steps[None]:
        """Wait briefly for the keeper to report how the worker ended, and that its descendants are dead."""
        if self.link.ends_by is None:
            self.stop(wait=True)
        give_up = monotonic() + _EXIT_TIMEOUT
        self.link.read()
        while not self.link.ended and monotonic() < give_up:
            yield Wait(0.005, readable=None if self._shared else self.link.socket)
            self.link.read()

    def _loss_of(self, exchange: Exchange) -> Steps[Exception]:
        yield from self.await_exit()
        if exchange.stop_by:  # it had timed out already
            return FaultError(Fault(Cause.TIMEOUT))
        reason = self.kill_reason
        is_late = reason and reason.cause is Cause.TIMEOUT and monotonic() >= exchange.deadline
        if reason and (is_late or reason.cause is Cause.CANCELLED):
            return FaultError(reason)
        fault = reason or self.link.cause_of_death()
        if exchange.id != LOAD_CALL and self.link.ended:
            start, end = exchange.span
            with self._lock:
                taken = self.channel.taken()
            # A worker that is being killed may still read once, but no handler runs on a part of a request.
            if taken <= start or (fault.signal == "SIGKILL" and taken < end):
                return UndeliveredError()
        if len(self.unanswered) > 1 or (self._shared and fault.cause is Cause.TIMEOUT):
            fault = replace(fault, interrupted=True)
        return FaultError(fault)

    # What it says outside its replies.

    def pass_on_output(self) -> None:
        if self._is_starting and not self._load:  # Its caller has yet to look, and may need this for an error.
            return
        with self._lock:  # Otherwise a caller could find the text neither in the link nor in its exchange.
            text = self.link.take_printed()
            for exchange in {*self._sent(), *self.unanswered.values()} if text else ():
                exchange.output = (exchange.output + text)[-_LONGEST_OUTPUT:]
        if text:
            self.listener.printed(text)

    def take_unclaimed_denials(self) -> list[Denial]:
        """Take the denials that came before all current calls. A call takes its own, to explain its failure."""
        if self._is_starting:
            return []
        began = [exchange.sent_at for exchange in self._sent()]
        return list(self.link.take_denials(until=min(began, default=math.inf)))

    @property
    def _is_starting(self) -> bool:
        """Whether a caller is waiting for it to load. Unlike the state, this outlasts its death."""
        return bool(self.tickets) and not self._has_loaded

    def _sent(self) -> list[Exchange]:
        """The exchanges whose callers are still here, whether or not they have been answered."""
        return [exchange for exchange in (self._load, *list(self.tickets.values())) if exchange]

    def has_unread_requests(self) -> bool:
        with self._lock:
            return self.channel.taken() < self.channel.queued
