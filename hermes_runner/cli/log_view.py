"""A log record as text for a person."""

import textwrap
import time

from hermes_runner.telemetry.log_file import Record
from hermes_runner.text.printable import printable


def elapsed(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g}ms" if seconds < 0.9995 else "1s"
    if seconds < 120:
        return f"{seconds:.1f}s"
    if seconds < 7200:
        return f"{seconds / 60:.0f}m"
    return f"{seconds / 3600:.0f}h"


def progress_line(message: str, done: float | None, total: float | None) -> str:
    """One line of plain text, whatever the tool sent."""
    count = "" if done is None else f"{done:.10g}"
    if count and total is not None:
        count += f"/{total:.10g}"
    return printable(" ".join([count, *message.split()]).strip())


def describe(record: Record, brief: bool = False) -> str:
    """One line, and then whatever is longer or is the tool's own, indented so that it can't pass for a record."""
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record["time"]))
    what = str(record["event"]).replace("_", " ")
    if record["event"] == "call":
        outcome = "returned its own error" if record.get("outcome") == "tool_error" else record.get("outcome")
        what = f"{record.get('tool')} {outcome} in {elapsed(record.get('seconds', 0))}"
        if "approval" in record:
            what += f", approval: {str(record['approval']).replace('_', ' ')}"
    elif record["event"] == "approved":
        what = f"{record.get('tool')} approved"
    if "session" in record:
        what += f", session {str(record['session'])[:100]!r}"
    keys = ("error", "text") if brief else ("arguments", "error", "approval_error", "text", "trace", "hint")
    details = [textwrap.indent(str(record[key]).rstrip(), "    ") for key in keys if record.get(key)]
    heading = f"{when} {record.get('sandbox') or '-'}: {what}".replace("\n", " ")
    return "\n".join([printable(heading), *map(printable, details)])
