"""Hears of every call and event, and keeps the log and the figures. Writing waits for the monitor's next round."""

import re
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermes_runner.catalog import grant_hints
from hermes_runner.catalog.error_messages import ErrorMessages, strip_runner_frames
from hermes_runner.results import ErrorType, Outcome
from hermes_runner.telemetry import log_file
from hermes_sandbox.faults import Denial, Fault
from hermes_sandbox.masking import mask
from hermes_sandbox.system import native

_BACKLOG = 5000  # records; past this, the caller writes them itself
_TIMED_CALLS = 1000  # the latest, for the median and p99
_MAX_REMARKS = 50
_PATH_AND_RULE = re.compile(r"\bat (\$\S{0,200}), .*?(\(rule: \$?\w+\))(?:; |$)", re.DOTALL)


@dataclass
class Stats:
    """For one sandbox."""

    calls: int = 0
    errors: Counter[str] = field(default_factory=Counter)  # the runner's verdicts, by type
    tool_errors: int = 0  # results in which the handler itself reported an error
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_TIMED_CALLS))
    last_error: dict[str, Any] | None = None


class Recorder:
    def __init__(self, log: Path, warn: Callable[[str], None], after_upkeep: Callable[[], None]) -> None:
        self.judges: dict[str, ErrorMessages] = {}
        self.remarks: dict[str, dict[str, None]] = {}
        self._log = log
        self._warn = warn
        self._after_upkeep = after_upkeep
        self._log_is_failing = False
        self.start_over()

    def start_over(self) -> None:
        """A fork of the host mustn't log or count what its parent did."""
        self.figures: dict[str, Stats] = {}
        self.calls = 0
        self._formats: dict[tuple[str, str], str] = {}
        self.lock = native.Lock()  # held to write, and to read or change `figures`
        self._pending: deque[tuple[str, str, float, float] | Mapping[str, Any] | str] = deque()

    def succeeded(self, sandbox: str, tool: str, seconds: float) -> None:
        self._pending.append((sandbox, tool, time.time(), seconds))
        if len(self._pending) > _BACKLOG:
            self.flush()

    def called(
        self, sandbox: str, tool: str, outcome: Outcome, seconds: float, arguments: str, secrets: tuple[str, ...]
    ) -> None:
        """`sandbox` is empty for a tool that none has. `secrets` are those that its worker was given."""
        details = {"tool": tool[:100], "outcome": outcome.label, "seconds": round(seconds, 6)}
        if failure := outcome.failure:
            message = failure.message
            if failure.type is ErrorType.INVALID_ARGUMENTS and not arguments:
                message = _without_values(message)
            details |= {"error": message[:4000], "hint": failure.hint, "trace": failure.trace}
        elif outcome.own_error is not None:
            details["error"] = mask(outcome.own_error, secrets)[:500]
        self._add({"sandbox": sandbox, **details, "time": time.time()})
        self._add(log_file.line("call", sandbox, **details, arguments=mask(arguments, secrets)[:4000]))

    def printed(self, sandbox: str, text: str) -> None:
        self._add(log_file.line("output", sandbox, text=strip_runner_frames(text)))

    def denied(self, sandbox: str, denial: Denial) -> None:
        hint = judge.grant_hints.for_denial(denial) if (judge := self.judges.get(sandbox)) else ""
        text = f"tried to {grant_hints.attempt(denial)}"
        self._add(log_file.line("denied", sandbox, text=text, hint=hint))

    def remarked(self, sandbox: str, text: str) -> None:
        said = self.remarks.setdefault(sandbox, {})
        if text not in said and len(said) < _MAX_REMARKS:
            said[text] = None
            self._add(log_file.line("notice", sandbox, text=text))
            self._warn(f"{sandbox} {text}.")

    def load_failed(self, judge: ErrorMessages, fault: Fault) -> None:
        text, hint = judge.load_trouble(fault)
        trace = mask(fault.trace, judge.policy.secrets)
        self._add(log_file.line("load_failed", judge.sandbox, text=text, hint=hint, trace=trace))

    def lost(self, sandbox: str, fault: Fault) -> None:
        if judge := self.judges.get(sandbox):
            failure = judge.failure(fault, "An idle worker", judge.policy.limits)
            self._add(log_file.line("lost", sandbox, text=failure.message))

    def upkeep(self) -> None:
        self.flush()
        self._after_upkeep()

    def flush(self) -> None:
        with self.lock:
            lines = [self._digest(self._pending.popleft()) for _ in range(len(self._pending))]
            if not lines:
                return
            was_failing, trouble = self._log_is_failing, None
            try:
                log_file.append(self._log, "".join(lines))
            except OSError as error:
                trouble = error.strerror
            self._log_is_failing = trouble is not None
        if trouble and not was_failing:
            self._warn(f"The log {self._log} can't be written: {trouble}. Calls go on, unlogged until it can.")

    def _digest(self, item: tuple[str, str, float, float] | Mapping[str, Any] | str) -> str:
        """Count it, and return its line."""
        if isinstance(item, tuple):
            sandbox, tool, when, seconds = item
            self._count(sandbox, seconds)
            if (template := self._formats.get(item[:2])) is None:
                template = self._formats[sandbox, tool] = log_file.success_format(sandbox, tool)
            return template % (when, seconds)
        if isinstance(item, str):
            return item
        figures = self._count(item["sandbox"], item["seconds"])
        if item["outcome"] == "tool_error":
            figures.tool_errors += 1
        elif item["outcome"] != "ok":
            figures.errors[item["outcome"]] += 1
            figures.last_error = {"error_type": item["outcome"]} | {
                k: item[k] for k in ("time", "tool", "error", "hint")
            }
        return ""

    def _count(self, sandbox: str, seconds: float) -> Stats:
        figures = self.figures.get(sandbox) or self.figures.setdefault(sandbox, Stats())
        figures.calls += 1
        self.calls += 1
        figures.seconds.append(seconds)
        return figures

    def _add(self, item: Mapping[str, Any] | str) -> None:
        self._pending.append(item)
        if len(self._pending) > _BACKLOG:
            self.flush()


def _without_values(message: str) -> str:
    """jsonschema quotes the value that it refuses, and arguments aren't logged."""
    opening, _, complaints = message.partition(": ")
    if not complaints.startswith("at $"):
        return message
    return f"{opening}: " + "; ".join(f"at {path} {rule}" for path, rule in _PATH_AND_RULE.findall(complaints))
