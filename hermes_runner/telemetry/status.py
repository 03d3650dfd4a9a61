"""One JSON file for each live runner. The runner replaces its own, and anyone of that user's can read them all."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.project import state
from hermes_runner.telemetry import enforcement
from hermes_runner.telemetry.stats import Stats
from hermes_sandbox.parent.exchange import Exchange
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.parent.worker_state import WorkerState
from hermes_sandbox.storage import locks
from hermes_sandbox.system import descriptors

VERSION = 1
_SHARE_OF_TIME = 0.01  # the most that writing it may take, however many sandboxes there are

Status = dict[str, Any]


class StatusFile:
    def __init__(self, folder: Path, describe: Callable[[], Status]) -> None:
        self._folder = folder
        self._describe = describe
        self._id = os.urandom(4).hex()  # a process can have several runners
        self._began = time.time()
        self._written: object = None
        self._due = 0.0
        self._held: tuple[int, int] | None = None  # the process that holds the file, and its descriptor

    @property
    def _path(self) -> Path:
        return self._folder / f"{locks.owner_prefix()}-{self._id}.json"

    def content(self) -> Status:
        return {"v": VERSION, "pid": os.getpid(), "started": self._began, **self._describe()}

    def update(self, signature: object) -> None:
        """Write it, unless `signature` shows that nothing has changed. A failure waits for the next time."""
        if signature == self._written or time.monotonic() < self._due:
            return
        cpu_before, path = time.thread_time(), self._path
        draft = path.with_suffix(".tmp")
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            draft.write_text(json.dumps(self.content()))
            with self._holding(draft):
                draft.replace(path)
            self._written = signature
        self._due = time.monotonic() + (time.thread_time() - cpu_before) / _SHARE_OF_TIME

    def remove(self) -> None:
        self._due = float("inf")
        for path in (self._path, self._path.with_suffix(".tmp")):
            with contextlib.suppress(OSError):
                path.unlink()
        self._let_go()

    @contextlib.contextmanager
    def _holding(self, draft: Path) -> Iterator[None]:
        """The file that it replaces stays held until it has."""
        fd = locks.hold(str(draft))
        try:
            yield
        finally:
            self._let_go()
            self._held = None if fd is None else (os.getpid(), fd)

    def _let_go(self) -> None:
        held, self._held = self._held, None
        if held and held[0] == os.getpid():  # a fork has closed its copy
            descriptors.close(held[1])


def describe_workers(workers: Iterable[Worker]) -> list[Status]:
    epoch = time.time() - time.monotonic()
    described = []
    for worker in workers:
        link, now = worker.link, worker.state
        if not link.worker_pid or link.ended or now is WorkerState.DEAD:
            continue
        calls = [call for call in list(worker.unanswered.values()) if call.name]
        described.append(
            {
                "pid": link.worker_pid,
                "keeper": link.keeper.pid if link.keeper else None,
                "cgroup": link.leaf.folder if link.leaf else None,
                "sandbox": worker.sandbox,
                "state": now if now in (WorkerState.STARTING, WorkerState.IDLE) else WorkerState.BUSY,
                "tool": calls[0].name if calls else None,
                "since": epoch + (calls[0].sent_at if calls else worker.since),
                "memory_limit": worker.policy.limits.memory,
                "calls": [_describe_call(call, epoch) for call in calls],
            }
        )
    return described


def _describe_call(call: Exchange, epoch: float) -> Status:
    report = call.progress
    progress = report and {"message": report.message, "done": report.done, "total": report.total}
    return {"tool": call.name, "since": epoch + call.sent_at, "progress": progress}


def describe_sandboxes(catalog: Catalog, stats: Mapping[str, Stats]) -> list[Status]:
    settings = catalog.settings
    described = []
    for name, sandbox in catalog.sandboxes.items():
        pool, policy = sandbox.pool, sandbox.policy
        own_limits = {tool.name: settings.tools.get(tool.name) for tool in sandbox.registrations}
        described.append(
            {
                "name": name,
                **(stats.get(name) or Stats()).describe(),
                "restarts": pool.restarts,
                "waiting": pool.backlog.calls,
                "max_workers": policy.workers,
                "concurrency": policy.concurrency,
                "fresh": policy.fresh,
                "limits": vars(policy.limits),
                "tool_limits": {
                    tool: {key: settings.overrides.get(key, value) for key, value in limits.items()}
                    for tool, limits in own_limits.items()
                    if limits
                },
                "unenforced": list(pool.confinement.missing) if pool.confinement else [],
            }
        )
    return described


def clear_dead(folder: Path) -> list[Path]:
    """Remove the files of runners that were killed. Returns those of the live ones that this process can see."""
    for path in locks.abandoned(str(folder)):
        with contextlib.suppress(OSError):
            os.unlink(path)
    with contextlib.suppress(OSError):
        return [path for path in sorted(folder.glob("*.json")) if locks.owner_is_visible(path.name)]
    return []


def live_runners() -> list[Status]:
    """The live runners. Memory and CPU are measured here, which costs them nothing and works if one hangs."""
    runners = []
    for path in (path for folder in state.readable() for path in clear_dead(folder.runners)):
        with contextlib.suppress(OSError, ValueError):
            runners.append(measured(json.loads(path.read_text())))
    return sorted(runners, key=lambda runner: runner["started"])


def measured(runner: Status) -> Status:
    runner["workers"] = [worker for worker in runner["workers"] if measure(worker)]
    if runner["confinement"] != "none":
        runner.update(enforcement.of(cgroup=bool(runner.get("cgroup")))._asdict())
    return runner


def measure(worker: Status) -> bool:
    """False if the worker has ended since the file was written."""
    for timed in (worker, *worker["calls"]):
        timed["seconds"] = max(time.time() - timed["since"], 0)
    if (keeper := worker.pop("keeper", None)) is None:  # The worker is on another machine, which has measured it.
        return "memory" in worker
    try:
        pids, memory, cpu = _figures(worker, keeper)
    except OSError:  # Its runner is about to end it.
        return False
    worker.update(memory=memory, cpu_seconds=round(cpu, 3))
    return worker["pid"] in pids


def _figures(worker: Status, keeper: int) -> tuple[list[int], int, float]:
    """A worker's processes, their memory and their CPU time."""
    from hermes_sandbox.cgroups.leaf import Leaf
    from hermes_sandbox.parent import usage

    if worker["cgroup"]:
        leaf = Leaf(worker["cgroup"])
        return leaf.pids(), leaf.memory(), leaf.cpu()
    used = usage.measure(keeper, exact_above=worker["memory_limit"])
    return used.pids, used.memory, used.cpu
