"""Who gets which worker: one queue for threads and tasks, in order of arrival, under a cap on live workers.

KeyboardInterrupt can strike between any two steps here. So each lease is marked with its holder, and the steps come in
an order from which `reclaim` can always put things right.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic

from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.waiting import Event, Steps
from hermes_sandbox.parent.worker import State, Worker
from hermes_sandbox.system import native

MAX_WAITING = 10_000  # for each sandbox
_SHORTAGE_LASTS = 1.0


class Ticket(Event):
    def __init__(self, number: int, holder: object, seconds: float) -> None:
        super().__init__(seconds)
        self.number = number
        self.holder = holder
        self.worker: Worker | None = None


class Line:
    """One sandbox's workers, and the calls that wait for them."""

    def __init__(self, size: int, new_worker: Callable[[], Worker]) -> None:
        self.size = size
        self.new_worker = new_worker
        self.workers: set[Worker] = set()
        self.idle: list[Worker] = []  # the latest last, as it is the warmest
        self.waiting: OrderedDict[object, Ticket] = OrderedDict()  # by holder
        self.draining = False  # keep no idle worker

    @property
    def first(self) -> Ticket:
        return next(iter(self.waiting.values()))


class Scheduler:
    def __init__(self, max_workers: int, queue_timeout: float) -> None:
        self._max_workers = max_workers
        self.queue_timeout = queue_timeout
        self._lock = native.Lock()
        self._lines: dict[Worker, Line] = {}  # of every live worker
        self._queued: set[Line] = set()
        self._numbers = itertools.count()
        self.closed = False
        self._room = (max_workers, 0.0)  # how many workers the machine was found to have room for, and until when

    def take_idle(self, line: Line, holder: object) -> Worker | None:
        """The quick way. A sandbox with an idle worker has no queue to jump."""
        with self._lock:
            if not line.idle:
                return None
            line.idle[-1].holder = holder
            return line.idle.pop()

    def wait(self, line: Line, holder: object, deadline: float, again: bool = False) -> Steps[Worker]:
        """An idle worker, or a new one that the caller must start. After any exception, call `reclaim`."""
        ticket = Ticket(-1 if again else next(self._numbers), holder, self.queue_timeout)
        with self._lock:
            if len(line.waiting) >= MAX_WAITING:
                raise Fault(Cause.BUSY, f"{MAX_WAITING} calls are already waiting")
            self._queued.add(line)
            line.waiting[holder] = ticket
            line.waiting.move_to_end(holder, last=not again)
            self._serve_queue()
        while ticket.worker is None:
            if self.closed:
                raise Fault(Cause.CANCELLED)
            ticket.seconds = deadline - monotonic()
            if ticket.seconds <= 0:
                raise Fault(Cause.BUSY)
            yield ticket
        return ticket.worker

    def give_back(self, worker: Worker, reusable: bool) -> None:
        with self._lock:
            if line := self._lines.get(worker):
                self._release(worker, line, reusable)
            if self._queued:
                self._serve_queue()

    def reclaim(self, line: Line, holder: object) -> None:
        """Undo whatever a call that ended abruptly still has: its place in the queue, or its worker."""
        with self._lock:
            line.waiting.pop(holder, None)
            for worker, own_line in list(self._lines.items()):
                idle = worker.holder is None and worker in own_line.idle
                if worker.holder is holder or (worker.holder is None and not idle):
                    self._release(worker, own_line, reusable=worker.state is State.IDLE)
            self._serve_queue()

    def replace(self, worker: Worker) -> Worker:
        """Swap a leased worker for a new one, without going back to the queue."""
        with self._lock:
            line, holder = self._lines[worker], worker.holder
            self._remove(worker)
            successor = self._add_worker(line)
            successor.holder = holder
            return successor

    def retire(self, worker: Worker) -> bool:
        """End a worker if it is idle."""
        with self._lock:
            line = self._lines.get(worker)
            if line is None or worker not in line.idle:
                return False
            self._remove(worker)
            self._serve_queue()
            return True

    def make_do(self, worker: Worker) -> bool:
        """The machine has no room for this worker. If there are others, give it up and start no more for a while."""
        with self._lock:
            others = sum(other is not worker and other.control is not None for other in self._lines)
            if others:
                self._room = (others, monotonic() + _SHORTAGE_LASTS)
                self._remove(worker)
            return bool(others)

    def drain(self, line: Line) -> None:
        with self._lock:
            line.draining = True
            for worker in list(line.idle):
                self._remove(worker)
            self._serve_queue()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for worker, line in list(self._lines.items()):
                worker.condemn(Fault(Cause.CANCELLED))
                if worker in line.idle:
                    self._remove(worker)
            self._serve_queue()

    def _release(self, worker: Worker, line: Line, reusable: bool) -> None:
        if reusable and not (worker.verdict or self.closed or (line.draining and not line.waiting)):
            worker.state, worker.since, worker.holder = State.IDLE, monotonic(), None
            if worker not in line.idle:
                line.idle.append(worker)
        else:
            self._remove(worker)

    def _remove(self, worker: Worker) -> None:
        line = self._lines[worker]
        worker.state, worker.holder = State.DEAD, None
        if worker in line.idle:
            line.idle.remove(worker)
        worker.discard()
        line.workers.discard(worker)
        del self._lines[worker]

    def _retire_oldest(self) -> bool:
        idle = [line.idle[0] for line in self._lines.values() if line.idle]
        if idle:
            self._remove(min(idle, key=lambda worker: worker.since))
        return bool(idle)

    def _serve_queue(self) -> None:
        """Serve the longest-waiting call that can be served, until none can."""
        while True:
            self._queued = {line for line in self._queued if line.waiting}
            for line in sorted(self._queued, key=lambda line: line.first.number):
                ticket = line.first
                if not (ticket.worker or self.closed) and (worker := self._find_worker(line)):
                    worker.holder, ticket.worker = ticket.holder, worker
                if ticket.worker or self.closed:
                    ticket.ring()
                    del line.waiting[ticket.holder]
                    break
            else:
                return

    def _find_worker(self, line: Line) -> Worker | None:
        if line.idle:
            return line.idle.pop()
        if len(line.workers) >= line.size:
            return None
        room, until = self._room
        if len(self._lines) >= (room if monotonic() < until else self._max_workers) and not self._retire_oldest():
            return None
        return self._add_worker(line)

    def _add_worker(self, line: Line) -> Worker:
        worker = line.new_worker()
        self._lines[worker] = line
        line.workers.add(worker)
        return worker
