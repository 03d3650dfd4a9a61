"""Takes each call to its tool's sandbox, on any back end, and makes a result and a record of whatever comes back."""

import atexit
import os
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any

from hermes_runner import results
from hermes_runner.catalog import assembly
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.config.settings import Settings
from hermes_runner.project import state
from hermes_runner.results import ErrorType, Failure, Outcome
from hermes_runner.runtime import arguments as wire_arguments
from hermes_runner.runtime import availability, loading
from hermes_runner.runtime.backend import Context, NewBackend
from hermes_runner.runtime.builder import Builder
from hermes_runner.telemetry import status
from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.faults import Cause, Fault, FaultError, describe
from hermes_sandbox.parent.call import Call, OnProgress
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native


class Dispatcher:
    def __init__(
        self, settings: Settings, chosen: Collection[str], warn: Callable[[str], None], new_backend: NewBackend
    ) -> None:
        """It has no tools until it adopts a catalog."""
        self.warn = warn
        self.catalog = Catalog(settings, chosen)
        self.on_change: list[Callable[[], None]] = []  # called, on any thread, when the catalog has been replaced
        self.state, trouble = state.writable()
        if trouble:
            warn(trouble)
        status.clear_dead(self.state.runners)
        self.recorder = Recorder(self.state.log(settings.project), warn)
        self._status = status.StatusFile(self.state.runners, self.describe)
        self._closed = False
        self._reset_threads()
        self.backend = new_backend(Context(settings, self.state, warn, self._upkeep))
        _dispatchers.add(self)

    def _reset_threads(self) -> None:
        """At first, and again in a fork of the host, which has none of its threads."""
        self._closing = native.Lock()
        self._adopting = native.RLock()
        self._poller = availability.Poller(lambda: self.catalog, self._note_availability)
        self.recorder.reset_after_fork()

    # A call.

    def call(
        self,
        name: str,
        arguments: Any,
        context: dict[str, str] | None,
        on_progress: OnProgress | None = None,
        wants_output: bool = False,
    ) -> Steps[Outcome]:
        """Raises for nothing that a tool or a model did."""
        began = monotonic()
        tool = self.catalog.tools.get(name) if type(name) is str else None
        if tool is None:
            name = str(name)
            found = yield from self._retry_load(name)
            if isinstance(found, Failure):
                missing = self.catalog.missing.get(name)
                return self._record(missing.retry if missing else None, name, found.outcome(name), began, arguments)
            tool = found

        sandbox, limits = tool.sandbox, tool.limits
        try:
            if self._closed:
                raise FaultError(Fault(Cause.CANCELLED))
            call = Call(name, wire_arguments.pack(arguments, limits.input), context, limits)
            if on_progress:
                call.on_progress = self._catching_errors(on_progress, sandbox)
            if wants_output:
                call.wants_output = True
            body = yield from sandbox.pool.call(call)
            outcome = results.from_handler(body, limits.output)
            if wants_output and outcome.own_error is not None:
                outcome = outcome._replace(printed=call.output)
            if tool.registration.unavailable:
                self._note_availability(sandbox, {name: ""})
        except FaultError as error:
            outcome = self._failure(tool, error.fault).outcome(name)
        except (GeneratorExit, KeyboardInterrupt):
            failure = Failure(ErrorType.CANCELLED, f"{name} was cancelled by its caller")
            self._record(sandbox, name, failure.outcome(name), began, arguments)
            raise
        return self._record(sandbox, name, outcome, began, arguments)

    def _catching_errors(self, on_progress: OnProgress, sandbox: Sandbox) -> OnProgress:
        has_failed = False

        def report(message: str, done: float | None, total: float | None) -> None:
            nonlocal has_failed
            try:
                on_progress(message, done, total)
            except Exception as error:  # the call's work is under way, and mustn't be lost to this
                if not has_failed:
                    has_failed = True
                    self.warn(f"on_progress raised {describe(error)} during a call to {sandbox.name}.")

        return report

    def _retry_load(self, name: str) -> Steps[Tool | Failure]:
        """A file that failed to load is tried again, as often as its pool's back-off allows."""
        catalog = self.catalog
        missing = catalog.missing.get(name)
        if missing is None:
            return catalog.tools.get(name) or catalog.unknown(name)
        if missing.retry is None:
            return missing.failure
        sandbox = yield from loading.load(missing.retry)
        if sandbox.fault:
            return sandbox.messages.failure(sandbox.fault, name, sandbox.policy.limits)
        self._update(sandbox)
        return (yield from self._retry_load(name))

    def _failure(self, tool: Tool, fault: Fault) -> Failure:
        name = tool.registration.name
        failure = tool.sandbox.messages.failure(fault, name, tool.limits)
        if fault.rejection == ErrorType.UNAVAILABLE:
            self._note_availability(tool.sandbox, {name: fault.detail})
            return replace(failure, hint=tool.variables_hint)
        return failure

    def _record(self, sandbox: Sandbox | None, name: str, outcome: Outcome, began: float, arguments: Any) -> Outcome:
        seconds = monotonic() - began
        if self.catalog.settings.runner.log_arguments:
            self.recorder.called(sandbox, name, outcome, seconds, wire_arguments.as_text(arguments))
        elif sandbox and outcome.failure is None and outcome.own_error is None:
            self.recorder.succeeded(sandbox.source.name, name, seconds)
        else:
            self.recorder.called(sandbox, name, outcome, seconds)
        if self._closed or not self.backend.does_upkeep:
            self._upkeep()
        return outcome

    # The catalog.

    def new_loader(self, settings: Settings) -> loading.Loader:
        builder = Builder(settings, self.state, self.backend, self.recorder.listener)
        return loading.Loader(builder, self.catalog.chosen, self.recorder)

    def adopt(self, catalog: Catalog) -> None:
        """Serve calls from it from now on. Calls on sandboxes that are no longer wanted finish first."""
        with self._adopting:
            previous, self.catalog = self.catalog, catalog
            pools = {sandbox.pool for sandbox in catalog.sandboxes.values()}
            for sandbox in previous.sandboxes.values():
                if sandbox.pool not in pools:
                    sandbox.pool.drain()
            self.backend.adopt(catalog)
            for listener in list(self.on_change):
                listener()
        if self.backend.isolates and not self._closed:  # otherwise tool code would run on a thread of the host's
            self._poller.start()
        self._upkeep()

    def _update(self, sandbox: Sandbox) -> None:
        """After a change in one sandbox, unless a reload has replaced it meanwhile."""
        with self._adopting:
            catalog = self.catalog
            current = catalog.sandboxes.get(sandbox.name)
            if current and current.pool is sandbox.pool:
                self.adopt(assembly.assemble(replace(catalog, sandboxes={**catalog.sandboxes, sandbox.name: sandbox})))

    def _note_availability(self, asked: Sandbox, reasons: Mapping[str, object]) -> None:
        with self._adopting:
            current = self.catalog.sandboxes.get(asked.name)
            if current and current.pool is asked.pool:
                updated = availability.updated(current, reasons)
                if updated.registrations != current.registrations:
                    self._update(updated)

    # Status, and the end.

    def describe(self) -> status.Status:
        catalog = self.catalog
        return {
            "project": str(catalog.settings.project),
            "toolsets": list(catalog.chosen),
            "confinement": catalog.settings.runner.confinement if self.backend.isolates else "none",
            **self.backend.describe(),
            "sandboxes": status.describe_sandboxes(catalog, self.recorder.stats),
        }

    def _upkeep(self) -> None:
        queued = [sandbox for sandbox in self.catalog.sandboxes.values() if sandbox.pool.backlog.calls]
        for sandbox in queued:
            self.recorder.check_backlog(sandbox)
        self.recorder.flush()
        revision = self.backend.revision(), [sandbox.pool.backlog.calls for sandbox in queued]
        with self.recorder.lock:
            self._status.update((id(self.catalog), self.recorder.changes, revision))

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._poller.stop()
            self.backend.close()
            with self.recorder.lock:
                self._status.remove()
            _dispatchers.discard(self)
        self.recorder.flush()


_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


@atexit.register
def close_all() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher.close()


def _reset_in_fork() -> None:
    for dispatcher in _dispatchers:
        dispatcher._reset_threads()


os.register_at_fork(after_in_child=_reset_in_fork)
