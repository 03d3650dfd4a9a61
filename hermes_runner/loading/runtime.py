"""What one runner has running: its back end, its catalog, its log and its status file."""

import atexit
import contextlib
import functools
import json
import os
import weakref
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from hermes_runner.backends.backend import Context, NewBackend
from hermes_runner.backends.local import LocalBackend
from hermes_runner.catalog import lint
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind
from hermes_runner.config.settings import Settings
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.loading.builder import Builder
from hermes_runner.loading.current_catalog import CurrentCatalog
from hermes_runner.loading.loader import Loader
from hermes_runner.project import state
from hermes_runner.protocol import asks
from hermes_runner.telemetry import status
from hermes_runner.telemetry.events import OnEvent
from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.system import native

_MOST_UNHEARD, _LONGEST_UNHEARD = 50, 16_000


class Dependent(Protocol):
    """Something that lasts as long as a runtime, such as its sessions or its reloader."""

    def close(self) -> None: ...

    def reset_after_fork(self) -> None: ...


class Notice(NamedTuple):
    """A server's notification that belongs to no call."""

    sandbox: str
    session: str | None  # whose own worker it comes from
    server: int
    method: str
    params: bytes


class Runtime:
    def __init__(
        self,
        settings: Settings,
        chosen: Collection[str],
        warn: Callable[[str], None],
        new_backend: NewBackend,
        on_event: OnEvent | None = None,
    ) -> None:
        """It has no tools until it adopts a catalog."""
        self.warn = warn
        self.state, trouble = state.writable()
        if trouble:
            warn(trouble)
        status.clear_dead(self.state.runners)
        self.recorder = Recorder(self.state.log(settings.project), warn, on_event)
        self.dependents: list[Dependent] = []
        self.on_upkeep: list[Callable[[], None]] = []
        self.on_notice: list[Callable[[Notice], None]] = []  # These are called on any thread, and mustn't block.
        self._unheard: deque[tuple[ErrorMessages, bytes]] = deque(maxlen=_MOST_UNHEARD)
        self.is_closed = False
        self._status = status.StatusFile(self.state.runners, self._describe)
        self._closing = native.Lock()
        self.backend = new_backend(Context(settings, self.state, warn, self.upkeep))
        self.current = CurrentCatalog(Catalog(settings, chosen), self.backend, self.upkeep)
        _runtimes.add(self)

    @property
    def catalog(self) -> Catalog:
        return self.current.catalog

    def new_builder(self, settings: Settings) -> Builder:
        new_listener = functools.partial(self.recorder.listener, on_notice=self._noticed)
        return Builder(settings, self.state, self.backend, new_listener)

    def add_hearer(self, on_notice: Callable[[Notice], None]) -> None:
        """The first is also given what servers logged as they started, before any client could listen."""
        self.on_notice.append(on_notice)
        while self._unheard:
            self._noticed(*self._unheard.popleft())

    def _noticed(self, origin: ErrorMessages, message: bytes) -> None:
        ask = asks.decode(message)
        if ask and ask.name == asks.LISTS_CHANGED:
            self.current.note_lists_changed(origin.sandbox, origin.session)
        elif not self.on_notice:
            if ask and ask.name == "notifications/message" and len(message) <= _LONGEST_UNHEARD:
                self._unheard.append((origin, message))
        else:
            from hermes_runner.results import server_messages  # It imports msgspec.

            if notification := server_messages.notification(message, origin.policy.secrets):
                for listener in list(self.on_notice):
                    with contextlib.suppress(Exception):  # This thread is in the middle of a worker's replies.
                        listener(Notice(origin.sandbox, origin.session, *notification))

    def new_loader(self, settings: Settings, lazy: bool = False) -> Loader:
        return Loader(self.new_builder(settings), self.catalog.chosen, self.recorder, lazy)

    def warn_of_missing_paths(self, catalog: Catalog) -> None:
        """A cluster's workers are elsewhere, and its nodes check for themselves."""
        if isinstance(self.backend, LocalBackend):
            for problem in lint.missing_paths(catalog, catalog.sandboxes):
                if problem.kind is Kind.MISSING_PATH:
                    self.warn(str(problem))

    def describe(self) -> status.Status:
        """What `hermes runner status --json` shows for it, as plain data of its own."""
        self.recorder.flush()
        with self.recorder.lock:
            content = json.loads(json.dumps(self._status.content()))
        return status.measured(content)

    def upkeep(self) -> None:
        """The back end calls this a few times a second, so that no call has to write the log or the status."""
        for work in self.on_upkeep:
            work()
        queued = [sandbox for sandbox in self.catalog.sandboxes.values() if sandbox.pool.backlog.calls]
        for sandbox in queued:
            self.recorder.check_backlog(sandbox)
        self.recorder.flush()
        revision = self.backend.revision(), [sandbox.pool.backlog.calls for sandbox in queued]
        with self.recorder.lock:
            self._status.update((id(self.catalog), self.recorder.changes, revision))

    def close(self) -> None:
        with self._closing:
            self.is_closed = True
            for dependent in self.dependents:
                dependent.close()
            self.current.close()
            self.backend.close()
            with self.recorder.lock:
                self._status.remove()
            _runtimes.discard(self)
        self.recorder.close()

    def reset_after_fork(self) -> None:
        """A fork of the host has none of its threads."""
        self._closing = native.Lock()
        self.current.reset_after_fork()
        self.recorder.reset_after_fork()
        for dependent in self.dependents:
            dependent.reset_after_fork()

    def _describe(self) -> status.Status:
        catalog = self.catalog
        return {
            "project": str(catalog.settings.project),
            "toolsets": list(catalog.chosen),
            "confinement": catalog.settings.runner.confinement if self.backend.isolates else "none",
            **self.backend.describe(),
            "sandboxes": status.describe_sandboxes(catalog, self.recorder.stats),
        }


_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()


@atexit.register
def close_all() -> None:
    for runtime in list(_runtimes):
        runtime.close()


def _reset_in_fork() -> None:
    for runtime in _runtimes:
        runtime.reset_after_fork()


os.register_at_fork(after_in_child=_reset_in_fork)
