"""Brings in the servers that a runner began without: those that were slow to start, and those that failed to."""

import contextlib
import functools
from _thread import LockType
from collections.abc import Mapping

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.errors import RunnerError
from hermes_runner.loading.loader import STILL_STARTING
from hermes_runner.loading.runtime import Runtime
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


class LateServers:
    """Each has a thread of its own until it has loaded, since one that hangs mustn't hold up another."""

    def __init__(self, runtime: Runtime, starting: Mapping[str, Steps[Sandbox]]) -> None:
        """`starting` has the rest of each load that the runner didn't wait for."""
        self._runtime = runtime
        self._starting = {name: (runtime.catalog.sandboxes[name], steps) for name, steps in starting.items()}
        self._inherited: list[object] = []
        self._open = native.Lock()
        self._open.acquire()
        self._threads: dict[str, LockType] = {}  # A sandbox's is held while it has a thread.
        runtime.dependents.append(self)
        runtime.current.on_change.append(self._look)
        self._look()

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # It is closed already.
            self._open.release()

    def reset_after_fork(self) -> None:
        """A fork has workers of its own, so it starts its own copies."""
        self._inherited += self._starting.values()  # Collecting one would end its worker, which is the parent's.
        self._starting, self._threads = {}, {}
        self._look()

    def _look(self) -> None:
        for name in filter(self._missing, self._runtime.catalog.sandboxes):
            has_thread = self._threads.setdefault(name, native.Lock())
            if has_thread.acquire(blocking=False):
                try:
                    native.Thread(functools.partial(self._bring_in, name))
                except RuntimeError:  # No thread can be had now. The next change of the catalog tries again.
                    has_thread.release()

    def _missing(self, name: str) -> Sandbox | None:
        sandbox = self._runtime.catalog.sandboxes.get(name)
        is_missing = sandbox and sandbox.fault and sandbox.source.is_toolset and not self._runtime.is_closed
        return sandbox if is_missing else None

    def _bring_in(self, name: str) -> None:
        if name in self._starting:
            first, steps = self._starting[name]
            self._take(first, waiting.run(steps))
            del self._starting[name]
        pause = _FIRST_PAUSE
        while self._missing(name):
            if self._open.acquire(timeout=pause):
                self.close()  # This wakes the next thread.
                return
            pause = min(2 * pause, _LONGEST_PAUSE)
            with contextlib.suppress(RunnerError, OSError):  # The project may be in the middle of an edit.
                if before := self._missing(name):
                    loader = self._runtime.new_loader(self._runtime.catalog.settings)
                    self._take(before, waiting.run(loader.start(before)))
        self._threads[name].release()
        self._look()  # It may have failed again just now.

    def _take(self, before: Sandbox, loaded: Sandbox) -> None:
        runtime = self._runtime
        if runtime.is_closed or (loaded.fault and before.fault is not STILL_STARTING):  # That has been reported.
            return
        known = runtime.catalog.problems
        latest = runtime.current.admit(before, loaded)
        if latest is None or latest.fault == before.fault:
            return
        if latest.fault:
            runtime.recorder.load_failed(latest.messages, latest.fault)
        news = [str(problem) for problem in runtime.catalog.problems if problem not in known and not problem.expected]
        if not latest.fault:
            news.insert(0, f"{latest.messages.shown} has started, and its tools are now offered.")
        for message in news:
            with contextlib.suppress(Exception):  # It calls the host's code.
                runtime.warn(message)
