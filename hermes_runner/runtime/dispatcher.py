"""What a `Runner` runs on: one project's catalog and workers on this machine, and the path of a call through them."""

import atexit
import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from hermes_runner import results
from hermes_runner.catalog import catalog, lint
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.error_messages import unenforceable
from hermes_runner.catalog.sandboxes import Sandbox, Sandboxes, Workers
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config.settings import Settings
from hermes_runner.project import state
from hermes_runner.results import ErrorType, Failure, Outcome
from hermes_runner.runtime import arguments as wire_arguments
from hermes_runner.runtime import availability, loading, preload
from hermes_runner.telemetry import status
from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.pool import Pool
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Policy, Program
from hermes_sandbox.storage import scratch
from hermes_sandbox.system import native


class Engine:
    def __init__(
        self,
        settings: Settings,
        chosen: Collection[str],
        warn: Callable[[str], None],
        isolated: bool = True,
        recorder: Recorder | None = None,
    ) -> None:
        """Loads nothing until `survey`."""
        self.settings = settings
        self.chosen = chosen
        self.warn = warn
        self.isolated = isolated
        self.catalog = Catalog(ToolsetGraph({}))
        self.on_change: list[Callable[[], None]] = []  # called, on any thread, when the catalog has been replaced
        self.sandboxes: Sandboxes | None = None
        self.state, trouble = state.writable()
        if trouble:
            warn(trouble)
        status.clear_dead(self.state.runners)
        scratch.remove_abandoned(str(self.state.scratch))
        self.recorder = recorder or Recorder(self.state.log(settings.project), warn, self._publish)
        self.supervisor = Supervisor(
            str(self.state.scratch),
            self.recorder,
            imports=preload.IMPORTS,
            heavy_imports=preload.HEAVY_IMPORTS,
            max_workers=settings.runner.max_workers,
            queue_timeout=settings.runner.queue_timeout,
        )
        self._status = status.StatusFile(self.state.runners, self.describe)
        self._closed = False
        self._closing = native.Lock()
        self._adopting = native.RLock()
        self._poller = availability.Poller(lambda: self.catalog, self._note_availability)
        _engines.add(self)

    def find_sandboxes(self, settings: Settings, code: Path | None = None) -> Sandboxes:
        return Sandboxes(settings, self.state, self._new_workers, self.isolated, self.recorder, code)

    def survey(self, sandboxes: Sandboxes, thorough: bool = False, entries: Mapping[str, Any] | None = None) -> Catalog:
        """Load what the chosen toolsets need, or with `thorough` every file. Mistakes are reported, and not raised."""
        try:
            entries = loading.read_entries(sandboxes) if entries is None else entries
        except Fault as fault:
            unavailable_reason = unenforceable("No tool can run here", fault)
            problem = Problem(Kind.LOAD_FAILED, unavailable_reason.message, unavailable_reason.hint)
            return Catalog(ToolsetGraph({}), problems=[problem], unavailable_reason=unavailable_reason)
        if thorough:
            loading.load(sandboxes, sandboxes.sources.values())
        graph = loading.load_toolsets(sandboxes, entries, self.chosen)
        loading.load_tools(sandboxes, set(graph.resolve(self.chosen).tools))
        graph = loading.graph_of(entries, sandboxes)
        found = catalog.assemble(sandboxes, graph, self.chosen, thorough)
        found.problems += lint.find(sandboxes, graph, self.chosen, thorough)
        return found

    def adopt(self, sandboxes: Sandboxes, found: Catalog) -> None:
        """Serve calls from these from now on. Calls on sandboxes that are no longer wanted finish first."""
        with self._adopting:
            previous = list(self.sandboxes.loaded.values()) if self.sandboxes else []
            self.settings, self.sandboxes, self.catalog = sandboxes.settings, sandboxes, found
            current = {sandbox.workers for sandbox in sandboxes.loaded.values()}
            for workers in {sandbox.workers for sandbox in previous} - current:
                workers.drain()
            self.supervisor.wants_heavy_imports |= any(tool.sandbox.needs_jsonschema for tool in found.tools.values())
            for listener in self.on_change:
                listener()
        if self.isolated and not self._closed:  # otherwise tool code would run on a thread, in the host's folder
            self._poller.start()
        self.recorder.upkeep()

    def _reassemble(self, sandbox: Sandbox) -> None:
        """After a change in one sandbox, unless a reload has replaced it meanwhile."""
        with self._adopting:
            sandboxes = self.sandboxes
            if sandboxes and sandboxes.loaded.get(sandbox.name) is sandbox:
                self.adopt(sandboxes, catalog.assemble(sandboxes, self.catalog.graph, self.chosen, thorough=False))

    def _note_availability(self, sandbox: Sandbox, reasons: Mapping[str, object]) -> None:
        with self._adopting:
            if availability.update(sandbox, reasons):
                self._reassemble(sandbox)

    def lane(self, name: object) -> tuple[str, int]:
        """Which queue a call to this tool joins, and how many of its calls can usefully be under way."""
        tool = self.catalog.tools.get(name) if isinstance(name, str) else None
        return (tool.sandbox.name, tool.sandbox.policy.workers) if tool else ("", 1)

    def usual_jobs(self) -> int:
        """How many calls of a stream to have under way, where the user hasn't said."""
        return 1

    def batch(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds calls that are made as many at a time as `lane` or `usual_jobs` says."""
        return contextlib.nullcontext()

    def call(self, name: str, arguments: Any, context: dict[str, str] | None) -> Steps[Outcome]:
        """Raises for nothing that a tool or a model did."""
        began = monotonic()
        tool = self.catalog.tools.get(name) if type(name) is str else None
        if tool is None:
            name = str(name)
            found = yield from self._look_again(name)
            if isinstance(found, Failure):
                retried = absence.retry if (absence := self.catalog.absent.get(name)) else None
                return self._record(retried, name, found.outcome(name), began, arguments)
            tool = found
        sandbox, limits = tool.sandbox, tool.limits
        try:
            if self._closed:
                raise Fault(Cause.CANCELLED)
            payload = wire_arguments.pack(arguments, limits.input)
            outcome = results.from_handler(
                (yield from sandbox.workers.call(name, payload, context, limits)), limits.output
            )
            if tool.registration.unavailable:
                self._note_availability(sandbox, {name: ""})
        except Fault as fault:
            outcome = self._failure(tool, fault).outcome(name)
            if fault.cause is Cause.REJECTED and fault.label == "unavailable":
                self._note_availability(sandbox, {name: fault.detail})
        except (GeneratorExit, KeyboardInterrupt):
            failure = Failure(ErrorType.CANCELLED, f"{name} was cancelled by its caller")
            self._record(sandbox, name, failure.outcome(name), began, arguments)
            raise
        if (
            outcome.failure is None
            and outcome.own_error is None
            and self.isolated
            and not self.settings.runner.log_arguments
        ):
            self.recorder.succeeded(sandbox.name, name, monotonic() - began)
            return outcome
        return self._record(sandbox, name, outcome, began, arguments)

    def _look_again(self, name: str) -> Steps[Tool | Failure]:
        """A file that failed to load is tried again, as often as its pool's back-off allows."""
        absence, sandboxes = self.catalog.absent.get(name), self.sandboxes
        if absence is None:
            return self.catalog.tools.get(name) or self.catalog.unknown(name)
        if (sandbox := absence.retry) is None or sandboxes is None:
            return absence.failure
        yield from sandboxes.load(sandbox)
        if sandbox.fault:
            return sandbox.judge.failure(sandbox.fault, name, sandbox.policy.limits)
        self._reassemble(sandbox)
        return (yield from self._look_again(name))

    def _failure(self, tool: Tool, fault: Fault) -> Failure:
        failure = tool.sandbox.judge.failure(fault, tool.registration.name, tool.limits)
        if failure.type is ErrorType.UNAVAILABLE and not failure.hint:
            return Failure(failure.type, failure.message, tool.variables_hint)
        if failure.type is ErrorType.INVALID_ARGUMENTS:  # a worker had to import jsonschema, and the next needn't
            self.supervisor.wants_heavy_imports = True
        return failure

    def _record(self, sandbox: Sandbox | None, name: str, outcome: Outcome, began: float, arguments: Any) -> Outcome:
        logged = wire_arguments.as_text(arguments) if self.settings.runner.log_arguments else ""
        home, secrets = (sandbox.name, sandbox.policy.secrets) if sandbox else ("", ())
        self.recorder.called(home, name, outcome, monotonic() - began, logged, secrets)
        if self.supervisor.monitor is None or self._closed:  # so no round is coming
            self.recorder.upkeep()
        return outcome

    def _new_workers(self, name: str, policy: Policy, program: Program) -> Workers:
        if self.isolated:
            return Pool(self.supervisor, name, policy, program)
        from hermes_runner.runtime.in_process import InProcess

        return InProcess(policy, program, functools.partial(self.recorder.remarked, name))

    def describe(self) -> status.Status:
        sandboxes = list(self.sandboxes.loaded.values()) if self.sandboxes else []
        return {
            "project": str(self.settings.project),
            "toolsets": list(self.chosen),
            "confinement": self.settings.runner.confinement if self.isolated else "none",
            "launcher": self.supervisor.launcher_pid,
            "workers": status.describe_workers(self.supervisor.workers()),
            "sandboxes": status.describe_sandboxes(sandboxes, self.recorder.figures, self.settings),
        }

    def _publish(self) -> None:
        workers = [(w.state, w.calls, w.control and w.control.worker_pid) for w in self.supervisor.workers()]
        with self.recorder.lock:
            self._status.update((os.getpid(), id(self.catalog), self.recorder.calls, workers))

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._poller.stop()
            self.supervisor.close()
            self.recorder.flush()
            with self.recorder.lock:
                self._status.remove()
            _engines.discard(self)

    def _start_over(self) -> None:
        self._closing = native.Lock()
        self._adopting = native.RLock()
        self._poller = availability.Poller(lambda: self.catalog, self._note_availability)
        self.recorder.start_over()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for engine in list(_engines):
        engine.close()


def _start_over_in_fork() -> None:
    for engine in _engines:
        engine._start_over()


os.register_at_fork(after_in_child=_start_over_in_fork)
