"""`progress()`, which tools import from `hermes_runner`."""

import math

from hermes_sandbox.worker import current_call

# It has an entry for each running call whose result a plugin may redact. The call's threads must see it too.
redacted_calls: list[None] = []


def progress(message: str = "", done: float | None = None, total: float | None = None) -> None:
    """Tell the caller how far this call has come. It does nothing outside a call, and never extends a deadline.

    After a burst of 20, reports beyond 20 a second are dropped. A message is cut to 500 characters.
    """
    current_call.report_progress("" if redacted_calls else str(message), _number("done", done), _number("total", total))


def _number(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise TypeError(f"progress() needs a number for {name}, not {type(value).__name__}")
    return float(value) if math.isfinite(value) else None
