"""Holds a call until someone outside the sandbox, and outside the model, has said yes to its arguments."""

import contextlib
import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from time import time_ns
from typing import Any

from hermes_runner.calls import final_arguments
from hermes_runner.calls.arguments import for_log
from hermes_runner.calls.attempt import Attempt, Step
from hermes_runner.calls.caller import Answer, Approver, Parent
from hermes_runner.calls.question import Question, Verdict
from hermes_runner.calls.sessions import Sessions, keeps_apart
from hermes_runner.config.values import show_duration
from hermes_runner.loading.runtime import Runtime
from hermes_runner.results.outcome import ErrorType, Failure, Outcome, Pause
from hermes_runner.telemetry.call_record import Approval
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.masking import mask
from hermes_sandbox.parent.call import OutdatedError
from hermes_sandbox.parent.waiting import Steps, Wait

_TURN_POLL = 0.01

_HOW_TO_ASK = (
    "Pass approve= to Runner, use `hermes run` on a terminal, or use an MCP client that supports elicitation. "
    "With LangChain, call the tool in a graph that has a checkpointer."
)


class Approvals:
    """Puts one runner's calls to the approver, and tracks the open questions."""

    def __init__(self, approver: Approver | None, runtime: Runtime, sessions: Sessions) -> None:
        self._sessions = sessions
        self._approver = approver
        self._runtime = runtime
        self._open: dict[Question, str | None] = {}  # each open question's session

    @property
    def has_approver(self) -> bool:
        return self._approver is not None

    def reset_after_fork(self) -> None:
        self._open = {}

    def guard(self, proceed: Step, renewed: Callable[[Attempt], Attempt | None], attempt: Attempt) -> Steps[Outcome]:
        """The step that lets a call go on only after a yes, and only with the grants that it had when it was shown."""
        caller, name = attempt.caller, attempt.tool.name
        timeout, workspace = self._runtime.catalog.settings.runner.approval_timeout, self._workspace(attempt)
        approver, answer = caller.approver or self._approver, caller.answer
        if answer and not answer.is_yes:
            attempt.record.approval = Approval(Verdict.DECLINED)
            return _refusal(name, Verdict.DECLINED, timeout)
        if not (approver or answer or caller.can_pause):
            attempt.record.approval = Approval(Verdict.NO_APPROVER)
            return _refusal(name, Verdict.NO_APPROVER, timeout)
        try:
            text, shown = yield from self._settle_arguments(attempt, must_check=approver is None)
            attempt = attempt._replace(arguments=text)
            if attempt.record.arguments:
                attempt.record.arguments = for_log(text)
            if approver and caller.parent:
                verdict = yield from self._ask_in_turn(caller.parent, approver, attempt, shown, timeout)
            elif approver:
                verdict = yield from self._ask(approver, attempt, shown, timeout)
            elif answer:
                verdict = self._use(answer, attempt, shown, workspace)
            else:
                attempt.record.approval = Approval(Verdict.DEFERRED)
                serial = f"{time_ns():020}-{os.urandom(8).hex()}"
                return Outcome("{}", pause=Pause(name, shown, f"{self._terms(attempt, workspace)}/{serial}"))
        except FaultError as error:
            return attempt.failed(error.fault)
        if caller.handle and not caller.handle.is_open:  # Another handle can keep its session, and so the question.
            return attempt.failed(Fault(Cause.CANCELLED))
        if verdict is Verdict.APPROVED and (trouble := self._runtime.recorder.approved(attempt.record)):
            message = f"{name} was not run, because its approval can't be written to the log: {trouble}."
            return Failure(ErrorType.NOT_APPROVED, message).outcome(name)
        while verdict is Verdict.APPROVED and (latest := renewed(attempt)) and self._workspace(latest) == workspace:
            with contextlib.suppress(OutdatedError):
                return (yield from proceed(self._bound_to(workspace, latest)))
        return _refusal(name, verdict, timeout)

    def _use(self, answer: Answer, attempt: Attempt, shown: dict[str, Any], workspace: str | None) -> Verdict:
        """Judge the yes to a pause, and use it up before its call can start."""
        from hermes_runner.calls import used_answers  # It imports sqlite3.

        terms, _, serial = answer.terms.rpartition("/")
        verdict, trouble = Verdict.OUTDATED, ""
        if terms == self._terms(attempt, workspace) and answer.arguments in (None, shown):
            file = self._runtime.state.used_answers(self._runtime.catalog.settings.project)
            try:  # A standing yes covers later calls too, each once.
                is_first = used_answers.use(file, f"{serial}-{_digest(attempt.caller.tool_call_id)[:16]}")
                verdict = Verdict.APPROVED if is_first else Verdict.USED
            except used_answers.UnrecordedError as error:
                verdict, trouble = Verdict.FAILED, f"its yes can't be recorded in {error}"
                self._runtime.warn(f"{attempt.tool.name} was not run, because {trouble}.")
        attempt.record.approval = Approval(verdict, 0.0, trouble)
        return verdict

    def _workspace(self, attempt: Attempt) -> str | None:
        return attempt.tool.sandbox.config.workspace and self._sessions.workspace(attempt.caller.session)

    def _terms(self, attempt: Attempt, workspace: str | None) -> str:
        """Equal on any runner that has the same session and grants. No variable's value counts, as tokens expire."""
        tool, settings = attempt.tool, self._runtime.catalog.settings
        grants = asdict(replace(tool.sandbox.config, workers=1, concurrency=1, idle_timeout=None))
        place = [str(settings.project), settings.runner.confinement, tool.sandbox.name, workspace]
        terms = [attempt.caller.session, tool.name, tool.registration.schema.get("parameters"), grants, place]
        return f"v1/{_digest(terms)}"

    def _bound_to(self, workspace: str | None, attempt: Attempt) -> Attempt:
        """Make the attempt outdated if its session's workspace changes, since the approval was for that folder."""
        return attempt._replace(is_current=lambda: attempt.is_current() and self._workspace(attempt) == workspace)

    def _settle_arguments(self, attempt: Attempt, must_check: bool) -> Steps[tuple[bytes, dict[str, Any]]]:
        if not keeps_apart(attempt.tool.sandbox, attempt.caller):
            return (yield from final_arguments.settle(attempt, must_check, self._runtime))
        with self._sessions.entered(attempt) as (_, inner):
            return (yield from final_arguments.settle(inner, must_check, self._runtime))

    def _ask_in_turn(
        self, parent: Parent, approver: Approver, attempt: Attempt, shown: dict[str, Any], timeout: float
    ) -> Steps[Verdict]:
        """Code can call in a loop or from threads, so its questions come one at a time, and a no ends them."""
        family = parent.family
        with parent.stop_clock():
            while family.is_asking:
                yield Wait(_TURN_POLL)
            if family.had_a_no:
                attempt.record.approval = Approval(Verdict.NOT_ASKED)
                return Verdict.NOT_ASKED
            family.is_asking = True
            try:
                verdict = yield from self._ask(approver, attempt, shown, timeout)
            finally:
                family.is_asking = False
        family.had_a_no = verdict is not Verdict.APPROVED
        return verdict

    def _ask(self, approver: Approver, attempt: Attempt, shown: dict[str, Any], timeout: float) -> Steps[Verdict]:
        """Raises FaultError if the question is withdrawn."""
        caller, tool, question = attempt.caller, attempt.tool, Question()
        try:
            self._open[question] = caller.session
            if self._runtime.is_closed:
                raise FaultError(Fault(Cause.CANCELLED))
            asking = functools.partial(approver, tool.name, shown, caller.session)
            yield from question.ask(asking, timeout, inspect.iscoroutinefunction(approver), caller.on_loop)
        finally:
            self._open.pop(question, None)
            trouble = mask(question.trouble, tool.sandbox.policy.secrets)
            attempt.record.approval = Approval(question.verdict, question.waited, trouble)
        if trouble:
            self._runtime.warn(f"{tool.name} was not run, because its approver failed: {trouble}.")
        return question.verdict

    def withdraw(self, session: str) -> None:
        """That session's calls that are waiting fail as cancelled."""
        for question, whose in list(self._open.items()):
            if whose == session:
                question.withdraw()

    def close(self) -> None:
        """The calls that are waiting fail as cancelled."""
        for question in list(self._open):
            question.withdraw()


def _digest(value: object) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _refusal(tool: str, verdict: Verdict, timeout: float) -> Outcome:
    """The approver's own error is the host's business, so the model isn't told what it was."""
    reason, hint = {
        Verdict.DECLINED: ("that was declined", ""),
        Verdict.NOT_ASKED: ("an earlier request by the same code was not approved, so nobody was asked", ""),
        Verdict.NO_APPROVER: ("there is nobody to ask", _HOW_TO_ASK),
        Verdict.FAILED: ("asking for it failed", "The runner's warnings and its log say why."),
        Verdict.UNANSWERED: (
            f"no answer came in {show_duration(timeout)}",
            "approval_timeout under [runner] in hermes.toml sets how long to wait.",
        ),
        Verdict.OUTDATED: ("the answer was for another call, session or set of grants. Call it again, on its own", ""),
        Verdict.USED: (
            "its yes was already used by an earlier resume, or is too old to tell. That call may have run, so check "
            "before you call it again",
            "",
        ),
        Verdict.APPROVED: (
            "it was reloaded, or its workspace changed, while the answer was awaited. Call it again",
            "",
        ),
    }[verdict]
    return Failure(ErrorType.NOT_APPROVED, f"{tool} was not run. It needs approval, and {reason}.", hint).outcome(tool)
