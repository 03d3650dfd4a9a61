"""Who gets which worker, on this machine or on a cluster: a queue for each sandbox, under one cap on workers.

A call gets an idle worker, or else a new one, or else a share of a busy one. Within a queue the sessions take turns,
and each one's calls are served in order of arrival. Of several queues the one with the fewest workers goes first, and
those with as many take turns. So no backlog holds up another sandbox, or another session. No step costs more for there
being more calls or more queues waiting.

KeyboardInterrupt can strike between any two steps here. So a ticket points to its worker before anything else changes,
and `release` puts things right from any point, however often it is called.
"""

import contextlib
import itertools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection
from time import monotonic
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.waiting import Event, Steps
from hermes_sandbox.policy import Policy
from hermes_sandbox.system import native

MAX_WAITING = 10_000  # for each sandbox, however many queues it has
EXTRA_WORKER_IDLE_TIMEOUT = 60.0  # how long a sandbox's workers beyond the first may be idle
JOBS_HOLD_PLACE = 1800.0  # After this long with no call, a worker with jobs can be ended to make room.

_SHORTAGE_LASTS = 1.0
_OVERLOAD_LASTS = 2.0
_PATIENCE = 0.25  # each time that a queue with no worker waits this long, one more shared worker is left to empty


class Ticket(Event):
    """One call's place in a queue, and then in a worker. Its caller waits on it if there is no descriptor."""

    has_extra_worker = False  # Its own caller has the sandbox's place, so it got a worker for this call alone.

    def __init__(self, call: Call) -> None:
        self.call = call
        self.session = call.session
        self.worker: Any = None
        self.number = 0  # Tickets are numbered in order of arrival.
        self.queued_at = 0.0  # It stays 0 if the call never has to wait.
        self.sent_at = 0.0


class Schedulable(Protocol):
    """A worker, as the scheduler sees it. Its methods are called with the scheduler's lock held."""

    since: float  # when it was last left with no call
    jobs_end: float  # when its last job ended. It is infinite while one runs, and such a worker isn't idle.

    @property
    def tickets(self) -> Collection[Ticket]: ...

    @property
    def usable(self) -> bool:
        """Whether it may ever take another call."""

    @property
    def room(self) -> int:
        """How many more it can take now."""

    def admit(self, ticket: Ticket) -> None: ...
    def release(self, ticket: Ticket) -> None: ...
    def discard(self) -> None: ...


class Backlog(NamedTuple):
    calls: int = 0
    seconds: float = 0.0  # how long the first call has waited
    is_capped: bool = False  # the sandbox could have more workers, but for `max_workers`


W = TypeVar("W", bound=Schedulable)


class Queue(Generic[W]):
    """One pool's workers, and the calls that wait for them. Dicts serve as ordered sets."""

    def __init__(self, sandbox: str, policy: Policy, new_worker: Callable[[], W | None]) -> None:
        """`new_worker` gives None if there can be no more just now."""
        self.sandbox = sandbox
        self.size = policy.workers
        self.is_ordered = policy.ordered
        self.in_order = policy.concurrency == 1 or policy.ordered  # Its callers may rely on the order of arrival.
        self.idle_timeout = policy.idle_timeout
        self.is_uncapped = policy.uncapped
        self.new_worker = new_worker
        self.workers: dict[W, None] = {}
        self.idle: dict[W, None] = {}  # The latest is last, as it is the warmest.
        self.lines: OrderedDict[str | None, OrderedDict[Ticket, None]] = OrderedDict()  # the waiting calls, by session
        self.last_turn = 0  # Turns are numbered as calls are.
        self.last_served = 0.0
        self.draining = False  # It keeps no idle worker.
        self.is_closed = False
        self.refusal: Fault | None = None  # why no call can be served
        self.overloaded_until = 0.0

    @property
    def has_waiting(self) -> bool:
        return any(self.lines.values())

    @property
    def has_inner(self) -> bool:
        """Whether a call that another call has made is waiting here."""
        return any(ticket.call.within for line in self.lines.values() for ticket in line)

    def join(self, ticket: Ticket, first: bool) -> None:
        line = self.lines.setdefault(ticket.session, OrderedDict())
        line[ticket] = None
        line.move_to_end(ticket, last=not first)

    def leave(self, ticket: Ticket) -> None:
        line = self.lines.get(ticket.session)
        if line is not None:
            line.pop(ticket, None)
            if not line:
                del self.lines[ticket.session]

    def wake_all(self) -> None:
        waiting = [ticket for line in self.lines.values() for ticket in line]
        for ticket in sorted(waiting, key=lambda ticket: ticket.number):
            ticket.set()

    def may_share(self, worker: W, ticket: Ticket) -> bool:
        return not self.is_ordered or all(each.call.read_only for each in (ticket, *worker.tickets))

    def rank(self) -> tuple[int, int]:
        """Among the queues in which calls wait, the lowest is served first."""
        return len(self.workers), max(self.last_turn, self.next_ticket().number)

    def next_ticket(self) -> Ticket:
        """When callers give up before their turn is over, the newest are the only ones that can still be in time."""
        line = next(filter(None, self.lines.values()))
        if self.overloaded_until and monotonic() < self.overloaded_until:
            return next(reversed(line))
        return next(iter(line))


class Scheduler(Generic[W]):
    def __init__(self, max_workers: int) -> None:
        self.closed = False
        self._max_workers = max_workers
        self._lock = native.Lock()
        self._queues: dict[W, Queue[W]] = {}  # the queue of every live worker
        self._uncapped: set[W] = set()  # the workers that `max_workers` doesn't count
        # The queues in which calls wait. There can be any number that have no worker, so those are never sorted.
        self._served: set[Queue[W]] = set()
        self._unserved: OrderedDict[Queue[W], None] = OrderedDict()
        self._waiting: defaultdict[str, OrderedDict[Ticket, Queue[W]]] = defaultdict(OrderedDict)  # by sandbox
        self._inner: dict[Ticket, Queue[W]] = {}  # the waiting calls that other calls have made
        self._numbers = itertools.count()
        self._shortage = (max_workers, 0.0)  # how many workers the machine was found to have room for, and until when

    def backlog(self, sandbox: str) -> Backlog:
        """It takes no lock, so that a signal handler can ask."""
        waiting = self._waiting[sandbox]
        with contextlib.suppress(RuntimeError, StopIteration):  # Another thread may change it meanwhile.
            oldest, queue = next(iter(waiting.items()))
            return Backlog(len(waiting), monotonic() - oldest.queued_at, len(queue.workers) < queue.size)
        return Backlog(len(waiting))

    def set_max_workers(self, max_workers: int) -> None:
        """Workers beyond a lower cap end as soon as they have no calls."""
        with self._lock:
            self._max_workers = max_workers
            for worker, queue in sorted(self._queues.items(), key=lambda pair: _worth(*pair)):
                self._file(worker, queue)
            self._serve()

    def take_idle(self, queue: Queue[W], ticket: Ticket) -> W | None:
        """The quick way. A sandbox with an idle worker has no queue to jump. After any outcome, call `release`."""
        with self._lock:
            if not queue.idle:
                return None
            worker = ticket.worker = next(reversed(queue.idle))
            del queue.idle[worker]
            worker.admit(ticket)
            return worker

    def wait(self, queue: Queue[W], ticket: Ticket, deadline: float) -> Steps[W]:
        """The worker may be new, and then the caller starts it. After any outcome, call `release`."""
        with self._lock:
            if queue.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            again = bool(ticket.queued_at)  # it has waited its turn already
            if not again:
                if self._has_no_place(queue, ticket.session):
                    raise FaultError(Fault(Cause.BUSY, f"{MAX_WAITING} calls are already waiting"))
                ticket.number, ticket.queued_at = next(self._numbers), monotonic()
            ticket.is_set = False
            self._join(queue, ticket, first=again)
            self._serve()
        while True:
            ticket.is_set = False
            ticket.call.check_current()
            worker: W | None = ticket.worker
            if worker is not None and ticket in worker.tickets:
                return worker
            if self.closed or queue.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            if queue.refusal:
                raise FaultError(queue.refusal)
            ticket.seconds = deadline - monotonic()
            if ticket.seconds <= 0:
                raise FaultError(Fault(Cause.BUSY))
            yield ticket

    def leave(self, queue: Queue[W], ticket: Ticket) -> None:
        """Give up only its place in the queue, so that `call.worker` changes no more."""
        with self._lock:
            self._leave(queue, ticket)

    def release(self, queue: Queue[W], ticket: Ticket) -> None:
        """Give up whatever the call has: its place in the queue, or its worker."""
        with self._lock:
            if ticket.queued_at:
                self._leave(queue, ticket)
            worker = ticket.worker
            if worker is not None:
                worker.release(ticket)
                self._file(worker, queue)
                ticket.worker = None
            if self._served or self._unserved:
                self._serve()

    def note_cancelled(self, queue: Queue[W], ticket: Ticket) -> None:
        """Note that a caller gave up. If that wasted a turn after a long wait, the queue is overloaded."""
        now = monotonic()
        wasted = ticket.queued_at and ticket.sent_at - ticket.queued_at > now - ticket.sent_at
        if queue.lines and not queue.in_order and (wasted or now < queue.overloaded_until):
            queue.overloaded_until = now + _OVERLOAD_LASTS

    def review(self, worker: W | None = None) -> bool:
        """Reschedule after a worker's room, or a queue's offer, has changed.

        Returns whether the worker was discarded.
        """
        with self._lock:
            queue = self._queues.get(worker) if worker else None
            if worker and queue:
                self._file(worker, queue)
            discarded = queue is not None and worker not in self._queues
            self._serve()
            return discarded

    def set_refusal(self, queue: Queue[W], refusal: Fault | None) -> None:
        """While a queue has a refusal, its calls fail with that and don't wait."""
        with self._lock:
            queue.refusal = refusal
            if refusal:
                queue.wake_all()
            self._serve()

    def replace(self, queue: Queue[W], ticket: Ticket) -> None:
        """Swap a worker that failed to start for a new one, without going back to the queue."""
        with self._lock:
            if queue.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            self._remove(ticket.worker, queue)
            ticket.worker = queue.new_worker()
            self._admit(queue, ticket)

    def note_shortage(self) -> bool:
        """The machine has no room for a new worker. If there are others, start no more for a while, and return True."""
        with self._lock:
            others = len(self._queues) - 1
            if others:
                self._shortage = (others, monotonic() + _SHORTAGE_LASTS)
            return bool(others)

    def retire_idle(self) -> None:
        """End the workers that have been idle for too long."""
        now = monotonic()
        with self._lock:
            for queue in {queue for queue in self._queues.values() if queue.idle}:
                for worker in list(queue.idle):
                    idle_for = now - max(worker.since, worker.jobs_end)
                    is_extra = len(queue.workers) > 1 and idle_for > EXTRA_WORKER_IDLE_TIMEOUT
                    if is_extra or (queue.idle_timeout is not None and idle_for > queue.idle_timeout):
                        self._remove(worker, queue)
            self._serve()

    def drain(self, queue: Queue[W]) -> None:
        """Keep no worker once its calls are over. Those that are waiting check that they still belong here."""
        with self._lock:
            queue.draining = True
            queue.wake_all()
            for worker in list(queue.idle):
                self._remove(worker, queue)
            self._serve()

    def close_queue(self, queue: Queue[W]) -> list[W]:
        """Cancel the queue's waiting calls, and any made later. Returns the workers that it had."""
        with self._lock:
            workers = list(queue.workers)
            queue.is_closed = queue.draining = True
            queue.wake_all()
            for ticket in [ticket for line in queue.lines.values() for ticket in line]:
                self._leave(queue, ticket)
        self.drain(queue)
        return workers

    def close(self) -> list[W]:
        """Returns the workers that still have calls."""
        with self._lock:
            self.closed = True
            for worker, queue in list(self._queues.items()):
                self._file(worker, queue)
            for queue in (*self._served, *self._unserved):
                queue.wake_all()
            return list(self._queues)

    def _has_no_place(self, queue: Queue[W], session: str | None) -> bool:
        """One session can't take every place: the others keep a few each."""
        waiting = len(self._waiting[queue.sandbox])
        if waiting < MAX_WAITING:
            return False
        return waiting >= 2 * MAX_WAITING or len(queue.lines.get(session, ())) >= MAX_WAITING // 100

    def _join(self, queue: Queue[W], ticket: Ticket, first: bool) -> None:
        if queue.workers:
            self._served.add(queue)
        else:
            self._unserved[queue] = None
            if first or queue.is_uncapped:
                self._unserved.move_to_end(queue, last=False)
        waiting = self._waiting[queue.sandbox]
        waiting[ticket] = queue
        waiting.move_to_end(ticket, last=not first)
        if ticket.call.within:
            self._inner[ticket] = queue
        queue.join(ticket, first)

    def _leave(self, queue: Queue[W], ticket: Ticket) -> None:
        queue.leave(ticket)
        self._waiting[queue.sandbox].pop(ticket, None)
        self._inner.pop(ticket, None)
        if not queue.lines:
            self._served.discard(queue)
            self._unserved.pop(queue, None)

    def _file(self, worker: W, queue: Queue[W]) -> None:
        """Put a worker where it now belongs."""
        if worker.tickets:
            return
        is_over_cap = len(self._queues) - len(self._uncapped) > self._max_workers
        if self.closed or is_over_cap or (queue.draining and not queue.has_waiting):
            self._remove(worker, queue)
        elif worker.room > 0 and worker in queue.workers:
            queue.idle[worker] = None
        elif not worker.usable:
            self._remove(worker, queue)
        else:
            queue.idle.pop(worker, None)

    def _remove(self, worker: W, queue: Queue[W]) -> None:
        queue.idle.pop(worker, None)
        worker.discard()
        queue.workers.pop(worker, None)
        self._queues.pop(worker, None)
        self._uncapped.discard(worker)

    def _serve(self) -> None:
        while not self.closed and (self._serve_one() or (self._inner and self._serve_inner())):
            pass

    def _serve_one(self) -> bool:
        """Give a worker to the first call that can have one. Returns whether there was any."""
        for queue in [queue for queue in self._served if not queue.workers]:
            self._unserved[queue] = None
            self._unserved.move_to_end(queue, last=not queue.is_uncapped)
            self._served.remove(queue)
        emptying: set[W] = set()
        for queue in self._unserved:
            if not queue.has_waiting:
                continue
            if self._give_worker(queue, emptying):
                return True
            if self._is_full():
                # A worker that takes several calls at once might never be idle, and so never make room.
                waited = monotonic() - max(queue.next_ticket().queued_at, queue.last_served)
                emptying.update(itertools.islice(self._queues, int(waited / _PATIENCE)))
                break
        in_turn = sorted((queue for queue in self._served if queue.has_waiting), key=Queue.rank)
        return any(self._give_worker(queue, emptying) for queue in in_turn)

    def _serve_inner(self) -> bool:
        """A call can't wait for a place that its own caller may hold, whether in its sandbox or under the cap."""
        for ticket, queue in self._inner.items():
            within = ticket.call.within
            if not queue.workers:
                ticket.worker = ticket.worker or queue.new_worker()
            elif not ticket.worker and self._waits_for(queue.sandbox, within):
                ticket.worker = next((worker for worker in queue.workers if worker.room > 0), None)
                if not ticket.worker and len(queue.workers) < queue.size + len(within):
                    ticket.worker, ticket.has_extra_worker = queue.new_worker(), True
            if ticket.worker:
                self._hand_over(queue, ticket)
                return True
        return False

    def _waits_for(self, sandbox: str, within: tuple[str, ...]) -> bool:
        """Whether the sandbox is one of those, or has a call that is waiting for one of them, however indirectly."""
        reached = [sandbox]
        for name in reached:  # grows as it is walked
            awaited = {queue.sandbox for ticket, queue in self._inner.items() if name in ticket.call.within}
            reached += awaited.difference(reached)
        return not set(within).isdisjoint(reached)

    def _give_worker(self, queue: Queue[W], emptying: set[W]) -> bool:
        ticket = queue.next_ticket()
        ticket.worker = ticket.worker or self._find_worker(queue, ticket, emptying)
        if not ticket.worker:
            return False
        self._hand_over(queue, ticket)
        return True

    def _hand_over(self, queue: Queue[W], ticket: Ticket) -> None:
        self._admit(queue, ticket)
        ticket.set()
        queue.last_turn, queue.last_served = next(self._numbers), monotonic()
        queue.lines.move_to_end(ticket.session)
        self._served.add(queue)
        self._unserved.pop(queue, None)
        self._leave(queue, ticket)

    def _admit(self, queue: Queue[W], ticket: Ticket) -> None:
        worker = ticket.worker
        if queue.is_uncapped:
            self._uncapped.add(worker)
        self._queues[worker] = queue
        queue.workers[worker] = None
        queue.idle.pop(worker, None)
        worker.admit(ticket)

    def _find_worker(self, queue: Queue[W], ticket: Ticket, emptying: set[W]) -> W | None:
        if queue.idle:
            return next(reversed(queue.idle))
        # A worker that is only finishing its calls has given up its place, within bounds.
        in_service = sum(worker.usable for worker in queue.workers)
        limit = queue.size if queue.in_order else 2 * queue.size
        if in_service < queue.size and len(queue.workers) < limit and self._make_room(queue):
            worker = queue.new_worker()
            if worker:
                return worker
        with_room = [worker for worker in queue.workers if worker.room > 0 and worker not in emptying]
        with_room = [worker for worker in with_room if queue.may_share(worker, ticket)]
        return min(with_room, key=lambda worker: len(worker.tickets), default=None)

    def _is_full(self) -> bool:
        room, until = self._shortage
        cap = min(room, self._max_workers) if monotonic() < until else self._max_workers
        return len(self._queues) - len(self._uncapped) >= cap

    def _make_room(self, queue: Queue[W]) -> bool:
        """At the cap, end the idle worker that will be missed least, if this queue has the better claim."""
        if not self._is_full() or (queue.is_uncapped and monotonic() >= self._shortage[1]):
            return True
        own, now = len(queue.workers), monotonic()
        spare = [
            (worker, other)
            for worker, other in self._queues.items()
            if worker in other.idle
            and not other.is_uncapped  # Ending it would free no place.
            and (worker.jobs_end < math.inf or now - worker.since > JOBS_HOLD_PLACE)
            and (not own or len(other.workers) > (own + 1 if other.lines else 1))
        ]
        if spare:
            self._remove(*min(spare, key=lambda pair: _worth(*pair)))
        return bool(spare)


def _worth(worker: W, queue: Queue[W]) -> tuple[bool, bool, float]:
    """Of the idle workers, the lowest is missed least."""
    return worker.jobs_end == math.inf, len(queue.workers) == 1, worker.since
