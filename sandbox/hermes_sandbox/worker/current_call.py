"""Finds the call that some code is part of, so that it can report progress and knows how much it may return."""

import contextvars
from typing import Protocol


class Sink(Protocol):
    def report_progress(self, call_id: int, message: str, done: float | None, total: float | None) -> None: ...


Current = tuple[Sink, int, int]  # with the call's id, and the size of its largest result

# A worker that runs one call at a time sets the first, which reaches the threads that the call starts too.
sole: Current | None = None
of_context: contextvars.ContextVar[Current | None] = contextvars.ContextVar("call", default=None)
cancelled: set[int] = set()  # the ids of calls that were told to stop, and are still running


def report_progress(message: str, done: float | None, total: float | None) -> None:
    """Does nothing outside a call."""
    call = of_context.get() or sole
    if call:
        sink, call_id, _ = call
        sink.report_progress(call_id, message, done, total)


def largest_result() -> int | None:
    """None outside a call."""
    call = of_context.get() or sole
    return call[2] if call else None


def is_cancelled() -> bool:
    call = of_context.get()
    return call is not None and call[1] in cancelled
