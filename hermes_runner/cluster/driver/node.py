"""The driver's handle on one node's actor.

    joining ──> ready ──> lost
       ├──────────────────^
       └──> refused

A node that is lost and then found alive gets a new handle and a new actor.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from enum import StrEnum
from typing import Any, Protocol

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hermes_runner.cluster import messages
from hermes_runner.cluster.driver.pending import PendingReceipt
from hermes_runner.cluster.node.actor import ASKS, CONTROL, FILES, SESSIONS, Actor
from hermes_runner.telemetry.status import Status
from hermes_sandbox.policy import Confinement

_MOST_THREADS = 2048

_ACTOR_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,
    "max_restarts": 0,  # the driver makes a new one, and so knows that the old one's workers are gone
    "max_task_retries": 0,
    "enable_task_events": False,  # The head node would keep a record of each call.
    "concurrency_groups": {CONTROL: 2, SESSIONS: 4, FILES: 4, ASKS: 3},
}
_RemoteActor: Any = ray.remote(**_ACTOR_OPTIONS)(Actor)


class NodeState(StrEnum):
    JOINING = "joining"
    READY = "ready"
    LOST = "lost"
    REFUSED = "refused"


class ReportedSlot(Protocol):
    def note_empty(self, finished: int) -> None:
        """The node has no worker in it, after that many calls."""

    def note_jobless(self, finished: int) -> None:
        """Its worker has no jobs left, after that many calls."""


class Node:
    def __init__(self, record: Mapping[str, Any], max_workers: int, extra_threads: int, failed_joins: int = 0) -> None:
        """`record` is from `ray.nodes()`."""
        self.id: str = record["NodeID"]
        self.address: str = record["NodeManagerAddress"]
        machine = record["NodeManagerHostname"] if record["NodeName"] == self.address else record["NodeName"]
        self.name = f"{machine}/{self.id[:8]}"  # a machine can be several nodes
        self.state = NodeState.JOINING
        self.reason = ""  # why it is lost or refused
        self.failed_joins = failed_joins
        self.confinement: Confinement | None = None
        self.workers: list[Status] = []
        self.calls: dict[tuple[int, int], PendingReceipt] = {}  # in flight, by slot and number
        self.taking_asks = threading.Lock()  # It is held while a request for them is open.
        self.spare_threads = extra_threads  # Each call beyond a worker's first needs one.
        self.vacated: list[int] = []  # slots, for the next report to take with it
        self.session_slots: dict[int, ReportedSlot] = {}
        self.job_slots: dict[int, ReportedSlot] = {}  # those that have had jobs
        self.leaving: deque[list[int]] = deque()  # the slots that the latest reports took, whose events may still come
        self.unanswered: int | None = None  # how many rounds have passed without an answer
        self.actor = _RemoteActor.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.id, soft=False),
            # Each worker has a call that runs and one that is next.
            max_concurrency=min(2 * max_workers + 16, _MOST_THREADS) + extra_threads,
        ).remote()

    def ask(self, method: str, *arguments: object, then: Callable[[Any, BaseException | None], None]) -> None:
        """`then` gets the answer or the error, on one of Ray's threads, where it must not call Ray."""

        def answered(future: Future[bytes]) -> None:
            error = future.exception()
            then(None if error else messages.decode(future.result()), error)

        try:
            if not ray.is_initialized():  # Ray would otherwise start a cluster of its own.
                raise ConnectionError("this process has left the cluster")
            getattr(self.actor, method).remote(*arguments).future().add_done_callback(answered)
        except Exception as error:
            then(None, error)

    def tell(self, method: str, *arguments: object) -> None:
        if self.state is NodeState.READY and ray.is_initialized():
            with contextlib.suppress(Exception):  # If this fails, the node's next report fails too.
                getattr(self.actor, method).remote(*arguments)

    def wake_calls(self) -> None:
        for call in list(self.calls.values()):
            call.set()

    def kill(self) -> None:
        """Kill the node's actor. Its workers end with it."""
        actor, self.actor = self.actor, None
        if actor is not None and ray.is_initialized():
            with contextlib.suppress(Exception):
                ray.kill(actor)

    def note_workers(self, reported: list[Status]) -> bool:
        """Returns whether they have changed."""
        before = self.workers
        self.workers = [{**on_this_clock(worker), "node": self.name} for worker in reported]
        return list(map(_shown, before)) != list(map(_shown, self.workers))

    def describe(self) -> Status:
        return {"name": self.name, "id": self.id, "address": self.address, "state": self.state, "reason": self.reason}


def on_this_clock(worker: Status) -> Status:
    """The node's clock may differ, so only its durations are used."""
    now = time.time()
    calls = [{**call, "since": now - call["seconds"]} for call in worker["calls"]]
    return {**worker, "since": now - worker["seconds"], "calls": calls}


def _shown(worker: Status) -> object:
    """A call that began in another second is another call, though it looks the same."""
    calls = [(call["tool"], call["progress"], round(call["since"])) for call in worker["calls"]]
    return worker["pid"], worker["state"], worker["memory"], worker["cpu_seconds"], calls


def explain(error: BaseException) -> str:
    """Shorten Ray's error, whose own message can run to pages."""
    if isinstance(error, ray.exceptions.ActorUnavailableError):
        return "it can't be reached"
    if is_death(error):
        return "it has ended, or Ray's process on it has"
    last_line = (str(error).strip() or type(error).__name__).splitlines()[-1][:300]
    if "ModuleNotFoundError" in last_line or "ImportError" in last_line:
        return f"it can't import hermes-runner ({last_line}). Install it in the Python environment that Ray runs in"
    return last_line


def is_death(error: BaseException) -> bool:
    """Whether the actor is gone. An exception that it raised would only be raised again on another try."""
    gone = (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError)
    return isinstance(error, gone) and not getattr(error, "actor_init_failed", False)
