"""The place of one worker on one node. The scheduler hands slots out as it does local workers."""

import itertools
import math
from collections.abc import Callable
from time import monotonic

from hermes_runner.cluster.driver.node import Node, NodeState
from hermes_runner.cluster.messages import Receipt
from hermes_sandbox.parent.scheduler import Ticket

DEEPEST = 4  # calls in flight for one worker that runs them in turn
SLOW = 0.1  # a call this long gains too little from hiding the round trip to be worth queueing behind
_INSTANT = 0.002

_ids = itertools.count()


class Slot:
    """While its calls are quick it is sent the next ones early, so that its worker never waits for the network."""

    def __init__(self, node: Node, concurrency: int, review: Callable[["Slot"], object]) -> None:
        self.id = next(_ids)
        self.node = node
        self.since = monotonic()
        self.jobs_end = 0.0
        self.tickets: dict[Ticket, int] = {}  # each with its number: the node runs them in that order
        self.opened = False  # the node knows which sandbox it is for
        self.restarts = 0
        self.discarded = False
        self._concurrency = concurrency
        self._depth = concurrency
        self._extra_threads = 0
        self._admitted = 0
        self._is_empty = False
        self._review = review

    @property
    def usable(self) -> bool:
        return self.node.state is NodeState.READY and not self._is_empty

    @property
    def room(self) -> int:
        if not self.usable:
            return 0
        if self._concurrency > 1 and self.tickets and self.node.spare_threads <= 0:
            return 0  # in Ray's own queue, a call would hold up other sandboxes, and never be `busy`
        if any(ticket.call.answerer for ticket in itertools.islice(self.tickets, DEEPEST)):
            return self._concurrency - len(self.tickets)  # The call that is next might be one that it waits for.
        return self._depth - len(self.tickets)

    def admit(self, ticket: Ticket) -> None:
        if ticket not in self.tickets:
            self.tickets[ticket] = self._admitted
            self._admitted += 1
        self._count_threads()

    def release(self, ticket: Ticket) -> None:
        self.tickets.pop(ticket, None)
        self._is_empty = self._is_empty or ticket.has_extra_worker
        self.since = monotonic()
        self._count_threads()

    def _count_threads(self) -> None:
        if self._concurrency > 1:
            extra = max(len(self.tickets) - 1, 0)
            self.node.spare_threads -= extra - self._extra_threads
            self._extra_threads = extra

    def note_empty(self, finished: int) -> None:
        """Give the slot up, unless it has had a call since. Sessions are many, and a node has room for few."""
        if finished == self._admitted and not (self.tickets or self.discarded):
            self._is_empty = True
            self._review(self)

    def note_jobless(self, finished: int) -> None:
        """A report can be older than the receipt of a call that started another job."""
        if finished == self._admitted and self.jobs_end == math.inf:
            self.jobs_end = monotonic()

    def discard(self) -> None:
        self.node.job_slots.pop(self.id, None)
        self.discarded = True
        self.node.vacated.append(self.id)

    def learn_from(self, receipt: Receipt) -> None:
        self.opened = self.opened or (receipt.reply is not None and receipt.reply.fault is None)
        self.restarts = max(self.restarts, receipt.restarts)
        if receipt.has_jobs:
            self.jobs_end = math.inf
            self.node.job_slots[self.id] = self
        elif receipt.reply and len(self.tickets) == 1 and self.jobs_end == math.inf:
            self.jobs_end = monotonic()
        if self._concurrency > 1:
            return
        if receipt.reply is None or receipt.seconds > SLOW:
            self._depth = 1
        else:
            self._depth = 2 if receipt.seconds > _INSTANT else DEEPEST
