"""Who gets which worker, on this machine or on a cluster: a queue for each sandbox, under one cap on workers.

A call gets an idle worker, or else a new one, or else a share of a busy one. Within a queue the parties take turns, and
each one's calls are served in order of arrival. Of several queues the one with the fewest workers goes first, and
those with as many take turns. So no backlog holds up another sandbox, or another party.

KeyboardInterrupt can strike between any two steps here. So a call points to its worker before anything else changes,
and `release` puts things right from any point, however often it is called.
"""

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection
from time import monotonic
from typing import Generic, NamedTuple, Protocol, TypeVar

from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native

MAX_WAITING = 10_000  # for each sandbox
EXTRA_WORKERS_REST = 60.0  # how long a sandbox's workers beyond the first may be idle

_SHORTAGE_LASTS = 1.0
_OVERLOAD_LASTS = 2.0
_PATIENCE = 0.25  # each time that a queue with no worker waits this long, one more shared worker is left to empty


class Schedulable(Protocol):
    """A worker, as the scheduler sees it. Its methods are called with the scheduler's lock held."""

    since: float  # when it was last left with no call

    @property
    def calls(self) -> Collection[Call]: ...

    @property
    def usable(self) -> bool:
        """Whether it may ever take another call."""

    @property
    def room(self) -> int:
        """How many more it can take now."""

    def admit(self, call: Call) -> None: ...
    def release(self, call: Call) -> None: ...
    def discard(self) -> None: ...


class Backlog(NamedTuple):
    calls: int = 0
    seconds: float = 0.0  # for which the first has waited
    is_capped: bool = False  # the sandbox could have more workers, but for `max_workers`


_NO_BACKLOG = Backlog()

W = TypeVar("W", bound=Schedulable)


class Queue(Generic[W]):
    """One sandbox's workers, and the calls that wait for them. Dicts serve as ordered sets."""

    def __init__(
        self, size: int, new_worker: Callable[[], W | None], in_order: bool, idle_timeout: float | None
    ) -> None:
        """`new_worker` gives None if there can be no more just now."""
        self.size = size
        self.new_worker = new_worker
        self.in_order = in_order  # its callers may rely on the order of arrival
        self.idle_timeout = idle_timeout
        self.workers: dict[W, None] = {}
        self.idle: dict[W, None] = {}  # the latest last, as it is the warmest
        self.waiting: OrderedDict[Call, None] = OrderedDict()
        self.lines: OrderedDict[str | None, OrderedDict[Call, None]] = OrderedDict()  # the same calls, by party
        self.last_turn = 0  # numbered as calls are
        self.last_served = 0.0
        self.draining = False  # keep no idle worker
        self.is_closed = False
        self.refusal: Fault | None = None  # why no call can be served
        self.overloaded_until = 0.0

    def backlog(self) -> Backlog:
        if not self.waiting:
            return _NO_BACKLOG
        oldest = None
        with contextlib.suppress(RuntimeError):  # changed by another thread just now
            oldest = next(iter(self.waiting), None)
        seconds = monotonic() - oldest.queued_at if oldest else 0.0
        return Backlog(len(self.waiting), seconds, len(self.workers) < self.size)

    def is_full(self, party: str | None) -> bool:
        """One party can't take every place: the others keep a few each."""
        if len(self.waiting) < MAX_WAITING:
            return False
        return len(self.waiting) >= 2 * MAX_WAITING or len(self.lines.get(party, ())) >= MAX_WAITING // 100

    def join(self, call: Call, first: bool) -> None:
        line = self.lines.setdefault(call.party, OrderedDict())
        for calls in (line, self.waiting):
            calls[call] = None
            calls.move_to_end(call, last=not first)

    def leave(self, call: Call) -> None:
        self.waiting.pop(call, None)
        line = self.lines.get(call.party)
        if line is not None:
            line.pop(call, None)
            if not line:
                del self.lines[call.party]

    def rank(self) -> tuple[int, int]:
        """Among the queues in which calls wait, the lowest is served first."""
        return len(self.workers), max(self.last_turn, self.next_call().number)

    def next_call(self) -> Call:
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
        self._queues: dict[W, Queue[W]] = {}  # of every live worker
        self._backlog: set[Queue[W]] = set()  # the queues in which calls wait
        self._numbers = itertools.count()
        self._shortage = (max_workers, 0.0)  # how many workers the machine was found to have room for, and until when

    def take_idle(self, queue: Queue[W], call: Call) -> W | None:
        """The quick way. A sandbox with an idle worker has no queue to jump. After any outcome, call `release`."""
        with self._lock:
            if not queue.idle:
                return None
            worker = call.worker = next(reversed(queue.idle))
            del queue.idle[worker]
            worker.admit(call)
            return worker

    def wait(self, queue: Queue[W], call: Call, deadline: float) -> Steps[W]:
        """The worker may be new, and then the caller starts it. After any outcome, call `release`."""
        with self._lock:
            if queue.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            again = bool(call.queued_at)  # it has waited its turn already
            if not again:
                if queue.is_full(call.party):
                    raise FaultError(Fault(Cause.BUSY, f"{MAX_WAITING} calls are already waiting"))
                call.number, call.queued_at = next(self._numbers), monotonic()
            call.is_set = False
            self._backlog.add(queue)
            queue.join(call, first=again)
            self._serve()
        while True:
            call.is_set = False
            worker: W | None = call.worker
            if worker is not None and call in worker.calls:
                return worker
            if self.closed or queue.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            if queue.refusal:
                raise FaultError(queue.refusal)
            call.seconds = deadline - monotonic()
            if call.seconds <= 0:
                raise FaultError(Fault(Cause.BUSY))
            yield call

    def leave(self, queue: Queue[W], call: Call) -> None:
        """Give up only its place in the queue, so that `call.worker` changes no more."""
        with self._lock:
            queue.leave(call)

    def release(self, queue: Queue[W], call: Call) -> None:
        """Give up whatever the call has: its place in the queue, or its worker."""
        with self._lock:
            if queue.lines:
                queue.leave(call)
            worker = call.worker
            if worker is not None:
                worker.release(call)
                self._file(worker, queue)
                call.worker = None
            if self._backlog:
                self._serve()

    def note_cancelled(self, queue: Queue[W], call: Call) -> None:
        """Its caller has given up. If that wasted a turn that it had long waited for, the queue is overloaded."""
        now = monotonic()
        wasted = call.queued_at and call.sent_at - call.queued_at > now - call.sent_at
        if queue.waiting and not queue.in_order and (wasted or now < queue.overloaded_until):
            queue.overloaded_until = now + _OVERLOAD_LASTS

    def review(self, worker: W | None = None) -> bool:
        """After a change in a worker's room, or in what a queue can offer. True if that worker was discarded."""
        with self._lock:
            queue = self._queues.get(worker) if worker else None
            if worker and queue:
                self._file(worker, queue)
            discarded = queue is not None and worker not in self._queues
            for refused in [queue for queue in self._backlog if queue.refusal]:
                _wake_all(refused)
            self._serve()
            return discarded

    def replace(self, queue: Queue[W], call: Call) -> None:
        """Swap a worker that failed to start for a new one, without going back to the queue."""
        with self._lock:
            if queue.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            self._remove(call.worker, queue)
            call.worker = queue.new_worker()
            self._admit(queue, call)

    def note_shortage(self) -> bool:
        """The machine has no room for a new worker. If there are others, start no more for a while, and return True."""
        with self._lock:
            others = len(self._queues) - 1
            if others:
                self._shortage = (others, monotonic() + _SHORTAGE_LASTS)
            return bool(others)

    def retire_idle(self) -> None:
        """End the workers that have rested for too long."""
        now = monotonic()
        with self._lock:
            for queue in {queue for queue in self._queues.values() if queue.idle}:
                for worker in list(queue.idle):
                    rest = now - worker.since
                    is_extra = len(queue.workers) > 1 and rest > EXTRA_WORKERS_REST
                    if is_extra or (queue.idle_timeout is not None and rest > queue.idle_timeout):
                        self._remove(worker, queue)

    def drain(self, queue: Queue[W]) -> None:
        """Let its running and waiting calls finish, and keep no worker after them."""
        with self._lock:
            queue.draining = True
            for worker in list(queue.idle):
                self._remove(worker, queue)
            self._serve()

    def close_queue(self, queue: Queue[W]) -> list[W]:
        """Its waiting calls, and any made later, fail as cancelled. Returns the workers that it had."""
        with self._lock:
            workers = list(queue.workers)
            queue.is_closed = queue.draining = True
            _wake_all(queue)
            queue.waiting.clear()
            queue.lines.clear()
        self.drain(queue)
        return workers

    def close(self) -> list[W]:
        """Returns the workers that still have calls."""
        with self._lock:
            self.closed = True
            for worker, queue in list(self._queues.items()):
                self._file(worker, queue)
            for queue in self._backlog:
                _wake_all(queue)
            return list(self._queues)

    def _file(self, worker: W, queue: Queue[W]) -> None:
        """Put a worker where it now belongs."""
        if worker.calls:
            return
        if self.closed or (queue.draining and not queue.waiting):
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

    def _serve(self) -> None:
        """Serve the call that is first in line, until none can be served."""
        while not self.closed:
            self._backlog = {queue for queue in self._backlog if queue.waiting}
            emptying: set[W] = set()
            is_starved = False  # a queue has no worker, and there is no room for one
            for queue in sorted(self._backlog, key=Queue.rank):
                if is_starved and not queue.workers:
                    continue
                call = queue.next_call()
                call.worker = call.worker or self._find_worker(queue, emptying)
                if call.worker:
                    self._admit(queue, call)
                    call.set()
                    queue.last_turn, queue.last_served = next(self._numbers), monotonic()
                    queue.lines.move_to_end(call.party)
                    queue.leave(call)
                    break
                if not queue.workers and self._is_full():
                    # A worker that takes several calls at once might never be idle, and so never make room.
                    is_starved = True
                    waited = monotonic() - max(call.queued_at, queue.last_served)
                    emptying.update(itertools.islice(self._queues, int(waited / _PATIENCE)))
            else:
                return

    def _admit(self, queue: Queue[W], call: Call) -> None:
        worker = call.worker
        self._queues[worker] = queue
        queue.workers[worker] = None
        queue.idle.pop(worker, None)
        worker.admit(call)

    def _find_worker(self, queue: Queue[W], emptying: set[W]) -> W | None:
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
        return min(with_room, key=lambda worker: len(worker.calls), default=None)

    def _is_full(self) -> bool:
        room, until = self._shortage
        return len(self._queues) >= (room if monotonic() < until else self._max_workers)

    def _make_room(self, queue: Queue[W]) -> bool:
        """At the cap, end the idle worker that will be missed least, if this queue has the better claim."""
        if not self._is_full():
            return True
        own = len(queue.workers)
        spare = [
            (worker, other)
            for worker, other in self._queues.items()
            if worker in other.idle and (not own or len(other.workers) > (own + 1 if other.waiting else 1))
        ]
        if spare:
            self._remove(*min(spare, key=lambda pair: (len(pair[1].workers) == 1, pair[0].since)))
        return bool(spare)


def _wake_all(queue: Queue[W]) -> None:
    for call in queue.waiting:
        call.set()
