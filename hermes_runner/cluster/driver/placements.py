"""Which node each session is on. The nodes' disks are the record, and the driver only remembers the latest answers.

A node stamps a session's folder when it is given the session. If a lost node comes back with an earlier folder of a
session that has since started afresh, the later stamp wins.
"""

import hashlib
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from hermes_runner.cluster.driver import requests
from hermes_runner.cluster.driver.node import Node, NodeState
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.project import session_homes
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.waiting import Event, Steps

MAX_REMEMBERED = 50_000  # These are besides those in use.
NO_NODE = Fault(Cause.NO_START, "the cluster has no node left that can run tools")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Placement:
    key: str
    node_id: str = ""
    node_name: str = ""
    stamp: int | None = None  # It is None while the session has no folder that could be lost.
    lost_with: str = ""  # the name of the last node that took the session's files away
    owes_notice: bool = False  # The session's next result must tell of that loss.
    owes_error: bool = False  # Nobody has been told of it, so the host's next use of the workspace fails.
    line: list[Event] = field(default_factory=list)  # One at a time looks for the node, so calls keep their order.

    @property
    def loss(self) -> str:
        return (
            f"This session's node {self.lost_with} was lost, so what its workers kept in memory is lost, and so are "
            "its files on that node. It has started afresh."
        )

    def note_loss(self) -> None:
        if self.stamp is not None:
            self.stamp, self.lost_with = None, self.node_name
            self.owes_notice = self.owes_error = True

    def take_loss(self) -> str | None:
        if not self.owes_notice:
            return None
        self.owes_notice = self.owes_error = False
        return self.loss


class Placements:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._all: weakref.WeakValueDictionary[str, Placement] = weakref.WeakValueDictionary()
        self._latest: OrderedDict[Placement, None] = OrderedDict()

    def of(self, session: str) -> Placement:
        key = session_homes.key(session)
        if self._nodes.closed:  # In a fork, the lock may be held for ever.
            return Placement(key)
        with self._nodes.lock:
            placement = self._all.setdefault(key, Placement(key))
            self._latest[placement] = None
            self._latest.move_to_end(placement)
            if len(self._latest) > MAX_REMEMBERED:
                self._latest.popitem(last=False)
            return placement

    def forget(self, placement: Placement) -> None:
        with self._nodes.lock:
            self._latest.pop(placement, None)
            self._all.pop(placement.key, None)

    def find(self, placement: Placement, check: Callable[[], None]) -> Steps[Node]:
        """`check` is called while it waits, and raises to give up. Raises FaultError or RunnerError."""
        node = self._nodes.all.get(placement.node_id)
        if node and node.state is NodeState.READY and not placement.line:
            return node
        turn = requests.pause()
        try:
            placement.line.append(turn)
            while True:
                turn.is_set = False
                check()
                if placement.line[0] is turn and (node := (yield from self._look(placement))):
                    return node
                yield turn
        finally:
            placement.line.remove(turn)
            for following in placement.line[:1]:
                following.set()

    def _look(self, placement: Placement) -> Steps[Node | None]:
        """Returns None while a node that may have the session's files is on its way in or out."""
        nodes = self._nodes
        node = nodes.all.get(placement.node_id)
        if node and node.state is not NodeState.REFUSED:  # A new actor there finds the files as they were.
            return node if node.state is NodeState.READY else None
        with nodes.lock:
            ready = nodes.ready
            if nodes.expected:
                return None
        if not ready:
            placement.note_loss()
            raise FaultError(NO_NODE)
        try:
            stamps = dict(zip(ready, (yield from requests.ask_all(nodes, ready, "stamp", placement.key)), strict=True))
            node = max(ready, key=lambda each: (stamps[each] or 0, _rank(placement.key, each)))
            stamp = stamps[node]
            if stamp != placement.stamp:
                placement.note_loss()
            if stamp is None:
                stamp = yield from requests.ask(nodes, node, "claim", placement.key, time.time_ns())
        except requests.NodeLostError:
            return None
        placement.node_id, placement.node_name, placement.stamp = node.id, node.name, stamp
        return node


def _rank(key: str, node: Node) -> bytes:
    return hashlib.sha256(f"{key} {node.id}".encode()).digest()
