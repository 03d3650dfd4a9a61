"""Takes each call to its tool's sandbox, on any back end, and makes an outcome of whatever comes back.

A call passes through these steps, of which each wraps the next. One that doesn't apply to it is left out.

    call        keeps its record, and its span
    _find       finds its tool, and does so again if a reload outdates it while it waits
    approval    holds it until someone says yes (`Approvals.guard`)
    sessions    gives it its session's own workers (`Sessions.keep_apart`)
    _send       hands it to the pool, and reads the reply

Code that has the grant `calls` can ask for further calls meanwhile, and each of those starts from the top.
"""

import functools
import inspect
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hermes_runner.calls import arguments as packing
from hermes_runner.calls.approval import Approvals
from hermes_runner.calls.attempt import Attempt, Step
from hermes_runner.calls.caller import Approver, Caller, Client, Handle
from hermes_runner.calls.inner_calls import InnerCalls
from hermes_runner.calls.sessions import Sessions, keeps_apart
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.config.settings import CODE_TOOLS
from hermes_runner.errors import ConfigError
from hermes_runner.hints import grant_hints
from hermes_runner.loading.runtime import Runtime
from hermes_runner.protocol import requests
from hermes_runner.results.outcome import ErrorType, Failure, Outcome
from hermes_runner.telemetry.call_record import CallRecord
from hermes_sandbox.faults import Cause, Fault, FaultError, describe
from hermes_sandbox.parent.call import Answerer, Call, OnProgress, OutdatedError
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Limits

if TYPE_CHECKING:
    from hermes_runner.telemetry.tracing import CallSpan

_MAX_UNUSED_VARIABLES = 50


class Dispatcher:
    def __init__(self, runtime: Runtime, approver: Approver | None = None) -> None:
        self.runtime = runtime
        self.sessions = Sessions()
        self._approvals = Approvals(approver, runtime, self.sessions)
        self._unused_variables: set[str] = set()
        runtime.dependents.append(self)
        runtime.on_upkeep.append(self.sessions.expire)

    def call(self, name: str, arguments: Any, caller: Caller) -> Steps[Outcome]:
        """Perform one call. Nothing that a tool or a model does makes this raise."""
        catalog = self.runtime.current.of(caller.session)
        if type(name) is not str or name not in catalog.tools:
            name = catalog.real_name(str(name))
        record = CallRecord(name, caller.session, caller.task_id, caller.tool_call_id)
        if caller.parent:
            record.parent_id = caller.parent.id
        if catalog.settings.runner.log_arguments:
            record.arguments = packing.for_log(arguments)
        span = _start_span(name, catalog.tools.get(name)) if "opentelemetry.trace" in sys.modules else None
        try:
            outcome = yield from self._find(name, arguments, caller, record)
        except BaseException:  # The host's signal handler can raise anything.
            self._keep(record, Failure(ErrorType.CANCELLED, f"{name} was cancelled by its caller").outcome(name), span)
            raise
        if outcome.failure and outcome.failure.type is ErrorType.CANCELLED and not self.runtime.is_closed:
            outcome = Failure(ErrorType.CANCELLED, f"{name} was cancelled, because its session is closed").outcome(name)
        self._keep(record, outcome, span)
        return outcome

    def would_pause(self, name: str) -> bool:
        """Whether the tool needs approval, and there is no approver to ask."""
        catalog = self.runtime.catalog
        tool = catalog.tools.get(catalog.real_name(name))
        return tool is not None and tool.needs_approval and not self._approvals.has_approver

    def refuse(self, name: str, failure: Failure, session: str | None) -> Outcome:
        """Records a call that was turned away before it got here."""
        outcome = failure.outcome(name)
        self._keep(CallRecord(name, session), outcome, None)
        return outcome

    def _keep(self, record: CallRecord, outcome: Outcome, span: "CallSpan | None") -> None:
        runtime = self.runtime
        runtime.recorder.called(record, outcome)
        if span:
            span.end(record)
        if runtime.is_closed or not runtime.backend.does_upkeep:
            runtime.upkeep()

    def _find(self, name: str, arguments: Any, caller: Caller, record: CallRecord) -> Steps[Outcome]:
        current = self.runtime.current
        is_direct = current.catalog.settings.runner.code_mode and not caller.parent
        if is_direct and (refusal := _only_code(name, current.catalog)):
            return refusal.outcome(name)
        while True:
            try:
                catalog = current.of(caller.session)
                found = (caller.refusal and caller.refusal(name)) or catalog.tools.get(name)
                if found is None and caller.client:
                    found = catalog.methods.get(name)
                if found is None:
                    missing = catalog.missing.get(name)
                    record.sandbox = missing.retry if missing else None
                    found = yield from current.find_by_loading(name, caller.session)
                    found = (caller.refusal and caller.refusal(name)) or found  # Loading may have changed the catalog.
                if isinstance(found, Failure):
                    return found.outcome(name)
                return (yield from self._attempt(found, arguments, caller, record))
            except OutdatedError:
                continue

    def _attempt(self, tool: Tool, arguments: Any, caller: Caller, record: CallRecord) -> Steps[Outcome]:
        record.sandbox = tool.sandbox
        is_current = functools.partial(self._is_current, tool, caller)
        try:
            if self.runtime.is_closed or (caller.handle and not caller.handle.is_open):
                raise FaultError(Fault(Cause.CANCELLED))
            text = packing.pack(arguments, tool.limits.input)
            text = tool.renamed.restore(text) if tool.renamed else text
        except FaultError as error:
            return _done(Attempt(caller, tool, b"", is_current, record, tool.limits).failed(error.fault))
        step: Step = self._send
        if keeps_apart(tool.sandbox, caller):
            step = functools.partial(self.sessions.keep_apart, step)
        if tool.needs_approval or caller.answer or caller.only_asks:
            step = functools.partial(self._approvals.guard, step, self._renewed)
        return step(Attempt(caller, tool, text, is_current, record, _limits(tool, caller)))

    def _renewed(self, attempt: Attempt) -> Attempt | None:
        """Point an approved attempt at the latest catalog's tool. Returns None if the tool or its grants changed."""
        caller, tool = attempt.caller, attempt.tool
        latest = self.runtime.current.of(caller.session).latest(tool)
        if latest is None or (caller.refusal and caller.refusal(tool.name)):
            return None
        if latest.sandbox.pool is not tool.sandbox.pool and not _differ_only_in_values(latest, tool):
            return None
        is_current = functools.partial(self._is_current, latest, caller)
        return attempt._replace(tool=latest, is_current=is_current, limits=_limits(latest, caller))

    def _is_current(self, tool: Tool, caller: Caller) -> bool:
        """Whether the caller may still have the tool, with the same pool and limits, and no new need for approval."""
        latest = self.runtime.current.of(caller.session).latest(tool)
        if latest is None or (caller.refusal and caller.refusal(tool.name)):
            return False
        is_now_guarded = latest.needs_approval and not tool.needs_approval
        return latest.sandbox.pool is tool.sandbox.pool and latest.limits == tool.limits and not is_now_guarded

    def _send(self, attempt: Attempt) -> Steps[Outcome]:
        caller, tool, current = attempt.caller, attempt.tool, self.runtime.current
        name, sandbox = tool.registration.name, tool.sandbox
        client = caller.client if tool.forwards or tool.registration.definition else None
        on_progress = caller.on_progress and self._catching_errors(caller.on_progress, sandbox.name)
        answerer = client and self._relay_to(client, tool)
        inner = self._inner_calls(attempt, answerer) if sandbox.spec.config.calls else None
        request = _request(attempt, name, client)
        call = Call(
            name, request, attempt.limits, caller.session, on_progress, caller.wants_output, attempt.is_current,
            tool.is_read_only, inner or answerer, attempt.within,
        )  # fmt: skip
        reply = yield from sandbox.pool.call(call)
        if reply.manifest:
            current.note_manifest(sandbox, reply.manifest)
        try:
            outcome = attempt.outcome_of(reply, is_whole=client is not None)
        except FaultError as error:
            if error.fault.rejection == ErrorType.UNAVAILABLE:
                current.note_availability(sandbox, {name: error.fault.detail})
            outcome = attempt.failed(error.fault)
        else:
            if tool.registration.unavailable:
                current.note_availability(sandbox, {name: ""})
        return outcome._replace(notices=tuple(inner.family.notices)) if inner and not caller.parent else outcome

    def _inner_calls(self, attempt: Attempt, others: Answerer | None) -> InnerCalls:
        return InnerCalls(attempt, self.call, self.runtime, self.sessions, others)

    def _relay_to(self, client: Client, tool: Tool) -> Answerer:
        from hermes_runner.calls.client_relay import ClientRelay  # It imports asyncio.

        return ClientRelay(client, tool.sandbox, self.runtime.catalog.settings.runner.approval_timeout)

    def _catching_errors(self, on_progress: OnProgress, sandbox: str) -> OnProgress:
        has_failed = False

        def report(message: str, done: float | None, total: float | None) -> None:
            nonlocal has_failed
            try:
                if inspect.iscoroutinefunction(on_progress):
                    raise TypeError("it must be a plain function, and not an async one")
                on_progress(message, done, total)
            except Exception as error:  # The call's work is under way, and mustn't be lost to this.
                if not has_failed:
                    has_failed = True
                    self.runtime.warn(f"on_progress raised {describe(error)} during a call to {sandbox}.")

        return report

    def close_session(self, handle: Handle, for_all: bool) -> None:
        if self.sessions.close(handle, for_all):
            self._approvals.withdraw(handle.session)
            self.runtime.current.forget(handle.session)

    def open_session(self, session: str, values: Mapping[str, str] | None, workspace: str | None) -> Handle:
        """Raises ConfigError."""
        catalog = self.runtime.catalog
        if (values or workspace) and not self.runtime.backend.isolates:
            raise ConfigError(
                "A session can't have env or a workspace with isolate=False, since all share one process."
            )
        for name in values or ():
            self._check_supplied(name)
        if workspace and catalog.guard:
            workspace = catalog.guard.check_workspace(workspace)
        return self.sessions.open(session, values, workspace)

    def _check_supplied(self, variable: str) -> None:
        """Raises ConfigError if a tool could get the runner's value of a variable in place of the session's."""
        catalog = self.runtime.catalog
        configs = {
            name: source.config(catalog.settings) if (source := catalog.sources.get(name)) else None
            for name in catalog.settings.sandboxes
        }
        holders = {name: each for name, each in configs.items() if each and variable in (*each.env, *each.secrets)}
        apart = [name for name, config in holders.items() if config.per_session is not False]
        unlisted = [name for name in apart or holders if variable not in holders[name].from_session]
        if (unlisted or not apart) and catalog.settings.variable(variable):
            where = grant_hints.table("sandbox", unlisted[0] if unlisted else "NAME")
            raise ConfigError(
                f"A session supplies {variable[:100]}, but the runner has a value for it too, which tools could use in "
                f"its place. Grant it and list it in from_session under {where}, or unset the runner's."
            )
        if not apart and variable not in self._unused_variables and len(self._unused_variables) < _MAX_UNUSED_VARIABLES:
            self._unused_variables.add(variable)
            self.runtime.warn(
                f"A session's value for {variable[:100]} is not used, because no sandbox that keeps sessions apart "
                "has that name in env or secrets."
            )

    def close(self) -> None:
        self._approvals.close()

    def reset_after_fork(self) -> None:
        self.sessions.reset_after_fork()
        self._approvals.reset_after_fork()


def _limits(tool: Tool, caller: Caller) -> Limits:
    return tool.inner_limits if caller.parent else tool.limits


def _request(attempt: Attempt, name: str, client: Client | None) -> requests.ToolRequest:
    caller, tool = attempt.caller, attempt.tool
    if client and tool.forwards:
        return requests.Forward(*tool.forwards, attempt.arguments, client.meta, caller.session)
    meta = client.meta if client else None
    return requests.Invoke(
        name, attempt.arguments, tool.limits.timeout, caller.task_id, caller.session, caller.user_task, meta
    )


def _only_code(name: str, catalog: Catalog) -> Failure | None:
    """A direct call would pass by whatever approval or `calls` the operator has set for code."""
    if name in CODE_TOOLS or name in catalog.methods:
        return None
    advice = "Find tools with search_tools, and call them in execute_code: from hermes_tools import NAME"
    return Failure(ErrorType.UNKNOWN_TOOL, f"There is no tool {name[:100]!r} to call directly. {advice}")


def _differ_only_in_values(one: Tool, other: Tool) -> bool:
    """Whether only variables and secrets differ, as after a reload that refreshed a token."""

    def grants(tool: Tool) -> object:
        spec, egress = tool.sandbox.spec, tool.sandbox.policy.egress
        policy = replace(spec.policy, env={}, secrets=(), egress=egress and egress._replace(secrets=()))
        return replace(spec, policy=policy), tool.registration.schema

    return one.sandbox.policy != other.sandbox.policy and grants(one) == grants(other)


def _done(outcome: Outcome) -> Steps[Outcome]:
    yield from ()
    return outcome


def _start_span(name: str, tool: Tool | None) -> "CallSpan | None":
    from hermes_runner.telemetry import tracing

    return tracing.CallSpan(name, tool) if tracing.is_set_up() else None
