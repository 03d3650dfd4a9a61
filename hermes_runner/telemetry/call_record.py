"""What is kept of one call. The log, `on_event` and tracing are all told the same."""

import json
import os
import re
import time
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, NamedTuple

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.project import session_homes
from hermes_runner.results.outcome import ErrorType, Outcome
from hermes_runner.telemetry import log_file
from hermes_sandbox.masking import mask

LONGEST_DETAIL = 500
_LONGEST_TEXT = 4000
_NO_DETAILS: dict[str, Any] = {}
_PATH_AND_RULE = re.compile(r"\bat (\$\S{0,200}), .*?(\(rule: \$?\w+\))(?:; |$)", re.DOTALL)


class Approval(NamedTuple):
    verdict: str
    seconds: float | None = None  # It is None if nobody was asked.
    trouble: str = ""  # what went wrong in the approver


class CallRecord:
    """Each step of a call fills in what it learns, so that a call which is cancelled is recorded as far as it got."""

    sandbox: Sandbox | None = None
    arguments = ""  # They are empty unless `log_arguments` is set.
    approval: Approval | None = None

    call_id = 0  # The recorder gives it one when it first writes of it, unless `identify` has.
    parent_id = 0  # This is the id of the call whose code made it.

    def __init__(
        self, tool: str, session: str | None = None, task_id: str | None = None, tool_call_id: str | None = None
    ) -> None:
        self.tool = tool[:100]
        self.session = session
        self.task_id = task_id
        self.tool_call_id = tool_call_id
        self._began = time.monotonic()

    def identify(self) -> int:
        """Gives its id while it is still running, for the calls that it makes."""
        self.call_id = self.call_id or int.from_bytes(os.urandom(8))
        return self.call_id

    def approved(self) -> log_file.Record:
        """The entry that shows an approved call, even if the host is killed before the call is over."""
        head = log_file.record("approved", self.sandbox.name if self.sandbox else "", tool=self.tool)
        return {**head, "call_id": f"{self.call_id:016x}", **self._details(Outcome(""))}

    def finish(self, outcome: Outcome) -> None:
        self.sandbox_name = self.sandbox.name if self.sandbox else ""
        self.time = time.time()
        self.seconds = time.monotonic() - self._began
        if self.approval and self.approval.seconds:  # Otherwise a person's pace would count as the tool's.
            self.seconds = max(self.seconds - self.approval.seconds, 0)
        self.outcome = outcome.label
        has_ids = self.task_id or self.tool_call_id or self.parent_id or self.session is not None
        has_more = self.arguments or self.approval or outcome.notices or outcome.failed
        self.details = self._details(outcome) if has_ids or has_more else _NO_DETAILS
        self.arguments = ""  # Thousands of records may wait to be written.

    def line(self, pid: int) -> str:
        """Its line in the log. Giving all of it to `json.dumps` would add a fifth to the time of a quick call."""
        details = json.dumps(self.details)[1:-1] if self.details else ""
        return (
            f'{{"v": {log_file.VERSION}, "time": {self.time:.3f}, "pid": {pid}, "event": "call", '
            f'"sandbox": {_quoted(self.sandbox_name)}, "tool": {_quoted(self.tool)}, "outcome": "{self.outcome}", '
            f'"seconds": {self.seconds:.6f}, "call_id": "{self.call_id:016x}"{details and ", "}{details}}}\n'
        )

    def _details(self, outcome: Outcome) -> dict[str, Any]:
        """A result and its arguments pass through the pool as they are, so what is logged of them is masked here."""
        secrets, approval = self.sandbox.policy.secrets if self.sandbox else (), self.approval
        details: dict[str, Any] = {"parent_id": f"{self.parent_id:016x}"} if self.parent_id else {}
        if failure := outcome.failure:
            hides_values = failure.type is ErrorType.INVALID_ARGUMENTS and not self.arguments
            details["error"] = (_without_values(failure.message) if hides_values else failure.message)[:_LONGEST_TEXT]
            details |= {key: text for key, text in (("hint", failure.hint), ("trace", failure.trace)) if text}
        elif outcome.own_error is not None:
            details["error"] = mask(outcome.own_error, secrets)[:LONGEST_DETAIL]
            details |= {"hint": outcome.hint} if outcome.hint else {}
        if self.arguments:
            details["arguments"] = mask(self.arguments, secrets)[:_LONGEST_TEXT]
        for key, given in (("task_id", self.task_id), ("tool_call_id", self.tool_call_id)):
            if given:
                details[key] = mask(given, secrets)[:LONGEST_DETAIL]
        if self.session is not None:
            details["session"] = mask(self.session, secrets)[:LONGEST_DETAIL]
            if details["session"] != self.session:  # It no longer tells who called.
                details["session_hash"] = session_homes.key(self.session)
        if approval:
            details["approval"] = approval.verdict
            if approval.seconds is not None:
                details["approval_seconds"] = round(approval.seconds, 6)
            if approval.trouble:
                details["approval_error"] = approval.trouble[:LONGEST_DETAIL]
        if outcome.notices:
            details["lost_memory"] = True
        return details


def _without_values(message: str) -> str:
    """jsonschema quotes the value that it refuses, and arguments aren't logged."""
    opening, _, complaints = message.partition(": ")
    if not complaints.startswith("at $"):
        return message
    return f"{opening}: " + "; ".join(f"at {path} {rule}" for path, rule in _PATH_AND_RULE.findall(complaints))
