"""Asks nodes about sessions, in steps, so that no event loop is blocked."""

import functools
from collections.abc import Sequence
from typing import Any

from hermes_runner.cluster.driver.node import Node, NodeState, explain
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.errors import RunnerError
from hermes_sandbox.parent.waiting import Event, Steps

_PAUSE = 0.1


class NodeLostError(RunnerError):
    pass


def pause() -> Event:
    event = Event()
    event.seconds = _PAUSE
    return event


def ask(nodes: Nodes, node: Node, method: str, *arguments: object) -> Steps[Any]:
    return (yield from ask_all(nodes, [node], method, *arguments))[0]


def ask_all(nodes: Nodes, asked: Sequence[Node], method: str, *arguments: object) -> Steps[list[Any]]:
    """Raises NodeLostError, or the FileNotFoundError or RunnerError that a node had."""
    answers: dict[Node, Any] = {}
    changed = pause()

    def answered(node: Node, answer: Any, error: BaseException | None) -> None:
        if error:
            nodes.give_up_on(node, NodeState.LOST, explain(error))
        else:
            answers[node] = answer
        changed.set()

    for node in () if nodes.closed else asked:
        node.ask(method, *arguments, then=functools.partial(answered, node))
    while True:
        changed.is_set = False
        awaited = [node for node in asked if node not in answers]
        if not awaited:
            return [_value(node, answers[node]) for node in asked]
        if nodes.closed:
            raise NodeLostError("This process has left the cluster.")
        for node in awaited:
            if node.state is not NodeState.READY:
                raise NodeLostError(f"The node {node.name} was lost before it answered: {node.reason}.")
        yield changed


def _value(node: Node, answer: dict[str, Any]) -> Any:
    if "missing" in answer:
        raise FileNotFoundError(*answer["missing"])
    if "error" in answer:
        raise RunnerError(f"On the node {node.name}: {answer['error']}")
    return answer["value"]
