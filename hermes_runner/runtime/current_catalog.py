"""The catalog that calls are served from. A reload replaces it, and so does news of one sandbox's tools."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from hermes_runner.catalog import assembly
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.results import Failure
from hermes_runner.runtime import availability, loading
from hermes_runner.runtime.backend import Backend
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native


class CurrentCatalog:
    def __init__(self, catalog: Catalog, backend: Backend, upkeep: Callable[[], None]) -> None:
        self.catalog = catalog
        self.on_change: list[Callable[[], None]] = []  # called, on any thread, when the catalog has been replaced
        self._backend = backend
        self._upkeep = upkeep
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = native.RLock()
        self._poller = availability.Poller(lambda: self.catalog, self.note_availability)

    def adopt(self, catalog: Catalog) -> None:
        """Serve calls from it from now on. Calls on sandboxes that are no longer wanted finish first."""
        with self._lock:
            previous, self.catalog = self.catalog, catalog
            pools = {sandbox.pool for sandbox in catalog.sandboxes.values()}
            for sandbox in previous.sandboxes.values():
                if sandbox.pool not in pools:
                    sandbox.pool.drain()
            self._backend.adopt(catalog)
            for listener in list(self.on_change):
                listener()
        if self._backend.isolates:  # otherwise tool code would run on a thread of the host's
            self._poller.start()
        self._upkeep()

    def update(self, change: Callable[[Catalog], Catalog]) -> None:
        """Adopt a catalog that is made from the current one, with no other adopted in between."""
        with self._lock:
            self.adopt(change(self.catalog))

    def find_by_loading(self, name: str) -> Steps[Tool | Failure]:
        """A file that failed to load is tried again, as often as its pool's back-off allows."""
        catalog = self.catalog
        missing = catalog.missing.get(name)
        if missing is None:
            return catalog.tools.get(name) or catalog.unknown(name)
        if missing.retry is None:
            return missing.failure
        sandbox = yield from loading.load(missing.retry)
        if sandbox.fault and self._latest(sandbox):
            return sandbox.messages.failure(sandbox.fault, name, sandbox.policy.limits)
        with self._lock:
            if self._latest(sandbox):
                self._replace(sandbox)
        return (yield from self.find_by_loading(name))

    def note_availability(self, asked: Sandbox, reasons: Mapping[str, object]) -> None:
        with self._lock:
            if latest := self._latest(asked):
                updated = availability.updated(latest, reasons)
                if updated.registrations != latest.registrations:
                    self._replace(updated)

    def note_report(self, asked: Sandbox, report: bytes) -> None:
        with self._lock:
            latest = self._latest(asked)
            if latest and (changed := loading.if_changed(latest, report)):
                self._replace(changed)

    def close(self) -> None:
        self._poller.stop()

    def _latest(self, sandbox: Sandbox) -> Sandbox | None:
        """That sandbox as the catalog has it now. None if a reload has replaced it."""
        latest = self.catalog.sandboxes.get(sandbox.name)
        return latest if latest and latest.pool is sandbox.pool else None

    def _replace(self, sandbox: Sandbox) -> None:
        sandboxes = {**self.catalog.sandboxes, sandbox.name: sandbox}
        self.adopt(assembly.assemble(replace(self.catalog, sandboxes=sandboxes)))
