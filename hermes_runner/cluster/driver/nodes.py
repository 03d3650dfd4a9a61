"""Keeps an actor on each of the cluster's nodes, and hears their news. One thread does it, in rounds."""

import contextlib
import functools
import os
import signal
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import ray

from hermes_runner import __version__
from hermes_runner.cluster import messages
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.cluster.driver.node import Node, NodeState, explain, is_death
from hermes_runner.errors import RunnerError
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.events import HttpRequest, Listener
from hermes_sandbox.policy import Confinement

_ROUND = 0.25
# These count rounds, so that a driver that was itself suspended blames no node.
_SILENCE, _JOINING_SILENCE, _CENSUS = 40, 240, 12
_REPORTS_A_ROUND = 50
_LATE_REPORTS = 3  # A slot's last events come within this many reports of its end.
_MAX_FAILED_JOINS = 3
_STRAGGLERS_TIMEOUT = 20.0
_CLOSING_TIMEOUT = 5.0


class NodesListener(Protocol):
    def nodes_changed(self) -> None:
        """Called with the lock held."""


class Nodes:
    def __init__(self, max_workers: int, upkeep: Callable[[], None], warn: Callable[[str], None]) -> None:
        self.lock = threading.RLock()  # This guards the pools' state too, and is never held while calling Ray.
        self.all: dict[str, Node] = {}
        self.ready: list[Node] = []
        self.pools: weakref.WeakSet[NodesListener] = weakref.WeakSet()
        self.bundle: ray.ObjectRef[Bundle] | None = None  # what a node joins with
        self.changes = 0  # counts changes to the nodes or their workers
        self._closed = False
        self.max_workers = max_workers  # per node
        self.queue_timeout = 0.0
        self.extra_threads = 0  # per node, for `concurrency`
        self.listeners: dict[str, Listener] = {}  # by sandbox
        self.session_listeners: weakref.WeakValueDictionary[tuple[str, str], Listener] = weakref.WeakValueDictionary()
        self.pid = os.getpid()
        self._upkeep = upkeep
        self._warn = warn
        self._news: list[Callable[[], None]] = []  # it reaches the host's code, so not from Ray's threads
        self._settled = threading.Condition(self.lock)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="hermes-runner cluster", daemon=True)
        self._asked = 0

    @property
    def closed(self) -> bool:
        """Ray's threads don't survive a fork, so there it is as good as closed."""
        return self._closed or os.getpid() != self.pid

    @property
    def expected(self) -> bool:
        """Whether one may soon be ready."""
        return any(node.state in (NodeState.JOINING, NodeState.LOST) for node in self.all.values())

    def start(self) -> None:
        """Returns once the nodes have joined. Raises RunnerError if none can."""
        self._take_census()
        if not self.all:
            raise RunnerError("None of the cluster's nodes has a CPU to offer. Start one without --num-cpus=0.")
        self._thread.start()
        with self._settled:
            self._settled.wait_for(lambda: not self.expected, _STRAGGLERS_TIMEOUT)
            self._settled.wait_for(lambda: self.ready or not self.expected)
            if not self.ready:
                self._news.clear()
                refusals = (f"The node {node.name} is refused: {node.reason}." for node in self.all.values())
                raise RunnerError("\n".join(["None of the cluster's nodes can run tools.", *refusals]))
        self._pass_on_news()

    def settle(self) -> bool:
        """Wait a while for the nodes that are on their way in or out, and return whether none is."""
        if self.closed:
            raise RunnerError("This process has left the cluster.")
        with self._settled:
            return self._settled.wait_for(lambda: not self.expected, _STRAGGLERS_TIMEOUT)

    def give_up_on(self, node: Node, state: NodeState, reason: str) -> None:
        with self.lock:
            if node.state not in (NodeState.JOINING, NodeState.READY) or self.closed:
                return
            if node.state is NodeState.READY or state is NodeState.REFUSED:
                self._news.append(
                    functools.partial(self._warn, f"The node {node.name} is {state}: {reason.rstrip('.')}.")
                )
            node.state, node.reason, node.workers = state, reason.rstrip("."), []
            self._changed()
            node.wake_calls()

    def lost_idle_worker(self, listener: Listener, node: Node) -> None:
        fault = Fault(Cause.CRASHED, f"was lost with the node {node.name}")
        self._news.append(functools.partial(listener.lost, fault))

    def _changed(self) -> None:
        self.changes += 1
        self.ready = [node for node in self.all.values() if node.state is NodeState.READY]
        self._settled.notify_all()
        for pool in list(self.pools):
            pool.nodes_changed()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the host's own threads
        rounds = 0
        while not self._stopping.wait(_ROUND):
            rounds += 1
            with contextlib.suppress(Exception):  # the next round makes up for it, and a silent node is given up
                self._round(rounds)

    def _round(self, number: int) -> None:
        self._count_silence()
        if number % _CENSUS == 0 or any(node.state is NodeState.LOST for node in self.all.values()):
            self._take_census()
        self._ask_for_reports()
        if self.ready or number > _CENSUS:  # until then, `start` may make one error of the refusals
            self._pass_on_news()
        self._upkeep()

    def _count_silence(self) -> None:
        for node in self.all.values():
            with self.lock:
                node.unanswered = rounds = None if node.unanswered is None else node.unanswered + 1
            if node.state is NodeState.JOINING and (rounds or 0) > _JOINING_SILENCE:
                self.give_up_on(
                    node, NodeState.REFUSED, f"Ray started no actor there in {_JOINING_SILENCE * _ROUND:g}s"
                )
            elif node.state is NodeState.READY and (rounds or 0) > _SILENCE:
                self.give_up_on(node, NodeState.LOST, f"it has not answered for {_SILENCE * _ROUND:g}s")

    def _take_census(self) -> None:
        """A node with no CPUs is left alone: that is how a cluster keeps work off its head."""
        try:
            listed = ray.nodes() if ray.is_initialized() else []  # type: ignore[no-untyped-call]
        except Exception:  # the head is restarting, and the actors work without it
            return
        alive = {record["NodeID"]: record for record in listed if record["Alive"] and record["Resources"].get("CPU")}
        for node in self.all.values():
            if node.id not in alive:
                self.give_up_on(node, NodeState.LOST, "it has left the cluster")
            if node.state in (NodeState.LOST, NodeState.REFUSED):
                node.kill()
        new = {
            key: Node(record, self.max_workers, self.extra_threads, old.failed_joins if old else 0)
            for key, record in alive.items()
            if not self.closed
            and ((old := self.all.get(key)) is None or (old.state is NodeState.LOST and not old.actor))
        }
        if new or self.all.keys() - alive.keys():
            with self.lock:
                self.all = {key: node for key, node in self.all.items() if key in alive} | new
                self._changed()
        for node in new.values():
            node.unanswered = 0
            node.ask("join", __version__, node.name, self.bundle, then=functools.partial(self._joined, node))

    def _joined(self, node: Node, answer: Any, error: BaseException | None) -> None:
        with self.lock:
            node.unanswered = None
            if error:
                node.failed_joins += 1
                again = is_death(error) and node.failed_joins < _MAX_FAILED_JOINS
                self.give_up_on(node, NodeState.LOST if again else NodeState.REFUSED, explain(error))
            elif "refusal" in answer:
                self.give_up_on(node, NodeState.REFUSED, answer["refusal"])
            elif node.state is NodeState.JOINING:
                node.state, node.failed_joins, node.confinement = (
                    NodeState.READY,
                    0,
                    Confinement(*answer["confinement"]),
                )
                self._changed()

    def _ask_for_reports(self) -> None:
        ready = self.ready
        for _ in range(min(len(ready), _REPORTS_A_ROUND)):
            self._asked += 1
            if (node := ready[self._asked % len(ready)]).unanswered is None:
                with self.lock:
                    node.unanswered, vacated, node.vacated = 0, node.vacated, []
                    node.leaving.append(vacated)
                    for number in node.leaving.popleft() if len(node.leaving) > _LATE_REPORTS else ():
                        node.session_slots.pop(number, None)
                node.ask("report", vacated, then=functools.partial(self._reported, node))

    def _reported(self, node: Node, report: Any, error: BaseException | None) -> None:
        with self.lock:
            node.unanswered = None
            self._settled.notify_all()
            if error:
                self.give_up_on(node, NodeState.LOST, explain(error))
            elif node.state is NodeState.READY:
                self.changes += node.note_workers(report["workers"])
                for event, sandbox, session, details in report["events"]:
                    listener = self._listener(sandbox, session)
                    self._news.append(functools.partial(self._record, node, event, listener, details))
                for number, finished in report.get("emptied", ()):
                    if emptied := node.session_slots.get(number):
                        emptied.note_empty(finished)
                for number, finished in report.get("jobless", ()):
                    if jobless := node.job_slots.get(number):
                        jobless.note_jobless(finished)
                for (slot, number), latest in report.get("progress", ()):
                    pending = node.calls.get((slot, number))
                    if pending:
                        pending.note_progress(latest)

    def _listener(self, sandbox: str, session: str | None) -> Listener | None:
        return self.listeners.get(sandbox) if session is None else self.session_listeners.get((sandbox, session))

    def _record(self, node: Node, event: str, listener: Listener | None, details: Any) -> None:
        match event:
            case "noticed" if listener:
                listener.noticed(details)
            case "printed" if listener:
                listener.printed(details)
            case "remarked" if listener:
                listener.remarked(details)
            case "requested" if listener:
                listener.requested(HttpRequest(*details))
            case "denied" if listener:
                listener.denied(messages.to_denial(*details))
            case "lost" if listener:
                listener.lost(messages.to_fault(details))
            case "warned":
                self._warn(f"On the node {node.name}: {details}")

    def _pass_on_news(self) -> None:
        with self.lock:
            news, self._news = self._news, []
        for item in news:
            item()

    def close(self) -> None:
        """Returns once every node that still answers has ended its workers."""
        with self.lock:
            if self.closed:
                return
            self._closed = True
            self._changed()
            for node in self.all.values():
                node.wake_calls()
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_CLOSING_TIMEOUT)
        closing = {node for node in self.all.values() if node.state in (NodeState.READY, NodeState.JOINING)}

        def closed(node: Node, report: Any, error: BaseException | None) -> None:
            with self.lock:
                closing.discard(node)
                self._reported(node, report, error)

        for node in list(closing):
            node.ask("close", then=functools.partial(closed, node))
        with self._settled:
            self._settled.wait_for(lambda: not closing, _CLOSING_TIMEOUT)
        for node in self.all.values():
            node.kill()
        self._pass_on_news()
