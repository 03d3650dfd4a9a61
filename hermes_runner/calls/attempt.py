"""A call on its way to one tool, as it passes from each step to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hermes_runner.calls.caller import Caller
from hermes_runner.catalog.catalog import Tool
from hermes_runner.results.outcome import ErrorType, Outcome
from hermes_runner.telemetry.call_record import CallRecord
from hermes_sandbox.faults import Fault
from hermes_sandbox.parent.call import IsCurrent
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

    def failed(self, fault: Fault) -> Outcome:
        tool = self.tool
        failure = replace(tool.sandbox.messages.failure(fault, tool.name, self.limits), fault=fault)
        if fault.rejection == ErrorType.UNAVAILABLE:
            failure = replace(failure, hint=tool.remedy(fault.detail))
        return failure.outcome(tool.name)


Step = Callable[[Attempt], Steps[Outcome]]
"""Takes an attempt the rest of the way. It raises OutdatedError if the call must be judged again."""
