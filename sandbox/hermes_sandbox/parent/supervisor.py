"""What all of a runner's sandboxes share: the launcher, the monitor, and the scheduler."""

import os
import signal
import weakref
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent import launcher
from hermes_sandbox.parent.launcher import Launcher
from hermes_sandbox.parent.monitor import Monitor
from hermes_sandbox.parent.scheduler import Scheduler
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.parent.worker_state import WorkerState
from hermes_sandbox.platform import processes
from hermes_sandbox.storage import locks
from hermes_sandbox.storage.scratch import Scratch
from hermes_sandbox.system import native

if TYPE_CHECKING:
    from hermes_sandbox.cgroups.subtree import Subtree
    from hermes_sandbox.parent.gateways import Gateways

_CLOSING_TIMEOUT = 2.0


class Supervisor:
    """Starts nothing until a worker is needed. In a fork of the host it starts over, with workers of its own."""

    def __init__(
        self,
        scratch_folder: str,
        *,
        imports: tuple[str, ...],
        heavy_imports: tuple[str, ...] = (),
        upkeep: Callable[[], None] = lambda: None,
    ) -> None:
        """`upkeep` is called on the monitor's thread, a few times a second."""
        self.queue_timeout = 300.0
        self.wants_heavy_imports = False
        self.uses_cgroups = False
        self.standing_gateways: Collection[str] = ()  # the sandboxes whose gateways stay while they have no worker
        self._scratch_folder = scratch_folder
        self._imports = (imports, heavy_imports)
        self._max_workers = 128
        self._upkeep = upkeep
        self._reset_threads()
        _supervisors.add(self)

    def _reset_threads(self) -> None:
        self.scheduler: Scheduler[Worker] = Scheduler(self._max_workers)
        self.monitor: Monitor | None = None
        self.launcher_trouble = "it gave no reason"  # why the last one ended
        self.launchers_killed = 0
        self.subtree: Subtree | None = None
        self._launcher: Launcher | None = None
        self._gateways: Gateways | None = None
        self._exclusive: list[Worker] = []
        self._lock = native.Lock()
        self._owner = locks.owner_prefix()

    def set_max_workers(self, max_workers: int) -> None:
        self._max_workers = max_workers
        self.scheduler.set_max_workers(max_workers)

    @property
    def launcher_pid(self) -> int | None:
        return self._launcher.pid if self._launcher else None

    def workers(self) -> list[Worker]:
        """The open workers. Each is listed until its keeper has ended."""
        return self.monitor.workers() if self.monitor else []

    def has_ending_workers(self) -> bool:
        return any(worker.state is WorkerState.DEAD for worker in self.workers())

    def claim_home(self, worker: Worker) -> list[Worker]:
        """Returns the workers that claimed it earlier, and have yet to end."""
        with self._lock:
            earlier = [other for other in self._exclusive if not other.has_ended]
            self._exclusive = [*earlier, worker]
        return [
            other for other in earlier if (other.sandbox, other.policy.home) == (worker.sandbox, worker.policy.home)
        ]

    def new_scratch(self) -> Scratch:
        return Scratch(os.path.join(self._scratch_folder, f"{self._owner}-{os.urandom(6).hex()}"))

    def use_cgroups(self) -> "Subtree":
        """Each worker from now on gets a cgroup. Raises OSError if there is no subtree to make them in."""
        from hermes_sandbox.cgroups.subtree import Subtree

        self.subtree = self.subtree or Subtree()
        self.uses_cgroups = True
        return self.subtree

    def open(self, worker: Worker, lent: tuple[int, ...] = ()) -> None:
        """Ask the launcher for the worker's processes. Raises OSError if the machine has run out of something."""
        with self._lock:
            if self.scheduler.closed:
                raise FaultError(Fault(Cause.CANCELLED))
            if self.monitor is None:
                self.monitor = Monitor(self.scheduler, self._upkeep)
            running = self._live_launcher()
            without_pidfd = sum(other.link.keeper is None for other in self.workers())
            worker.open(lambda fds: running.spawn((*fds, *lent), self.wants_heavy_imports), without_pidfd)
            self.monitor.watch(worker)
            if self.uses_cgroups:
                worker.link.leaf = self.use_cgroups().new_leaf()  # a fork of the host has no subtree yet
                worker.link.leaf.create(worker.policy)

    def gateways(self) -> "Gateways":
        from hermes_sandbox.parent.gateways import Gateways  # it imports ssl

        with self._lock:
            if self.scheduler.closed:
                raise FaultError(Fault(Cause.CANCELLED))
            self._gateways = self._gateways or Gateways(self.new_scratch(), lambda name: name in self.standing_gateways)
            return self._gateways

    def wake_monitor_if_idle(self) -> None:
        monitor = self.monitor
        if monitor and monitor.is_idle:
            monitor.wake()

    def wake_monitor(self) -> None:
        if self.monitor:
            self.monitor.wake()

    def nudge_launcher(self) -> None:
        """Resume the launcher, in case someone has stopped it."""
        with self._lock:
            if self._launcher:
                self._launcher.resume()

    def close(self) -> None:
        """End every process. Calls in progress fail as cancelled."""
        with self._lock:
            for worker in self.scheduler.close():
                worker.kill(Fault(Cause.CANCELLED))
            running, self._launcher = self._launcher, None
            subtree, self.subtree = self.subtree, None
        if running:
            running.resume()
        if self.monitor:
            self.monitor.close()
        if running:
            running.close(_CLOSING_TIMEOUT)
        if self._gateways:
            self._gateways.close()
        if subtree:
            subtree.release()

    def _live_launcher(self) -> Launcher:
        last_words = self._launcher.last_words() if self._launcher else None
        if self._launcher and last_words is not None:
            dead, self._launcher = self._launcher, None
            self._note_end(last_words, dead.close())
        if self._launcher is None:
            early = launcher.head_start
            if early and early[-1].imports == self._imports:
                self._launcher = early.pop()
            else:
                self._launcher = Launcher(*self._imports)
        return self._launcher

    def _note_end(self, last_words: str, exit_code: int | None) -> None:
        if last_words:
            self.launcher_trouble = last_words
        elif exit_code is not None:
            self.launcher_trouble = f"it {processes.ending(exit_code)}"
            if exit_code == -signal.SIGKILL:
                self.launchers_killed += 1


_supervisors: weakref.WeakSet[Supervisor] = weakref.WeakSet()


def _reset_in_fork() -> None:
    for supervisor in _supervisors:
        was_closed = supervisor.scheduler.closed
        for worker in supervisor.workers():
            worker.disown()
        supervisor._reset_threads()
        supervisor.scheduler.closed = was_closed


os.register_at_fork(after_in_child=_reset_in_fork)
