"""The figures that status shows for one sandbox."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from hermes_runner.telemetry.call_record import CallRecord

_TIMED_CALLS = 1000  # the latest, for the median and p99


@dataclass
class Stats:
    calls: int = 0
    errors: Counter[str] = field(default_factory=Counter)  # the runner's errors, by type
    tool_errors: int = 0  # results in which the handler itself reported an error
    denials: int = 0
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_TIMED_CALLS))
    last_error: dict[str, Any] | None = None
    long_wait: dict[str, Any] | None = None  # the latest time that calls waited long, and what would help

    def count(self, record: CallRecord) -> None:
        self.calls += 1
        self.seconds.append(record.seconds)
        if record.outcome == "tool_error":
            self.tool_errors += 1
        elif record.outcome not in ("ok", "paused"):
            self.errors[record.outcome] += 1
            self.last_error = {"error_type": record.outcome, "time": round(record.time, 3), "tool": record.tool}
            self.last_error |= {key: record.details.get(key, "") for key in ("error", "hint")}

    def describe(self) -> dict[str, Any]:
        seconds = sorted(self.seconds)
        return {
            "calls": self.calls,
            "errors": dict(self.errors),
            "tool_errors": self.tool_errors,
            "denials": self.denials,
            "median_seconds": seconds[len(seconds) // 2] if seconds else None,
            "p99_seconds": seconds[len(seconds) * 99 // 100] if seconds else None,
            "last_error": self.last_error,
            "long_wait": self.long_wait,
        }
