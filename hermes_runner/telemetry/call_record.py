"""What is kept of one call. The log, `on_event` and tracing are all told the same."""

import re
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.project import session_homes
from hermes_runner.results.outcome import ErrorType, Outcome
from hermes_runner.telemetry import log_file
from hermes_sandbox.masking import mask

LONGEST_DETAIL = 500
_LONGEST_TEXT = 4000
_PATH_AND_RULE = re.compile(r"\bat (\$\S{0,200}), .*?(\(rule: \$?\w+\))(?:; |$)", re.DOTALL)


class Approval(NamedTuple):
    verdict: str
    seconds: float | None = None  # It is None if nobody was asked.
    trouble: str = ""  # what went wrong in the approver


@dataclass(slots=True)
class CallRecord:
    """Each step of a call fills in what it learns, so that a call which is cancelled is recorded as far as it got."""

    tool: str
    session: str | None = None
    sandbox: Sandbox | None = None
    arguments: str = ""  # They are empty unless `log_arguments` is set.
    approval: Approval | None = None
    began: float = field(default_factory=time.monotonic)

    def entry(self, outcome: Outcome, call_id: int) -> log_file.Record:
        """A result and its arguments pass through the pool as they are, so what is logged of them is masked here."""
        sandbox, approval = self.sandbox, self.approval
        secrets = sandbox.policy.secrets if sandbox else ()
        seconds = time.monotonic() - self.began
        if approval and approval.seconds:  # Otherwise a person's pace would count as the tool's.
            seconds = max(seconds - approval.seconds, 0)
        entry = log_file.record("call", sandbox.name if sandbox else "")
        entry.update(tool=self.tool[:100], outcome=outcome.label, seconds=round(seconds, 6), call_id=f"{call_id:016x}")
        if failure := outcome.failure:
            hides_values = failure.type is ErrorType.INVALID_ARGUMENTS and not self.arguments
            entry["error"] = (_without_values(failure.message) if hides_values else failure.message)[:_LONGEST_TEXT]
            entry |= {key: text for key, text in (("hint", failure.hint), ("trace", failure.trace)) if text}
        elif outcome.own_error is not None:
            entry["error"] = mask(outcome.own_error, secrets)[:LONGEST_DETAIL]
        if self.arguments:
            entry["arguments"] = mask(self.arguments, secrets)[:_LONGEST_TEXT]
        if self.session is not None:
            entry["session"] = mask(self.session, secrets)[:LONGEST_DETAIL]
            if entry["session"] != self.session:  # It no longer tells who called.
                entry["session_hash"] = session_homes.key(self.session)
        if approval:
            entry["approval"] = approval.verdict
            if approval.seconds is not None:
                entry["approval_seconds"] = round(approval.seconds, 6)
            if approval.trouble:
                entry["approval_error"] = approval.trouble[:LONGEST_DETAIL]
        if outcome.notices:
            entry["lost_memory"] = True
        return entry


def _without_values(message: str) -> str:
    """jsonschema quotes the value that it refuses, and arguments aren't logged."""
    opening, _, complaints = message.partition(": ")
    if not complaints.startswith("at $"):
        return message
    return f"{opening}: " + "; ".join(f"at {path} {rule}" for path, rule in _PATH_AND_RULE.findall(complaints))
