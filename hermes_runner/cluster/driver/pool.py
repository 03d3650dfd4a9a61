"""One sandbox's workers across the cluster, as the engine sees a local pool: bytes come back, or a Fault is raised."""

import contextvars
from time import monotonic
from typing import Any

import ray

from hermes_runner.cluster import messages
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.cluster.driver.node import Node, State, explain
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.slots import SLOW, Seats
from hermes_runner.cluster.messages import Reply, Request
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.keeper_link import Confinement
from hermes_sandbox.parent.waiting import Event, Steps
from hermes_sandbox.policy import Limits, Policy

# A batch starts calls early to keep the workers fed. On one machine they wouldn't have begun, so they can't be `busy`.
in_batch = contextvars.ContextVar("in_batch", default=False)
_FOREVER = 20 * 24 * 3600.0
_UNSENT = Reply()


class _Flight(Event):
    reply: Reply | None = None


class ClusterPool:
    def __init__(
        self, nodes: Nodes, bundle: "ray.ObjectRef[Bundle]", name: str, policy: Policy, queue_timeout: float
    ) -> None:
        self._nodes = nodes
        self._bundle = bundle
        self._opening = (name, dict(policy.env))
        self._alone = policy.workers == 1
        self._queue_timeout = queue_timeout
        self._seats = Seats(nodes, name, policy)

    @property
    def restarts(self) -> int:
        return self._seats.restarts

    @property
    def waiting(self) -> int:
        return len(self._seats.waiting)

    @property
    def confinement(self) -> Confinement | None:
        """That of the weakest node."""
        each = [node.confinement for node in self._nodes.ready if node.confinement]
        return max(each, key=lambda confinement: len(confinement.missing), default=None)

    def load(self) -> Steps[bytes]:
        return self._run(None, None, None, ())

    def call(self, name: str, arguments: Any, context: Any, limits: Limits) -> Steps[bytes]:
        return self._run(name, arguments, context, tuple(vars(limits).values()))

    def drain(self) -> None:
        self._seats.drain()

    def _run(self, tool: str | None, arguments: Any, context: Any, limits: tuple[Any, ...]) -> Steps[bytes]:
        deadline, again = monotonic() + (_FOREVER if in_batch.get() else self._queue_timeout), False
        while True:
            seat, number = yield from self._seats.take(deadline, again)
            # Stuck behind a slow call, it comes back for another seat, if there can be one.
            patience = max(deadline - monotonic(), 0) if self._alone else SLOW
            opening, reply = None if seat.opened else self._opening, _UNSENT
            try:
                request = Request(seat.id, number, patience, tool, arguments, context, limits, opening)
                reply = yield from self._send(seat.node, request)
            except (GeneratorExit, KeyboardInterrupt):
                seat.node.cancel(seat.id, number)
                raise
            finally:
                self._seats.give_back(seat, reply)
            if isinstance(reply.result, bytes):
                return reply.result
            if reply.result is not None:
                raise messages.to_fault(reply.result)
            if monotonic() >= deadline:
                raise Fault(Cause.BUSY)
            again = True

    def _send(self, node: Node, request: Request) -> Steps[Reply]:
        nodes, flight = self._nodes, _Flight(_FOREVER)

        def answered(answer: Any, error: BaseException | None) -> None:
            if error:
                nodes.give_up_on(node, State.LOST, explain(error))
            else:
                flight.reply = Reply(*answer)
                flight.ring()

        if node.state is not State.READY:  # since the seat was given, so this call needn't be lost with it
            return _UNSENT
        node.calls.add(flight)
        try:
            if not nodes.closed:
                node.ask("run", messages.encode(request), *[self._bundle] * bool(request.opening), then=answered)
            while flight.reply is None:
                if nodes.closed:
                    raise Fault(Cause.CANCELLED)
                if node.state is not State.READY:
                    raise _lost_with(node, loading=request.tool is None)
                yield flight
        finally:
            node.calls.discard(flight)
        return flight.reply


def _lost_with(node: Node, loading: bool) -> Fault:
    doubt = "" if loading else ". The call may have run, and is not sent again"
    fault = Fault(Cause.CRASHED, f"was lost with the node {node.name} ({node.reason}){doubt}")
    fault.loading, fault.lost_state = loading, not loading
    return fault
