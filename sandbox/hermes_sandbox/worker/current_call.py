"""Finds the call that some code is part of, so that it can report progress and knows how much it may return."""

import contextvars
import math
from typing import Protocol


class Sink(Protocol):
    def report_progress(self, call_id: int, message: str, done: float | None, total: float | None) -> None: ...
    def revise_manifest(self, call_id: int, manifest: bytes) -> None: ...


Current = tuple[Sink, int, int]  # with the call's id, and the size of its largest result

# A worker that runs one call at a time sets the first, which reaches the threads that the call starts too.
sole: Current | None = None
of_context: contextvars.ContextVar[Current | None] = contextvars.ContextVar("call", default=None)
timeout: contextvars.ContextVar[float] = contextvars.ContextVar("timeout", default=math.inf)  # the call's, in seconds
cancelled: dict[int, bool] = {}  # the ids of running calls that were told to stop, each with whether it timed out


def report_progress(message: str, done: float | None, total: float | None) -> None:
    """Does nothing outside a call."""
    call = of_context.get() or sole
    if call:
        sink, call_id, _ = call
        sink.report_progress(call_id, message, done, total)


def revise_manifest(manifest: bytes) -> bool:
    """Report that the program has changed since it loaded.

    Returns False outside a call, or if the manifest is larger than a result may be.
    """
    call = of_context.get() or sole
    if call is None or len(manifest) > call[2]:
        return False
    call[0].revise_manifest(call[1], manifest)
    return True


def largest_result() -> int | None:
    """The size limit of the current call's result, or None outside a call."""
    call = of_context.get() or sole
    return call[2] if call else None


def is_cancelled() -> bool:
    call = of_context.get()
    return call is not None and call[1] in cancelled


async def hang_if_timed_out() -> None:
    """Withhold the reply of a timed-out call whose work may go on unseen.

    The runner then retires the worker and ends it.
    """
    import asyncio

    call = of_context.get()
    if call is not None and cancelled.get(call[1]):
        await asyncio.Future()
