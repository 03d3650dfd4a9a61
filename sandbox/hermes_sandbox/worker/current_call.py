"""Finds the call that some code is part of, so that it can report progress, ask things, and know its limits."""

import contextvars
import math
from typing import Protocol


class Sink(Protocol):
    def report_progress(self, call_id: int, message: str, done: float | None, total: float | None) -> None: ...
    def revise_manifest(self, call_id: int, manifest: bytes) -> None: ...


class AskError(Exception):
    """Says why there will be no answer."""


class Asker(Protocol):
    def tell(self, call_id: int | None, message: bytes) -> None: ...
    def ask(self, call_id: int, body: bytes, is_guessed: bool) -> bytes: ...


Current = tuple[Sink, int, int]  # with the call's id, and the size of its largest result

# A worker that runs one call at a time sets the first, which reaches the threads that the call starts too.
sole: Current | None = None
of_context: contextvars.ContextVar[Current | None] = contextvars.ContextVar("call", default=None)
timeout: contextvars.ContextVar[float] = contextvars.ContextVar("timeout", default=math.inf)  # the call's, in seconds
cancelled: set[int] = set()  # the ids of running calls that were told to stop
asker: Asker | None = None  # A worker has one if its policy `asks`.


def report_progress(message: str, done: float | None, total: float | None) -> None:
    """Does nothing outside a call."""
    call = of_context.get() or sole
    if call:
        sink, call_id, _ = call
        sink.report_progress(call_id, message, done, total)


def ask(body: bytes) -> bytes:
    """Blocks until whoever made the call has answered. Raises AskError."""
    call = of_context.get() or sole
    if not (call and asker):
        raise AskError("it isn't part of a call")
    return asker.ask(call[1], body, is_guessed=of_context.get() is None)


def tell(message: bytes) -> None:
    """Sends a message to whoever made the call."""
    call = of_context.get() or sole
    if call and asker:
        asker.tell(call[1], message)


def announce(notice: bytes) -> None:
    """Sends a notice, which belongs to no call."""
    if asker:
        asker.tell(None, notice)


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
