"""Who gets which of a sandbox's workers: one queue on the driver, in order of arrival.

A seat whose calls are quick is sent the next ones while it is busy, so that its worker never waits for the network.
"""

import dataclasses
import hashlib
import itertools
from collections import Counter, deque
from time import monotonic

from hermes_runner.cluster.driver.node import Node, State
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.messages import Reply
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.scheduler import MAX_WAITING
from hermes_sandbox.parent.waiting import Event, Steps
from hermes_sandbox.policy import Policy

DEEPEST = 4  # calls in flight for one worker
SLOW = 0.1  # a call this long gains too little from hiding the round trip to be worth queueing behind
_INSTANT = 0.002

_seat_ids = itertools.count()


@dataclasses.dataclass(eq=False)
class Seat:
    node: Node
    id: int = dataclasses.field(default_factory=lambda: next(_seat_ids))
    sent: int = 0
    in_flight: int = 0
    room: int = 1
    restarts: int = 0
    opened: bool = False


class Ticket(Event):
    seat: Seat | None = None
    number = 0


class Seats:
    def __init__(self, nodes: Nodes, sandbox: str, policy: Policy) -> None:
        self.waiting: deque[Ticket] = deque()
        self._nodes = nodes
        self._sandbox = sandbox
        self._size = policy.workers
        self._affinity = min(policy.write, default=sandbox)  # as `terminal` must see what `file` wrote
        # Dicts serve as ordered sets.
        self._all: dict[Seat, None] = {}
        self._idle: dict[Seat, None] = {}  # the latest last, as it is the warmest
        self._with_room: dict[Seat, None] = {}  # busy
        self._on_node: Counter[Node] = Counter()
        self._past_restarts = 0
        self._draining = False
        with nodes.lock:
            nodes.tenants.add(self)

    @property
    def restarts(self) -> int:
        with self._nodes.lock:
            return self._past_restarts + sum(seat.restarts for seat in self._all)

    def take(self, deadline: float, again: bool) -> Steps[tuple[Seat, int]]:
        """A seat and a number in its order. A call that comes `again` has already waited its turn here."""
        nodes, ticket = self._nodes, Ticket(0)
        try:
            with nodes.lock:
                if len(self.waiting) >= MAX_WAITING and not again:
                    raise Fault(Cause.BUSY, f"{MAX_WAITING} calls are already waiting")
                self.waiting.insert(0 if again else len(self.waiting), ticket)
                self._serve()
            while ticket.seat is None:
                if nodes.closed:
                    raise Fault(Cause.CANCELLED)
                if ticket.rung and ticket.seat is None:
                    raise Fault(Cause.NO_START, "the cluster has no node left that can run tools")
                ticket.seconds = deadline - monotonic()
                if ticket.seconds <= 0:
                    raise Fault(Cause.BUSY)
                yield ticket
        except BaseException:
            with nodes.lock:
                if ticket in self.waiting:
                    self.waiting.remove(ticket)
            if ticket.seat:
                ticket.seat.node.cancel(ticket.seat.id, ticket.number)  # or the calls after it would wait for it
                self.give_back(ticket.seat, Reply())
            raise
        return ticket.seat, ticket.number

    def give_back(self, seat: Seat, reply: Reply) -> None:
        with self._nodes.lock:
            seat.in_flight -= 1
            seat.room = (
                1 if reply.result is None or reply.seconds > SLOW else 2 if reply.seconds > _INSTANT else DEEPEST
            )
            seat.opened |= isinstance(reply.result, bytes)
            seat.restarts = max(seat.restarts, reply.restarts)
            self._file(seat)
            self._serve()

    def drain(self) -> None:
        with self._nodes.lock:
            self._draining = True
            self._serve()

    def nodes_changed(self) -> None:
        for node in [node for node in self._on_node if node.state is not State.READY]:
            for seat in [seat for seat in self._all if seat.node is node]:
                if not seat.in_flight:
                    self._nodes.lost_idle_worker(self._sandbox, node)
                self._past_restarts += 1
                self._remove(seat)
            del self._on_node[node]
        self._serve()

    def _serve(self) -> None:
        nodes = self._nodes
        while self.waiting:
            if nodes.closed or not (nodes.ready or nodes.expected):
                self.waiting.popleft().ring()
            elif seat := self._find():
                ticket = self.waiting.popleft()
                ticket.number, ticket.seat = seat.sent, seat
                seat.sent += 1
                seat.in_flight += 1
                self._file(seat)
                ticket.ring()
            else:
                return
        for seat in list(self._idle) if self._draining else ():
            seat.node.vacated.append(seat.id)
            self._remove(seat)

    def _find(self) -> Seat | None:
        if self._idle:
            return next(reversed(self._idle))
        if len(self._all) < min(self._size, self._nodes.max_workers * len(self._nodes.ready)):
            seat = Seat(self._place())
            self._all[seat] = None
            self._on_node[seat.node] += 1
            return seat
        return next(iter(self._with_room), None)

    def _place(self) -> Node:
        """Evenly. Ties go the same way in every run, so that a tool comes back to the home that it had."""

        def rank(node: Node) -> list[bytes]:
            keys = (f"{self._affinity} {part}" for part in (node.address, node.id))
            return [hashlib.sha256(key.encode(errors="surrogatepass")).digest() for key in keys]

        fewest = min(self._on_node[node] for node in self._nodes.ready)
        return min((node for node in self._nodes.ready if self._on_node[node] == fewest), key=rank)

    def _file(self, seat: Seat) -> None:
        self._idle.pop(seat, None)
        self._with_room.pop(seat, None)
        if seat in self._all and seat.in_flight < seat.room:
            (self._with_room if seat.in_flight else self._idle)[seat] = None

    def _remove(self, seat: Seat) -> None:
        del self._all[seat]
        self._on_node[seat.node] -= 1
        self._past_restarts += seat.restarts
        self._file(seat)
