"""One session's workers in one sandbox. They are all on the session's node."""

import contextlib
import functools
import tempfile
from time import monotonic

import ray

from hermes_runner.backends.backend import PlacedPool
from hermes_runner.catalog.sandbox import SessionSpec
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.cluster.driver import requests
from hermes_runner.cluster.driver.node import Node, NodeState
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.placements import Placements
from hermes_runner.cluster.driver.pool import RayPool
from hermes_runner.cluster.driver.slot import Slot
from hermes_runner.errors import RunnerError
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.parent.scheduler import Scheduler, Ticket
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement, Policy

_NODE_GONE = Fault(Cause.NO_START, "the session's node was lost")  # A waiting call looks for the node again.


class SessionRayPool(RayPool, PlacedPool):
    def __init__(
        self,
        nodes: Nodes,
        scheduler: Scheduler[Slot],
        bundle: "ray.ObjectRef[Bundle]",
        name: str,
        policy: Policy,
        listener: Listener,
        session: SessionSpec,
        placements: Placements,
    ) -> None:
        self._node: Node | None = None
        self._named_folder = session.workspace
        self._placements = placements
        self._placement = placements.of(session.id)
        super().__init__(nodes, scheduler, bundle, name, policy, listener, session)

    @property
    def confinement(self) -> Confinement | None:
        """It is None until the session has had a worker here."""
        return self._node.confinement if self._node and self._most_slots else None

    def take_loss(self) -> str | None:
        return self._placement.take_loss()

    def close(self) -> None:
        if self._nodes.closed:
            return
        slots = [slot.id for slot in self._scheduler.close_queue(self._queue)]
        if slots and self._node:
            with contextlib.suppress(requests.NodeLostError):  # Its workers end with its actor.
                waiting.run(requests.ask(self._nodes, self._node, "end", slots))

    def _refusal(self) -> Fault | None:
        return _NODE_GONE if self._node and self._node.state is not NodeState.READY else None

    def _choose_node(self) -> Node | None:
        has_room = len(self._queue.workers) < self._nodes.max_workers or self._queue.has_inner
        return self._node if has_room and not self._refusal() else None

    def _take_slot(self, ticket: Ticket, deadline: float) -> Steps[Slot]:
        while True:
            try:
                yield from self._settle(ticket, deadline)
                return (yield from super()._take_slot(ticket, deadline))
            except requests.NodeLostError:
                self._check(ticket, deadline)
            except (RunnerError, OSError) as error:
                raise FaultError(Fault(Cause.NO_START, str(error))) from None
            except FaultError as error:
                if error.fault is not _NODE_GONE:
                    raise
                self._give_up(ticket)

    def _settle(self, ticket: Ticket, deadline: float) -> Steps[None]:
        node = yield from self._placements.find(self._placement, functools.partial(self._check, ticket, deadline))
        if node is self._node:
            return
        if self._named_folder:
            yield from self._require_shared(self._named_folder, node)
        with self._nodes.lock:
            self._node = node
            self.nodes_changed()

    def _check(self, ticket: Ticket, deadline: float) -> None:
        if self._nodes.closed or self._queue.is_closed:
            raise FaultError(Fault(Cause.CANCELLED))
        ticket.call.check_current()
        if monotonic() > deadline and self._nodes.expected:
            raise FaultError(Fault(Cause.BUSY, "a node that may have the session's files isn't answering"))

    def _require_shared(self, folder: str, node: Node) -> Steps[None]:
        """The node may have another folder at the same path, so it must see a file that is made here."""
        with tempfile.NamedTemporaryFile(prefix=".hermes-probe-", dir=folder) as probe:
            if not (yield from requests.ask(self._nodes, node, "sees", probe.name)):
                raise RunnerError(
                    f"the session's workspace {folder} isn't the same folder on the node {node.name}. "
                    "Put it on a shared disk, or leave workspace out"
                )
