"""The actor on each node. It holds a local back end, and runs on it the calls that the driver sends.

Each call has one of Ray's threads and does its own I/O, as on one machine: an async actor doubles the round trip.
"""

import dataclasses
import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

import ray

from hermes_runner import __version__
from hermes_runner.backends.backend import Context
from hermes_runner.backends.local import LocalBackend
from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.catalog.sandbox import Pool, Sandbox, SessionSpec
from hermes_runner.cluster import messages
from hermes_runner.cluster.bundle import Bundle
from hermes_runner.cluster.messages import Receipt, RemoteCall
from hermes_runner.cluster.node.call_order import CallOrder
from hermes_runner.cluster.node.mailbox import Mailbox, RemoteAnswerer
from hermes_runner.cluster.node.progress import ProgressBuffer
from hermes_runner.cluster.node.project_copy import ProjectCopy, project_folder
from hermes_runner.cluster.node.relay import EventRelay
from hermes_runner.cluster.node.session_files import SessionFiles
from hermes_runner.errors import RunnerError
from hermes_runner.loading.builder import TOOLSETS_SANDBOX, Builder
from hermes_runner.project import state
from hermes_runner.telemetry import status
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import Call, OutdatedError, Reply
from hermes_sandbox.parent.pool import WorkerPool
from hermes_sandbox.policy import Limits
from hermes_sandbox.storage import locks
from hermes_sandbox.storage.scratch import Scratch

CONTROL = "control"  # Ray's threads for all but calls, so that those never wait behind a call
SESSIONS = "sessions"  # the threads that place and end sessions
FILES = "files"  # the threads for workspaces, which can be slow
ASKS = "asks"  # One of these threads waits for what workers ask, and the others bring the answers.
_MAX_ENDED = 4096
_MEASURING_PERIOD = 2.0
_WATCHING_PERIOD = 1.0


@dataclasses.dataclass
class _Slot:
    order: CallOrder = dataclasses.field(default_factory=CallOrder)
    pool: Pool | None = None  # a pool of one worker
    sandbox: Sandbox | None = None  # None for the one that reads toolsets.py
    session: str | None = None
    is_closed: bool = False
    had_jobs: bool = False  # what its latest receipt said

    @property
    def has_jobs(self) -> bool:
        pool = self.pool.sessionless if isinstance(self.pool, SessionPools) else self.pool
        return isinstance(pool, WorkerPool) and pool.has_jobs


def _answer(action: Callable[..., object], *arguments: object) -> bytes:
    """The driver would take an exception for the loss of the node."""
    try:
        return messages.encode({"value": action(*arguments)})
    except FileNotFoundError as error:
        return messages.encode({"missing": (error.errno, error.strerror, error.filename)})
    except (RunnerError, OSError, ValueError, MemoryError) as error:
        return messages.encode({"error": str(error) or type(error).__name__})


def _end_with_parent(parent: int) -> None:
    """Ray takes an unreaped raylet for a live one, and its actors would then keep their workers for ever."""
    while os.getppid() == parent:
        sleep(_WATCHING_PERIOD)
    os._exit(1)


def _rays_paths() -> list[str]:
    paths = (ray.get_runtime_context().get_temp_dir(), "~/.ray", os.environ.get("RAY_AUTH_TOKEN_PATH"))
    return [os.path.realpath(os.path.expanduser(path)) for path in paths if path]


class Actor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[int, _Slot] = {}
        self._ended: OrderedDict[int, None] = OrderedDict()  # the latest slots to go, as messages can come late
        self._slots_lock = threading.Lock()
        self._copies: dict[str, ProjectCopy] = {}
        self._measured: dict[int, status.Status] = {}
        self._measuring_due = 0.0
        self._progress = ProgressBuffer()
        self._mailbox = Mailbox()
        threading.Thread(target=_end_with_parent, args=[os.getppid()], name="hermes-runner watch", daemon=True).start()

    def join(self, version: str, name: str, bundle: Bundle) -> bytes:
        """Unpack the project, and prove that a worker can be confined here."""
        if version != __version__:
            return messages.encode({"refusal": f"it has hermes-runner {__version__}, and the driver has {version}"})
        self._name = name
        try:
            self._start_backend(bundle)
            builder = self._copy(bundle).builder
            self._files = SessionFiles(builder.settings, self._state, self._scratch.root)
            probe, _ = builder.toolsets_reader(builtin_only=True)
            waiting.run(probe.load())
        except (RunnerError, OSError) as error:
            return messages.encode({"refusal": str(error)})
        except FaultError as error:
            fault = error.fault
            if fault.cause is Cause.UNENFORCEABLE:
                refusal = f"a sandbox needs {fault.detail}. Run `hermes runner doctor` there"
            else:
                refusal = f"no worker could start: {fault.detail or fault.cause}"
            return messages.encode({"refusal": refusal})
        return messages.encode({"confinement": probe.confinement})

    def _start_backend(self, bundle: Bundle) -> None:
        own_state, context, drivers = state.writable()[0], ray.get_runtime_context(), bundle.settings.project
        # It is named like a worker's scratch folder, so that no grant can cover it and the next runner removes it.
        self._scratch = Scratch(f"{own_state.scratch}/{locks.owner_prefix()}-code")
        self._scratch.create()
        self._project = project_folder(drivers, own_state)
        self._rays_folders = _rays_paths()
        port = f":{context.gcs_address.rpartition(':')[2]}"
        self._relay = EventRelay(self._scratch.root, self._project, drivers, self._rays_folders, port)
        self._state = own_state
        self._backend = LocalBackend(Context(bundle.settings, own_state, self._relay.warned, lambda: None))

    def _copy(self, bundle: Bundle) -> ProjectCopy:
        """There is another after each reload."""
        if bundle.id not in self._copies:
            root = Scratch(f"{self._scratch.root}/{bundle.id}")
            root.remove()  # A failed attempt may have left it.
            new_builder = functools.partial(
                Builder, state=self._state, backend=self._backend, new_listener=self._relay.listener
            )
            self._copies[bundle.id] = ProjectCopy(bundle, root.root, self._project, new_builder, self._rays_folders)
        return self._copies[bundle.id]

    def run(self, data: bytes, bundle: Bundle | None) -> bytes:
        remote = RemoteCall(*messages.decode(data))
        slot = self._slot(remote.slot)
        if slot.is_closed or not slot.order.take_turn(remote.number, remote.patience):
            return messages.encode(Receipt())
        began, key = monotonic(), (remote.slot, remote.number)
        answerer = RemoteAnswerer(self._mailbox, key) if remote.has_answerer else None
        call = Call(
            remote.name,
            remote.request,
            Limits(*remote.limits),
            on_progress=functools.partial(self._progress.add, key) if remote.wants_progress else None,
            wants_output=remote.wants_output,
            is_current=functools.partial(slot.order.is_current, remote.number),
            read_only=remote.read_only,
            answerer=answerer,
            within=tuple(remote.within),
        )
        try:
            reply = waiting.run(slot.order.until_cancelled(remote.number, self._steps(slot, remote, call, bundle)))
        except FaultError as error:
            reply = Reply(fault=error.fault)
        except OutdatedError:
            return messages.encode(Receipt())
        finally:
            slot.order.finish(remote.number)
            progress = self._progress.finish(key) if remote.wants_progress else []
        if reply.fault:
            reply = reply._replace(fault=self._with_node(reply.fault, slot))
        restarts = slot.pool.restarts if slot.pool else 0
        has_jobs = slot.had_jobs = slot.has_jobs
        reply = self._relay.plain_reply(reply)
        asks = answerer.sent if answerer else 0
        return messages.encode(Receipt(reply, monotonic() - began, restarts, progress, has_jobs, asks))

    def _slot(self, number: int) -> _Slot:
        with self._slots_lock:
            if number in self._ended:
                return _Slot(is_closed=True)
            return self._slots.get(number) or self._slots.setdefault(number, _Slot())

    def _vacate(self, number: int) -> Pool | None:
        with self._slots_lock:
            slot = self._slots.pop(number, None) or _Slot()
            slot.is_closed = True
            self._ended[number] = None
            if len(self._ended) > _MAX_ENDED:
                self._ended.popitem(last=False)
        return slot.pool

    def _steps(self, slot: _Slot, remote: RemoteCall, call: Call, bundle: Bundle | None) -> waiting.Steps[Reply]:
        if slot.pool is None:
            assert bundle and remote.opening, "the driver opens a slot with each call until one has succeeded"
            name, variables, concurrency, session = remote.opening
            slot.pool = self._open(slot, bundle, name, variables, concurrency, session and SessionSpec(*session))
            if slot.sandbox:  # Any sooner, another call would open it too.
                slot.order.allow(slot.sandbox.policy.concurrency)
        if slot.is_closed:
            raise FaultError(Fault(Cause.CANCELLED))
        if remote.request is None:
            return Reply((yield from (slot.sandbox.manifest_pool if slot.sandbox else slot.pool).load(call.is_current)))
        return (yield from slot.pool.call(call))

    def _open(
        self,
        slot: _Slot,
        bundle: Bundle,
        name: str,
        variables: dict[str, str],
        concurrency: int,
        session: SessionSpec | None,
    ) -> Pool:
        slot.session = session.id if session else None
        try:
            with self._lock:
                copy = self._copy(bundle)
                if name == TOOLSETS_SANDBOX:
                    return copy.builder.toolsets_reader()[0]
                if name not in copy.builder.sources:
                    raise RunnerError(f"it has no file for the sandbox {name}")
                sandbox = slot.sandbox = copy.build(name, variables, concurrency, session)
        except (RunnerError, OSError) as error:
            raise FaultError(Fault(Cause.NO_START, f"on the node {self._name}, {error}")) from None
        for path in copy.missing_paths(sandbox):
            remark = f"may read {path}, but the node {self._name} has none: only tool files travel"
            self._relay.listener(sandbox.messages).remarked(remark)
        return sandbox.pool

    def _with_node(self, fault: Fault, slot: _Slot) -> Fault:
        """The trouble may be this node's alone."""
        if fault.cause is Cause.DISK and slot.sandbox:
            fault = dataclasses.replace(fault, home=f"{slot.sandbox.policy.home} on the node {self._name}")
        if fault.trace:
            fault = dataclasses.replace(fault, trace=f"On the node {self._name}:\n{fault.trace}")
        return fault

    @ray.method(concurrency_group=ASKS)
    def take_asks(self) -> bytes:
        return messages.encode(self._mailbox.take())

    @ray.method(concurrency_group=ASKS)
    def answer(self, slot: int, call: int, number: int, body: bytes) -> None:
        self._mailbox.answer(slot, call, number, body)

    @ray.method(concurrency_group=ASKS)
    def change_clock(self, slot: int, call: int, number: int, changes: int) -> None:
        self._mailbox.change_clock(slot, call, number, changes)

    @ray.method(concurrency_group=CONTROL)
    def cancel(self, slot: int, number: int) -> None:
        self._slot(slot).order.cancel(number)

    @ray.method(concurrency_group=CONTROL)
    def withdraw(self, slot: int, number: int) -> None:
        self._slot(slot).order.withdraw(number)

    @ray.method(concurrency_group=CONTROL)
    def report(self, vacated: list[int]) -> bytes:
        """End the workers of slots that the driver is done with, and say what has happened since the last time."""
        for number in vacated:
            if pool := self._vacate(number):
                pool.drain()
        report = {"events": self._relay.take(), "workers": self._workers(), "progress": self._progress.take()}
        return messages.encode({**report, "emptied": self._emptied(), "jobless": self._jobless()})

    def _jobless(self) -> list[tuple[int, int]]:
        """The slots whose jobs have ended, each with the number of calls that it has had."""
        jobless = []
        for number, slot in self._slots.copy().items():
            finished = slot.order.finished
            if slot.had_jobs and finished is not None and not slot.has_jobs:
                jobless.append((number, finished))
        return jobless

    def _emptied(self) -> list[tuple[int, int]]:
        """The sessions' slots whose workers have ended, each with the number of calls that it has had."""
        emptied = []
        for number, slot in self._slots.copy().items():
            finished = slot.order.finished
            if slot.session is not None and finished is not None and not (slot.pool and slot.pool.has_workers):
                emptied.append((number, finished))
        return emptied

    @ray.method(concurrency_group=SESSIONS)
    def end(self, slots: list[int]) -> bytes:
        return _answer(self._end, slots)

    def _end(self, slots: list[int]) -> None:
        """Cancel the slots' calls, and return once their workers have ended."""
        for pool in filter(None, list(map(self._vacate, slots))):
            pool.close()

    @ray.method(concurrency_group=SESSIONS)
    def stamp(self, key: str) -> bytes:
        return _answer(self._files.stamp, key)

    @ray.method(concurrency_group=SESSIONS)
    def claim(self, key: str, stamp: int) -> bytes:
        return _answer(self._files.claim, key, stamp)

    @ray.method(concurrency_group=FILES)
    def sees(self, path: str) -> bytes:
        return _answer(os.path.lexists, path)

    @ray.method(concurrency_group=FILES)
    def add_to_upload(self, upload: str, piece: bytes) -> bytes:
        return _answer(self._files.add_to_upload, upload, piece)

    @ray.method(concurrency_group=FILES)
    def drop_upload(self, upload: str) -> bytes:
        return _answer(self._files.drop_upload, upload)

    @ray.method(concurrency_group=FILES)
    def write_file(self, session: str, path: str, upload: str) -> bytes:
        return _answer(self._files.write_file, session, path, upload)

    @ray.method(concurrency_group=FILES)
    def read_file(self, session: str, path: str) -> bytes:
        return _answer(self._files.workspace(session).read_file, path)

    @ray.method(concurrency_group=FILES)
    def list_files(self, session: str) -> bytes:
        return _answer(self._files.workspace(session).list_files)

    @ray.method(concurrency_group=FILES)
    def forget(self, session: str, bundle: Bundle) -> bytes:
        return _answer(self._forget, session, bundle)

    def _forget(self, session: str, bundle: Bundle) -> None:
        self._end([number for number, slot in self._slots.copy().items() if slot.session == session])
        with self._lock:
            settings = self._copy(bundle).builder.settings
        self._backend.forget(session, settings)

    def _workers(self) -> list[dict[str, Any]]:
        if monotonic() >= self._measuring_due:
            self._measured, self._measuring_due = {}, monotonic() + _MEASURING_PERIOD
        workers = []
        for worker in status.describe_workers(self._backend.supervisor.workers()):
            if usage := self._measured.get(worker["pid"]):
                worker.update(usage, keeper=None)
            if status.measure(worker):
                self._measured[worker["pid"]] = {key: worker[key] for key in ("memory", "cpu_seconds")}
                workers.append(worker)
        return workers

    @ray.method(concurrency_group=CONTROL)
    def close(self) -> bytes:
        """Returns a last report."""
        if not hasattr(self, "_backend"):
            return messages.encode({"events": [], "workers": []})
        self._backend.close()
        self._scratch.remove()
        return messages.encode({"events": self._relay.take(), "workers": []})
