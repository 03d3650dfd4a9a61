"""Finds the call that some code is part of, so that it can report how far that has come."""

import contextvars
from typing import Protocol


class Sink(Protocol):
    def report_progress(self, call_id: int, message: str, done: float | None, total: float | None) -> None: ...


# A worker that runs one call at a time sets the first, which reaches the threads that the call starts too.
sole_call: tuple[Sink, int] | None = None
current_call: contextvars.ContextVar[tuple[Sink, int] | None] = contextvars.ContextVar("call", default=None)


def report(message: str, done: float | None, total: float | None) -> None:
    """Does nothing outside a call."""
    call = current_call.get() or sole_call
    if call:
        sink, call_id = call
        sink.report_progress(call_id, message, done, total)
