"""One sandbox's workers across the cluster."""

import contextvars
import hashlib
from collections import Counter
from time import monotonic
from typing import Any

import ray

from hermes_runner.catalog.sandbox import SessionSpec
from hermes_runner.cluster import messages
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.cluster.driver.asks import AskDesk
from hermes_runner.cluster.driver.node import Node, NodeState, explain
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.pending import FOREVER, PendingReceipt
from hermes_runner.cluster.driver.placements import NO_NODE
from hermes_runner.cluster.driver.slot import DEEPEST, SLOW, Slot
from hermes_runner.cluster.messages import Receipt, RemoteCall
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.call import Call, IsCurrent, Reply
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.parent.scheduler import MAX_WAITING, Backlog, Queue, Scheduler, Ticket
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement, Policy

MOST_UNDER_WAY = MAX_WAITING // 2  # This caps one batch, and leaves room in the queue for other callers.

# A batch starts calls early to keep the workers fed. On one machine they wouldn't have begun, so they can't be `busy`.
in_batch = contextvars.ContextVar("in_batch", default=False)


class RayPool:
    def __init__(
        self,
        nodes: Nodes,
        scheduler: Scheduler[Slot],
        bundle: "ray.ObjectRef[Bundle]",
        name: str,
        policy: Policy,
        listener: Listener,
        session: SessionSpec | None = None,
    ) -> None:
        self.max_calls = min(policy.workers * max(policy.concurrency, DEEPEST), MOST_UNDER_WAY)
        self._nodes = nodes
        self._scheduler = scheduler
        self._bundle = bundle
        self._name = name
        self._policy = policy
        secrets = policy.egress.secrets if policy.egress else ()  # the node makes placeholders of its own for these
        self._variables = {**policy.env, **{secret.name: secret.value for secret in secrets}}
        self._listener = listener
        self._queue = Queue(name, policy, self._new_slot)
        self._slots: list[Slot] = []  # includes those discarded since the nodes last changed
        self._past_restarts = 0
        self._most_slots = 0  # A slot beyond this many at once replaces none.
        self._session = session
        if nodes.closed:  # In a fork, the lock may be held for ever.
            return
        with nodes.lock:
            nodes.pools.add(self)
            if session:
                nodes.session_listeners[name, session.id] = listener
            else:
                nodes.listeners[name] = listener
            self.nodes_changed()

    @property
    def restarts(self) -> int:
        return self._past_restarts + sum(slot.restarts for slot in self._slots)

    @property
    def backlog(self) -> Backlog:
        return self._scheduler.backlog(self._name)

    @property
    def confinement(self) -> Confinement | None:
        """The confinement of the weakest node."""
        each = [node.confinement for node in self._nodes.ready if node.confinement]
        return max(each, key=lambda confinement: len(confinement.missing), default=None)

    @property
    def has_workers(self) -> bool:
        return bool(self._queue.workers)

    def close(self) -> None:
        self._scheduler.close_queue(self._queue)

    def call(self, call: Call) -> Steps[Reply]:
        try:
            return (yield from self._run(Ticket(call)))
        except FaultError as error:
            return Reply(fault=error.fault)

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        return (yield from self.call(Call("", None, self._policy.limits, is_current=is_current))).result()

    def drain(self) -> None:
        if not self._nodes.closed:
            self._scheduler.drain(self._queue)

    def nodes_changed(self) -> None:
        for slot in list(self._queue.workers):
            if slot.node.state is not NodeState.READY and slot in self._slots:
                if not slot.tickets:
                    self._nodes.lost_idle_worker(self._listener, slot.node)
                self._slots.remove(slot)
                self._past_restarts += slot.restarts
                self._scheduler.review(slot)
        self._scheduler.set_refusal(self._queue, self._refusal())

    def _refusal(self) -> Fault | None:
        return None if self._nodes.ready or self._nodes.expected else NO_NODE

    def _take_slot(self, ticket: Ticket, deadline: float) -> Steps[Slot]:
        return self._scheduler.wait(self._queue, ticket, deadline)

    def _run(self, ticket: Ticket) -> Steps[Reply]:
        if self._nodes.closed:
            raise FaultError(Fault(Cause.CANCELLED))
        deadline = monotonic() + (FOREVER if in_batch.get() else self._nodes.queue_timeout)
        while True:
            try:
                slot = yield from self._take_slot(ticket, deadline)
                ticket.sent_at = monotonic()
                receipt = yield from self._send(slot.node, self._remote_call(slot, ticket, deadline), ticket.call)
                slot.learn_from(receipt)
            except BaseException:
                self._scheduler.note_cancelled(self._queue, ticket)
                self._give_up(ticket)
                raise
            self._scheduler.release(self._queue, ticket)
            if receipt.reply:
                return receipt.reply
            ticket.call.check_current()
            if monotonic() >= deadline:
                raise FaultError(Fault(Cause.BUSY))

    def _give_up(self, ticket: Ticket) -> None:
        """The node is told, or the calls after this one would wait for it."""
        self._scheduler.leave(self._queue, ticket)
        slot: Slot | None = ticket.worker
        number = slot.tickets.get(ticket) if slot else None
        self._scheduler.release(self._queue, ticket)
        if slot and number is not None:
            slot.node.tell("cancel", slot.id, number)

    def _remote_call(self, slot: Slot, ticket: Ticket, deadline: float) -> RemoteCall:
        call = ticket.call
        return RemoteCall(
            slot=slot.id,
            number=slot.tickets[ticket],
            # A call that is stuck behind a slow one comes back for another slot, if there can be one.
            patience=max(deadline - monotonic(), 0) if self._policy.workers == 1 else SLOW,
            opening=None if slot.opened else (self._name, self._variables, self._policy.concurrency, self._session),
            name=call.name,
            request=call.request,
            limits=tuple(vars(call.limits).values()),
            wants_progress=call.on_progress is not None,
            wants_output=call.wants_output,
            read_only=call.read_only,
            within=call.within,
            has_answerer=call.answerer is not None,
        )

    def _send(self, node: Node, remote: RemoteCall, call: Call) -> Steps[Receipt]:
        nodes, pending = self._nodes, PendingReceipt(remote.has_answerer)

        def answered(answer: Any, error: BaseException | None) -> None:
            if error:
                nodes.give_up_on(node, NodeState.LOST, explain(error))
            else:
                pending.receipt = messages.to_receipt(answer)
                pending.set()

        if node.state is not NodeState.READY:  # It was lost since the slot was given, and this call needn't be.
            return Receipt()
        node.calls[remote.slot, remote.number] = pending
        try:
            if not nodes.closed:
                node.ask("run", messages.encode(remote), self._bundle if remote.opening else None, then=answered)
            desk = AskDesk(nodes, node, pending, call.answerer) if call.answerer else None
            awaiting = self._await_receipt(node, remote, call, pending, desk)
            return (yield from desk.lanes.around(awaiting) if desk else awaiting)
        finally:
            del node.calls[remote.slot, remote.number]

    def _await_receipt(
        self, node: Node, remote: RemoteCall, call: Call, pending: PendingReceipt, desk: AskDesk | None
    ) -> Steps[Receipt]:
        is_withdrawn = False
        while True:
            pending.is_set = False
            receipt = pending.receipt
            if call.on_progress:
                pending.deliver_progress(call.on_progress, receipt)
            is_heard = desk is None or desk.serve()
            if receipt is not None and (is_heard or self._nodes.closed or node.state is not NodeState.READY):
                return receipt
            if self._nodes.closed:
                raise FaultError(Fault(Cause.CANCELLED))
            if node.state is not NodeState.READY:
                raise FaultError(_lost_with(node, loading=remote.request is None))
            if not is_withdrawn and call.is_current and not call.is_current():  # It may be waiting on the node.
                is_withdrawn = True
                node.tell("withdraw", remote.slot, remote.number)
            yield pending

    def _new_slot(self) -> Slot | None:
        node = self._choose_node()
        if node is None:
            return None
        slot = Slot(node, self._policy.concurrency, self._review)
        if self._session:
            node.session_slots[slot.id] = slot
        # As on one machine, a restart is counted when the worker is replaced.
        live = len(self._queue.workers) + 1
        self._past_restarts += self._most_slots >= live and not self._policy.fresh
        self._most_slots = min(self._most_slots + 1, live)
        self._past_restarts += sum(each.restarts for each in self._slots if each.discarded)
        self._slots = [*(each for each in self._slots if not each.discarded), slot]
        return slot

    def _review(self, slot: Slot) -> None:
        """A slot holds this method, and so the listener, for as long as the node may send its events."""
        self._scheduler.review(slot)

    def _choose_node(self) -> Node | None:
        """Slots are spread evenly. Ties go the same way in every run, so that a tool comes back to the home it had."""
        ready = self._nodes.ready
        on_node = Counter(slot.node for slot in self._queue.workers)
        fewest = min((on_node[node] for node in ready), default=None)
        if fewest is None or (fewest >= self._nodes.max_workers and not self._queue.has_inner):
            return None
        # `terminal` must see what `file` wrote, so they share a node.
        affinity = min(self._policy.write, default=self._name)

        def rank(node: Node) -> list[bytes]:
            keys = (f"{affinity} {part}" for part in (node.address, node.id))
            return [hashlib.sha256(key.encode(errors="surrogatepass")).digest() for key in keys]

        return min((node for node in ready if on_node[node] == fewest), key=rank)


def _lost_with(node: Node, loading: bool) -> Fault:
    detail = f"was lost with the node {node.name} ({node.reason})"
    if loading:
        return Fault(Cause.CRASHED, detail, loading=True)
    return Fault(Cause.CRASHED, f"{detail}. The call may have run, and is not sent again", lost_state=True)
