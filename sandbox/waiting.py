"""What a call waits for, and the drivers that do the waiting.

A call is written once, as a generator that yields a `Wait` whenever it would block. It is resumed when that may be
over, and checks for itself. Closing the generator cancels the call.
"""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Generator, Iterable
from time import monotonic
from typing import TypeVar

from sandbox import descriptors

T = TypeVar("T")


class Wait:
    """Resume when `readable` or `writable` is ready, or after `seconds`. Workers keep theirs between calls."""

    __slots__ = ("poller", "readable", "seconds", "writable")

    def __init__(self, seconds: float, readable: int | None = None, writable: int | None = None) -> None:
        self.seconds = seconds
        self.readable = readable
        self.writable = writable
        self.poller = select.poll()
        self.register(self.poller)

    def register(self, poller: select.poll) -> None:
        if self.readable is not None:
            poller.register(self.readable, select.POLLIN)
        if self.writable is not None:
            poller.register(self.writable, select.POLLOUT)


class Bell:
    """Resume when another thread or task calls `ring`, or after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.rung = False
        self._wake: Callable[[], object] | None = None

    def ring(self) -> None:
        self.rung = True
        if wake := self._wake:
            wake()

    def on_ring(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        if self.rung:
            wake()


Steps = Generator[Wait | Bell, None, T]


def run(steps: Steps[T]) -> T:
    """Drive one call on this thread."""
    try:
        while True:
            wait = next(steps)
            if isinstance(wait, Wait):
                wait.poller.poll(wait.seconds * 1000)
            else:
                rung = threading.Event()
                wait.on_ring(rung.set)
                rung.wait(wait.seconds)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except BaseException:
        steps.close()
        raise


def run_together(lanes: Iterable[Steps[None]]) -> None:
    """Drive several generators side by side on this thread."""
    due = list(lanes)
    if len(due) == 1:
        return run(due[0])
    with contextlib.ExitStack() as cleanup:
        try:
            waker = cleanup.enter_context(contextlib.closing(Waker()))
        except OSError:  # out of descriptors: one after another still gives every answer
            for lane in due:
                run(lane)
            return None
        for lane in due:
            cleanup.callback(lane.close)
        waiting: dict[Steps[None], tuple[Wait | Bell, float]] = {}
        while True:
            for lane in due:
                waiting.pop(lane, None)
                if (wait := next(lane, None)) is not None:
                    waiting[lane] = (wait, monotonic() + wait.seconds)
                    if isinstance(wait, Bell):
                        wait.on_ring(waker.wake)
            if not waiting:
                return None
            due = _await_any(waiting, waker)


def _await_any(waiting: dict[Steps[None], tuple[Wait | Bell, float]], waker: "Waker") -> list[Steps[None]]:
    poller = select.poll()
    poller.register(waker.fd, select.POLLIN)
    for wait, _ in waiting.values():
        if isinstance(wait, Wait):
            wait.register(poller)
    soonest = min(until for _, until in waiting.values())
    ready = dict(poller.poll(min(max(soonest - monotonic(), 0), 60) * 1000))
    if waker.fd in ready:
        waker.clear()
    now = monotonic()
    return [
        lane
        for lane, (wait, until) in waiting.items()
        if now >= until or (wait.rung if isinstance(wait, Bell) else wait.readable in ready or wait.writable in ready)
    ]


async def run_async(steps: Steps[T]) -> T:
    """Drive one call on the running event loop."""
    import asyncio  # already loaded by whoever awaits this, and 70 ms for everyone else

    loop = asyncio.get_running_loop()

    def resume() -> None:
        if not woken.done():
            woken.set_result(None)

    def resume_from_any_thread() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(resume)

    try:
        while True:
            wait = next(steps)
            woken: asyncio.Future[None] = loop.create_future()
            readable, writable = (wait.readable, wait.writable) if isinstance(wait, Wait) else (None, None)
            timer = loop.call_later(wait.seconds, resume)
            try:
                if isinstance(wait, Bell):
                    wait.on_ring(resume_from_any_thread)
                if readable is not None:
                    loop.add_reader(readable, resume)
                if writable is not None:
                    loop.add_writer(writable, resume)
                await woken
            finally:
                timer.cancel()
                if readable is not None:
                    loop.remove_reader(readable)
                if writable is not None:
                    loop.remove_writer(writable)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except BaseException:
        steps.close()
        raise


class Waker:
    """A descriptor that any thread can make readable."""

    def __init__(self) -> None:
        self.fd, self._writer = descriptors.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._writer, False)
        self._lock = threading.RLock()  # a late `wake` must not write to a reused descriptor
        self._closed = False

    def wake(self) -> None:
        with self._lock, contextlib.suppress(BlockingIOError):
            if not self._closed:
                os.write(self._writer, b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 65536)

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                descriptors.close(self._writer, self.fd)
