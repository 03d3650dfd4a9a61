"""What all of a runner's sandboxes share: the launcher, the monitor, and the cap on workers."""

import os
import signal
import weakref

from hermes_sandbox.parent import launcher
from hermes_sandbox.parent.launcher import Launcher
from hermes_sandbox.parent.monitor import Listener, Monitor
from hermes_sandbox.parent.scheduler import Scheduler
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.platform import processes
from hermes_sandbox.storage import locks
from hermes_sandbox.storage.scratch import Scratch
from hermes_sandbox.system import native

_CLOSING_PATIENCE = 2.0


class Supervisor:
    """Starts nothing until a worker is needed. In a fork of the host it starts over, with workers of its own."""

    def __init__(
        self,
        scratch_folder: str,
        listener: Listener,
        *,
        imports: tuple[str, ...],
        heavy_imports: tuple[str, ...] = (),
        max_workers: int = 128,
        queue_timeout: float = 300.0,
    ) -> None:
        self.listener = listener
        self.wants_heavy_imports = False
        self._scratch_folder = scratch_folder
        self._imports = (imports, heavy_imports)
        self._capacity = (max_workers, queue_timeout)
        self._start_over()
        _supervisors.add(self)

    def _start_over(self) -> None:
        self.scheduler = Scheduler(*self._capacity)
        self.monitor: Monitor | None = None
        self.launcher_trouble = "it gave no reason"  # why the last one ended
        self.launchers_killed = 0
        self._launcher: Launcher | None = None
        self._lock = native.Lock()
        self._owner = locks.owner_prefix()

    @property
    def launcher_pid(self) -> int | None:
        return self._launcher.pid if self._launcher else None

    def new_scratch(self) -> Scratch:
        return Scratch(os.path.join(self._scratch_folder, f"{self._owner}-{os.urandom(6).hex()}"))

    def open(self, worker: Worker) -> None:
        """Ask the launcher for the worker's processes. Raises OSError if the machine has run out of something."""
        with self._lock:
            if self.scheduler.closed:
                raise BrokenPipeError("the runner is closed")
            if self.monitor is None:
                self.monitor = Monitor(self.scheduler, self.listener)
            running = self._live_launcher()
            control = worker.open(lambda fds: running.spawn(fds, self.wants_heavy_imports))
            self.monitor.watch(worker, control)

    def nudge_launcher(self) -> None:
        """In case someone has stopped it."""
        with self._lock:
            if self._launcher:
                self._launcher.resume()

    def _live_launcher(self) -> Launcher:
        if self._launcher and (last_words := self._launcher.last_words()) is not None:
            dead, self._launcher = self._launcher, None
            code = dead.close()
            if last_words or code is not None:
                self.launcher_trouble = last_words or f"it {processes.ending(code or 0)}"
            self.launchers_killed += code == -signal.SIGKILL and not last_words
        if self._launcher is None:
            early = launcher.head_start
            self._launcher = early.pop() if early and early[-1].imports == self._imports else Launcher(*self._imports)
        return self._launcher

    def workers(self) -> list[Worker]:
        return self.monitor.workers() if self.monitor else []

    def printed(self, sandbox: str) -> str:
        """What the sandbox's workers printed in their latest calls."""
        controls = [worker.control for worker in self.workers() if worker.sandbox == sandbox and worker.control]
        for control in controls:
            control.absorb()
            if text := control.take_printed():
                self.listener.printed(sandbox, text)
        return "".join(control.printed for control in controls)

    def close(self) -> None:
        """End every process. Calls in progress fail as cancelled."""
        with self._lock:
            self.scheduler.close()
            monitor, running, self._launcher = self.monitor, self._launcher, None
        if running:
            running.resume()
        if monitor:
            monitor.close()
        if running:
            running.close(_CLOSING_PATIENCE)


_supervisors: weakref.WeakSet[Supervisor] = weakref.WeakSet()


def _start_over_in_fork() -> None:
    for supervisor in _supervisors:
        if not supervisor.scheduler.closed:
            supervisor._start_over()


os.register_at_fork(after_in_child=_start_over_in_fork)
