"""A call on its way to one tool, as it passes from each step to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hermes_runner.calls.caller import Caller
from hermes_runner.catalog.catalog import Tool
from hermes_runner.results.masked_errors import with_error_masked
from hermes_runner.results.outcome import ErrorType, Outcome, from_handler, with_partial_result
from hermes_runner.telemetry.call_record import CallRecord
from hermes_sandbox.faults import Denial, Fault
from hermes_sandbox.parent import blame
from hermes_sandbox.parent.call import IsCurrent, Reply
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Limits


class Attempt(NamedTuple):
    caller: Caller
    tool: Tool  # Within a session, its sandbox is the session's own.
    arguments: bytes
    is_current: IsCurrent  # It says whether the call would still be let through as it was.
    record: CallRecord
    limits: Limits  # They are the tool's, except that code may get a larger result than a model.

    @property
    def within(self) -> tuple[str, ...]:
        return self.caller.parent.within if self.caller.parent else ()

    def outcome_of(self, reply: Reply, is_whole: bool) -> Outcome:
        """With `is_whole`, the reply is a server's own answer to an MCP client. Raises FaultError."""
        if reply.fault and reply.body:
            return with_partial_result(self.failed(reply.fault), from_handler(reply.body, self.limits.output))
        if is_whole:
            from hermes_runner.results import server_messages  # It imports msgspec.

            outcome = server_messages.outcome(reply.result())
        else:
            outcome = from_handler(reply.result(), self.limits.output)
        outcome = self._with_hint(outcome, reply.denials)
        secrets = self.tool.sandbox.policy.secrets
        if secrets and (outcome.failed or not is_whole):
            outcome = with_error_masked(outcome, secrets)
        if self.caller.wants_output and outcome.failed and not self.tool.sandbox.source.is_notebook:
            outcome = outcome._replace(printed=reply.output)
        return outcome

    def _with_hint(self, outcome: Outcome, denials: tuple[Denial, ...]) -> Outcome:
        """A shell, a notebook and a server word their own failures, so a refusal only adds a hint."""
        tool, sandbox = self.tool, self.tool.sandbox
        if outcome.own_error is None:
            is_command = tool.registration.name in ("terminal", "process") and sandbox.source.is_builtin
            return sandbox.messages.with_command_hint(outcome, denials) if is_command else outcome
        if sandbox.source.is_notebook:
            messages = "\n".join(line for line in outcome.own_error.splitlines() if not line.startswith(" "))
            culprit = blame.behind_words(denials, messages)
            hint = sandbox.messages.grant_hints.for_denial(culprit.masked(sandbox.policy.secrets)) if culprit else ""
            return outcome._replace(hint=hint)
        return sandbox.messages.with_server_hint(outcome, denials, tool.name) if sandbox.policy.one_program else outcome

    def failed(self, fault: Fault) -> Outcome:
        tool = self.tool
        failure = replace(tool.sandbox.messages.failure(fault, tool.name, self.limits), fault=fault)
        if fault.rejection == ErrorType.UNAVAILABLE:
            failure = replace(failure, hint=tool.remedy(fault.detail))
        return failure.outcome(tool.name)


Step = Callable[[Attempt], Steps[Outcome]]
"""Takes an attempt the rest of the way. It raises OutdatedError if the call must be judged again."""
