"""The actor on each node. It holds an ordinary engine, and runs on it the calls that the driver sends.

Each call has one of Ray's threads and does its own I/O, as on one machine: an async actor doubles the round trip.
"""

import dataclasses
import os
import threading
from time import monotonic, sleep
from typing import Any

import ray

from hermes_runner import __version__
from hermes_runner.catalog.sandboxes import TOOLSETS_SANDBOX, Sandbox, Workers
from hermes_runner.cluster import messages
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.cluster.messages import PlainFault, Reply, Request
from hermes_runner.cluster.node.call_order import Turns
from hermes_runner.cluster.node.project_copy import ProjectCopy, project_folder
from hermes_runner.cluster.node.relay import Relay
from hermes_runner.errors import RunnerError
from hermes_runner.project import state
from hermes_runner.runtime.dispatcher import Engine
from hermes_runner.telemetry import status
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent import waiting
from hermes_sandbox.policy import Limits
from hermes_sandbox.storage import locks
from hermes_sandbox.storage.scratch import Scratch

CONTROL = "control"  # Ray's threads for all but calls, so that those never wait behind a call
_MEASURING_PERIOD = 2.0
_WATCHING_PERIOD = 1.0


@dataclasses.dataclass
class _Seat:
    turns: Turns = dataclasses.field(default_factory=Turns)
    workers: Workers | None = None  # which, given one call at a time, keeps one worker
    opened: tuple[ProjectCopy, Sandbox] | None = None


def _end_with_parent(parent: int) -> None:
    """Ray takes an unreaped raylet for a live one, and its actors would then keep their workers for ever."""
    while os.getppid() == parent:
        sleep(_WATCHING_PERIOD)
    os._exit(1)


def _rays_paths() -> list[str]:
    paths = (ray.get_runtime_context().get_temp_dir(), "~/.ray", os.environ.get("RAY_AUTH_TOKEN_PATH"))
    return [os.path.realpath(os.path.expanduser(path)) for path in paths if path]


class Host:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seats: dict[int, _Seat] = {}
        self._copies: dict[str, ProjectCopy] = {}
        self._measured: dict[int, status.Status] = {}
        self._measuring_due = 0.0
        threading.Thread(target=_end_with_parent, args=[os.getppid()], name="hermes-runner watch", daemon=True).start()

    def join(self, version: str, name: str, bundle: Bundle) -> bytes:
        """Unpack the project, and prove that a worker can be confined here."""
        if version != __version__:
            return messages.encode({"refusal": f"it has hermes-runner {__version__}, and the driver has {version}"})
        self._name = name
        try:
            self._start_engine(bundle)
            probe, _ = self._copy(bundle).sandboxes.toolsets_loader(builtin_only=True)
            waiting.run(probe.load())
        except (RunnerError, OSError) as error:
            return messages.encode({"refusal": str(error)})
        except Fault as fault:
            if fault.cause is Cause.UNENFORCEABLE:
                refusal = f"a sandbox needs {fault.detail}. Run `hermes runner doctor` there"
            else:
                refusal = f"no worker could start: {fault.detail or fault.cause}"
            return messages.encode({"refusal": refusal})
        return messages.encode({"confinement": probe.confinement})

    def _start_engine(self, bundle: Bundle) -> None:
        own_state, context, drivers = state.writable()[0], ray.get_runtime_context(), bundle.settings.project
        # Named as a worker's scratch folder is, so that no grant can cover it, and the next runner clears it away.
        self._scratch = Scratch(f"{own_state.scratch}/{locks.owner_prefix()}-code")
        self._scratch.create()
        self._project = project_folder(drivers, own_state)
        self._rays_folders = _rays_paths()
        port = f":{context.gcs_address.rpartition(':')[2]}"
        self._relay = Relay(self._scratch.root, self._project, drivers, self._rays_folders, port)
        self._engine = Engine(bundle.settings, (), self._relay.warned, recorder=self._relay)

    def _copy(self, bundle: Bundle) -> ProjectCopy:
        """There is another after each reload."""
        if bundle.id not in self._copies:
            root = Scratch(f"{self._scratch.root}/{bundle.id}")
            root.remove()  # of an attempt that failed
            self._copies[bundle.id] = ProjectCopy(bundle, root.root, self._project, self._engine, self._rays_folders)
        return self._copies[bundle.id]

    def run(self, data: bytes, bundle: Bundle | None = None) -> bytes:
        request = Request(*messages.decode(data))
        seat = self._seat(request.seat)
        if not seat.turns.take(request.number, request.patience):
            return messages.encode(Reply())
        began = monotonic()
        result: bytes | PlainFault
        try:
            result = waiting.run(seat.turns.until_cancelled(self._steps(seat, request, bundle)))
        except Fault as fault:
            self._note_fault(seat, fault)
            result = self._relay.plain_fault(fault)
        finally:
            seat.turns.finish()
        return messages.encode(Reply(result, monotonic() - began, seat.workers.restarts if seat.workers else 0))

    def _seat(self, number: int) -> _Seat:
        return self._seats.get(number) or self._seats.setdefault(number, _Seat())

    def _steps(self, seat: _Seat, request: Request, bundle: Bundle | None) -> waiting.Steps[bytes]:
        if seat.workers is None:
            assert bundle and request.opening, "the driver opens a seat with each request until one has succeeded"
            seat.workers = self._open(seat, bundle, *request.opening)
        if request.tool is not None:
            return seat.workers.call(request.tool, request.arguments, request.context, Limits(*request.limits))
        return (seat.opened[0].sandboxes.loader(seat.opened[1]) if seat.opened else seat.workers).load()

    def _open(self, seat: _Seat, bundle: Bundle, name: str, variables: dict[str, str]) -> Workers:
        try:
            with self._lock:
                copy = self._copy(bundle)
                if name == TOOLSETS_SANDBOX:
                    return copy.sandboxes.toolsets_loader()[0]
                if name not in copy.sandboxes.sources:
                    raise RunnerError(f"it has no file for the sandbox {name}")
                sandbox = copy.build(name, variables)
        except (RunnerError, OSError) as error:
            raise Fault(Cause.NO_START, f"on the node {self._name}, {error}") from None
        for path in copy.missing_paths(sandbox):
            self._relay.remarked(name, f"may read {path}, but the node {self._name} has none: only tool files travel")
        seat.opened = (copy, sandbox)
        return sandbox.workers

    def _note_fault(self, seat: _Seat, fault: Fault) -> None:
        if fault.cause is Cause.DISK and seat.opened:
            fault.detail = f"{seat.opened[1].policy.home} on the node {self._name}"
        if fault.trace:  # for the log, as the trouble may be this node's alone
            fault.trace = f"On the node {self._name}:\n{fault.trace}"
        if fault.label == "invalid_arguments":  # a worker had to import jsonschema, and the next needn't
            self._engine.supervisor.wants_heavy_imports = True

    @ray.method(concurrency_group=CONTROL)
    def cancel(self, seat: int, number: int) -> None:
        self._seat(seat).turns.cancel(number)

    @ray.method(concurrency_group=CONTROL)
    def report(self, vacated: list[int]) -> bytes:
        """End the workers of seats that the driver is done with, and say what has happened since the last time."""
        for number in vacated:
            if (seat := self._seats.pop(number, None)) and seat.workers:
                seat.workers.drain()
        return messages.encode({"events": self._relay.take(), "workers": self._workers()})

    def _workers(self) -> list[dict[str, Any]]:
        if monotonic() >= self._measuring_due:
            self._measured, self._measuring_due = {}, monotonic() + _MEASURING_PERIOD
        workers = []
        for worker in status.describe_workers(self._engine.supervisor.workers()):
            if usage := self._measured.get(worker["pid"]):
                worker.update(usage, keeper=None)
            if status.measure(worker):
                self._measured[worker["pid"]] = {key: worker[key] for key in ("memory", "cpu_seconds")}
                workers.append(worker)
        return workers

    @ray.method(concurrency_group=CONTROL)
    def close(self) -> bytes:
        """Returns a last report."""
        if not hasattr(self, "_engine"):
            return messages.encode({"events": [], "workers": []})
        self._engine.close()
        self._scratch.remove()
        return messages.encode({"events": self._relay.take(), "workers": []})
