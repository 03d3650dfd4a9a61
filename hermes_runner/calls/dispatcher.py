"""Takes each call to its tool's sandbox, on any back end, and makes a result and a record of whatever comes back."""

import atexit
import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Collection
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from hermes_runner.backends.backend import Context, NewBackend
from hermes_runner.calls import approval, sessions
from hermes_runner.calls import arguments as wire_arguments
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.loading import loader
from hermes_runner.loading.builder import Builder
from hermes_runner.loading.current_catalog import CurrentCatalog
from hermes_runner.project import state
from hermes_runner.results.outcome import ErrorType, Failure, Outcome, from_handler, with_error_masked
from hermes_runner.telemetry import status
from hermes_runner.telemetry.events import OnEvent
from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.faults import Cause, Fault, FaultError, describe
from hermes_sandbox.parent import blame
from hermes_sandbox.parent.call import Call, OnProgress
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native

if TYPE_CHECKING:
    from hermes_runner.telemetry.tracing import CallSpan

_modules = sys.modules
_MAX_UNUSED_VARIABLES = 50


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        chosen: Collection[str],
        warn: Callable[[str], None],
        new_backend: NewBackend,
        approve: approval.Approver | None = None,
        on_event: OnEvent | None = None,
    ) -> None:
        """It has no tools until it adopts a catalog."""
        if not (approve is None or callable(approve)):
            raise ConfigError("approve must be a function that takes a tool's name, its arguments and a session's id.")
        if not (on_event is None or callable(on_event)) or inspect.iscoroutinefunction(on_event):
            raise ConfigError("on_event must be a plain function that takes a record. It runs on a thread of its own.")
        self.warn = warn
        self.state, trouble = state.writable()
        if trouble:
            warn(trouble)
        status.clear_dead(self.state.runners)
        self.recorder = Recorder(self.state.log(settings.project), warn, on_event)
        self._approvals = approval.Approvals(approve, warn)
        self._status = status.StatusFile(self.state.runners, self.describe)
        self.sessions = sessions.Sessions()
        self._unused_variables: set[str] = set()
        self.on_fork: Callable[[], None] = lambda: None
        self._closed = False
        self._closing = native.Lock()
        self.backend = new_backend(Context(settings, self.state, warn, self._upkeep))
        self.current = CurrentCatalog(Catalog(settings, chosen), self.backend, self._upkeep)
        _dispatchers.add(self)

    @property
    def catalog(self) -> Catalog:
        return self.current.catalog

    def new_loader(self, settings: Settings, lazy: bool = False) -> loader.Loader:
        builder = Builder(settings, self.state, self.backend, self.recorder.listener)
        return loader.Loader(builder, self.catalog.chosen, self.recorder, lazy)

    # A call.

    def call(
        self,
        name: str,
        arguments: Any,
        context: dict[str, str] | None,
        on_progress: OnProgress | None = None,
        wants_output: bool = False,
        on_loop: bool = False,
        approve: approval.Approver | None = None,
        handle: sessions.Handle | None = None,
        refusal: Callable[[str], Failure | None] | None = None,
    ) -> Steps[Outcome]:
        """Raises for nothing that a tool or a model did. `on_loop` says that an event loop is driving it."""
        began = monotonic()
        tool = self.current.catalog.tools.get(name) if type(name) is str else None
        if tool is None:
            name = self.catalog.real_name(str(name))
            tool = self.catalog.tools.get(name)
        span = _start_span(name, tool) if "opentelemetry.trace" in _modules else None
        name, session = str(name), context.get("session_id") if context else None
        details: dict[str, Any] = {} if session is None else {"session": session}  # for its record
        sandbox, outcome = None, None
        try:
            while outcome is None:  # A call that is outdated while it waits starts again.
                found = (refusal and refusal(name)) or self.current.catalog.tools.get(name)
                found = found or (yield from self.current.find_by_loading(name))
                if isinstance(found, Failure):
                    missing = self.catalog.missing.get(name)
                    sandbox, outcome = missing.retry if missing else None, found.outcome(name)
                    break
                tool, sandbox, member = found, found.sandbox, None
                try:
                    if self._closed or (handle and not handle.is_open):
                        raise FaultError(Fault(Cause.CANCELLED))
                    packed = wire_arguments.pack(arguments, tool.limits.input)
                    call = Call(name, tool.renamed.restore(packed) if tool.renamed else packed, context, tool.limits)
                    call.party, call.wants_output = session, wants_output
                    if sandbox.granted.per_session:
                        member = self.sessions.enter(sandbox, session, handle)
                        sandbox, restarts = member.sandbox, member.pool.restarts
                    call.is_current = functools.partial(self._is_current, name, tool, member, refusal)
                    if tool.needs_approval:
                        if unapproved := (
                            yield from self._seek_approval(call, tool, sandbox, details, approve, on_loop)
                        ):
                            outcome = unapproved.outcome(name)
                            break
                        arguments = call.arguments
                    if on_progress:
                        call.on_progress = self._catching_errors(on_progress, sandbox)
                    outcome = yield from self._send(call, tool, sandbox)
                except FaultError as error:
                    if error.fault.cause is Cause.OUTDATED:
                        if "approval" in details:
                            outcome = approval.refusal(name, approval.Verdict.APPROVED, 0).outcome(name)
                        continue
                    outcome = self._failure(tool, sandbox, error.fault).outcome(name)
                    if member and error.fault.lost_state:  # which its message says
                        member.restarts_told = max(member.restarts_told, restarts + 1)
                finally:
                    if member:
                        self.sessions.leave(member)
                if member and self.sessions.take_loss(member):
                    outcome, details["lost_memory"] = sessions.with_notice(outcome), True
        except (GeneratorExit, KeyboardInterrupt):
            failure = Failure(ErrorType.CANCELLED, f"{name} was cancelled by its caller")
            self._record(sandbox, name, failure.outcome(name), began, arguments, details, span)
            raise
        return self._record(sandbox, name, outcome, began, arguments, details, span)

    def _is_current(
        self, name: str, tool: Tool, member: sessions.Member | None, refusal: Callable[[str], Failure | None] | None
    ) -> bool:
        """Whether a call that was let through for this tool would be let through in the same way now."""
        if member and member.is_closed:  # Its pool cancels it. If it started again, it would have the runner's values.
            return True
        latest = self.catalog.tools.get(name)
        if latest is None or latest.sandbox.pool is not tool.sandbox.pool or (refusal and refusal(name)):
            return False
        if member and member.values != self.sessions.values(member.session, tool.sandbox):
            return False
        return latest.limits == tool.limits and (tool.needs_approval or not latest.needs_approval)

    def _send(self, call: Call, tool: Tool, sandbox: Sandbox) -> Steps[Outcome]:
        try:
            body = yield from sandbox.pool.call(call)
        finally:
            if call.report:
                self.current.note_report(sandbox, call.report)
        outcome = from_handler(body, call.limits.output)
        if call.denials and outcome.own_error:
            _raise_if_denied(call, outcome.own_error, sandbox)
        if outcome.own_error is not None:
            outcome = with_error_masked(outcome, sandbox.policy.secrets)
            if call.wants_output:
                outcome = outcome._replace(printed=call.output)
        if tool.registration.unavailable:
            self.current.note_availability(sandbox, {call.name: ""})
        return outcome

    def _seek_approval(
        self,
        call: Call,
        tool: Tool,
        sandbox: Sandbox,
        details: dict[str, Any],
        approve: approval.Approver | None,
        on_loop: bool,
    ) -> Steps[Failure | None]:
        """A yes holds only under the grants that the call had when it was asked about."""
        timeout = self.catalog.settings.runner.approval_timeout
        refusal = yield from self._approvals.seek(call, tool, sandbox, timeout, details, approve, on_loop)
        if refusal is None:
            call.check_current()
        return refusal

    def refuse(self, name: str, failure: Failure, session_id: str | None) -> Outcome:
        details = None if session_id is None else {"session": session_id}
        return self._record(None, name, failure.outcome(name), monotonic(), None, details, None)

    def _catching_errors(self, on_progress: OnProgress, sandbox: Sandbox) -> OnProgress:
        has_failed = False

        def report(message: str, done: float | None, total: float | None) -> None:
            nonlocal has_failed
            try:
                if inspect.iscoroutinefunction(on_progress):
                    raise TypeError("it must be a plain function, and not an async one")
                on_progress(message, done, total)
            except Exception as error:  # the call's work is under way, and mustn't be lost to this
                if not has_failed:
                    has_failed = True
                    self.warn(f"on_progress raised {describe(error)} during a call to {sandbox.name}.")

        return report

    def _failure(self, tool: Tool, sandbox: Sandbox, fault: Fault) -> Failure:
        """`sandbox` is the tool's, or one session's part of it."""
        name = tool.registration.name
        if fault.cause is Cause.CANCELLED and not self._closed:
            return Failure(ErrorType.CANCELLED, f"{name} was cancelled, because its session is closed")
        failure = sandbox.messages.failure(fault, name, tool.limits)
        if fault.rejection == ErrorType.UNAVAILABLE:
            self.current.note_availability(sandbox, {name: fault.detail})
            return replace(failure, hint=replace(tool, sandbox=sandbox).remedy(fault.detail))
        return failure

    def _record(
        self,
        sandbox: Sandbox | None,
        name: str,
        outcome: Outcome,
        began: float,
        arguments: Any,
        details: dict[str, Any] | None,
        span: "CallSpan | None",
    ) -> Outcome:
        seconds = monotonic() - began
        log_arguments = self.current.catalog.settings.runner.log_arguments
        if sandbox and not (log_arguments or details or span or outcome.failure) and outcome.own_error is None:
            self.recorder.succeeded(sandbox.source.name, name, seconds)
        else:
            details = details or {}
            seconds = max(seconds - details.get("approval_seconds", 0), 0)  # or a person's pace would be the tool's
            logged = wire_arguments.as_text(arguments) if log_arguments else ""
            record = self.recorder.called(sandbox, name, outcome, seconds, logged, details)
            if span:
                span.end(record)
        if self._closed or not self.backend.does_upkeep:
            self._upkeep()
        return outcome

    # Sessions.

    def close_session(self, handle: sessions.Handle, for_all: bool) -> None:
        if self.sessions.close(handle, for_all):
            self._approvals.withdraw(handle.session)

    def warn_of_unused(self, variables: Collection[str]) -> None:
        """Of a session's. A tool may otherwise use the runner's own value, and nobody would notice."""
        settings = self.catalog.settings
        granted = [settings.grants_for(name, builtin=True) for name in settings.sandboxes]
        used = {name for each in granted if each.per_session for name in (*each.env, *each.secrets)}
        for name in sorted(set(variables) - used - self._unused_variables):
            if len(self._unused_variables) < _MAX_UNUSED_VARIABLES:
                self._unused_variables.add(name)
                self.warn(
                    f"A session's value for {name[:100]} is not used, because no sandbox has both "
                    "per_session = true and that name in env or secrets."
                )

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
        self.sessions.expire()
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
            self._approvals.close()
            self.current.close()
            self.backend.close()
            with self.recorder.lock:
                self._status.remove()
            _dispatchers.discard(self)
        self.recorder.close()

    def reset_after_fork(self) -> None:
        """A fork of the host has none of its threads."""
        self._closing = native.Lock()
        self.current.reset_after_fork()
        self.recorder.reset_after_fork()
        self.sessions.reset_after_fork()
        self._approvals.reset_after_fork()
        self.on_fork()


def _raise_if_denied(call: Call, words: str, sandbox: Sandbox) -> None:
    """A server catches its own exceptions, so a refusal shows only in the words of its result."""
    if culprit := blame.behind_words(call.denials, words):
        raise FaultError(Fault(Cause.DENIED, f"answered: {words}", culprit=culprit).masked(sandbox.policy.secrets))


def _start_span(name: str, tool: Tool | None) -> "CallSpan | None":
    from hermes_runner.telemetry import tracing

    return tracing.CallSpan(name, tool) if tracing.is_set_up() else None


_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


@atexit.register
def close_all() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher.close()


def _reset_in_fork() -> None:
    for dispatcher in _dispatchers:
        dispatcher.reset_after_fork()


os.register_at_fork(after_in_child=_reset_in_fork)
