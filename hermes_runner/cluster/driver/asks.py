"""Answers, on the driver, what a call's program asks on its node."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from hermes_runner.cluster.driver.node import Node, NodeState, explain
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.pending import PendingReceipt
from hermes_runner.cluster.messages import RemoteAsk
from hermes_sandbox.parent.call import Answerer
from hermes_sandbox.parent.waiting import Lanes, Steps


class AskDesk:
    """Serves one call, on that call's own thread or event loop."""

    def __init__(self, nodes: Nodes, node: Node, pending: PendingReceipt, answerer: Answerer) -> None:
        self.lanes = Lanes()
        self._nodes, self._node = nodes, node
        self._pending = pending
        self._answerer = answerer
        self._received = 0

    def serve(self) -> bool:
        """Take up what has come, and listen for more. Returns whether the call is over and has been heard in full."""
        receipt, asks = self._pending.receipt, self._pending.asks
        while asks:
            self._received += 1
            if not (ask := asks.popleft()).wants_answer:
                self._answerer.hear(ask.body)
            elif receipt is None:
                self.lanes.add(self._answer(ask))
        if receipt is not None and self._received >= receipt.asks:
            return True
        if not self._nodes.closed and self._node.taking_asks.acquire(blocking=False):
            self._node.ask("take_asks", then=functools.partial(_hand_out, self._nodes, self._node))
        return False

    def _answer(self, ask: RemoteAsk) -> Steps[None]:
        key, changes, stops = (ask.slot, ask.call, ask.number), itertools.count(1), 0

        @contextlib.contextmanager
        def stop_clock() -> Iterator[None]:
            nonlocal stops
            stops += 1
            if stops == 1:
                self._node.tell("change_clock", *key, next(changes))
            try:
                yield
            finally:
                stops -= 1
                if not stops:
                    self._node.tell("change_clock", *key, next(changes))

        body = yield from self._answerer.answer(ask.body, stop_clock)
        self._node.tell("answer", *key, body)


def _hand_out(nodes: Nodes, node: Node, asks: Any, error: BaseException | None) -> None:
    """This is on one of Ray's threads, so the calls are woken to ask again."""
    if error:
        nodes.give_up_on(node, NodeState.LOST, explain(error))
        return
    for ask in (RemoteAsk(*plain) for plain in asks):
        if pending := node.calls.get((ask.slot, ask.call)):
            pending.asks.append(ask)
    node.taking_asks.release()
    for pending in list(node.calls.values()):
        if pending.has_answerer:
            pending.set()
