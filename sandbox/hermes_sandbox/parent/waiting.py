"""What a call waits for, and the drivers that do the waiting.

A call is written once, as a generator that yields a `Wait` whenever it would block. It is resumed when that may be
over, and checks for itself. Closing the generator cancels the call.
"""

import contextlib
import math
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hermes_sandbox.system import descriptors, native
from hermes_sandbox.system.spinning import Spinner

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_LONGEST_POLL = 60.0
_WAKERLESS_POLL = 0.005
_LONGEST_TURN = 0.002  # A worker that asks without a pause would otherwise keep the driver, perhaps an event loop.


class Wait:
    """Resume when `readable` or `writable` is ready, or after `seconds`. Workers keep theirs between calls."""

    __slots__ = ("_spinner", "poller", "seconds", "watched")

    def __init__(self, seconds: float, readable: int | None = None, writable: int | None = None) -> None:
        self.seconds = seconds
        self.poller = select.poll()  # gevent's where it has patched that in, so that other greenlets run meanwhile
        self.watched: dict[int, int] = {}  # Each descriptor has POLLIN or POLLOUT.
        self._spinner = Spinner(self.poller)
        if readable is not None:
            self.watch(readable, select.POLLIN)
        if writable is not None:
            self.watch(writable, select.POLLOUT)

    def watch(self, fd: int, event: int) -> None:
        self.watched[fd] = event
        self.poller.register(fd, event)

    def block(self) -> None:
        if not self._spinner.spin():
            self.poller.poll(self.seconds * 1000)


class Event:
    """Resume when another thread or task calls `set`, or after `seconds`."""

    seconds = 0.0
    is_set = False
    _wake: Callable[[], object] | None = None

    def set(self) -> None:
        self.is_set = True
        if self._wake:
            self._wake()

    def on_set(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        if self.is_set:
            wake()


Steps = Generator[Wait | Event, None, T]
_Pending = tuple[Wait | Event, float]  # what is awaited, and its deadline


def run(steps: Steps[T]) -> T:
    """Drive one call on this thread."""
    try:
        while True:
            wait = next(steps)
            if isinstance(wait, Wait):
                wait.block()
            elif _on_loops.get(native.get_ident()):
                _await_any({steps: (wait, monotonic() + wait.seconds)}, None)
            else:
                _await_event(wait)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except BaseException:
        steps.close()
        raise


def _await_event(event: Event) -> None:
    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # set twice
            unset.release()

    unset = threading.Lock()  # gevent's too. Unlike threading.Event, releasing it never makes the other side wait.
    unset.acquire()
    event.on_set(wake)
    unset.acquire(timeout=event.seconds)


def run_together(lanes: Iterable[Steps[None]]) -> None:
    """Drive several generators side by side on this thread."""
    due = list(lanes)
    if len(due) == 1:
        return run(due[0])
    with contextlib.ExitStack() as cleanup:
        waker = None
        with contextlib.suppress(OSError):  # out of descriptors
            waker = cleanup.enter_context(contextlib.closing(Waker()))
        for lane in due:
            cleanup.callback(lane.close)
        waiting: dict[Steps[None], _Pending] = {}
        while True:
            for lane in due:
                waiting.pop(lane, None)
                if (wait := next(lane, None)) is not None:
                    waiting[lane] = (wait, monotonic() + wait.seconds)
                    if waker and isinstance(wait, Event):
                        wait.on_set(waker.wake)
            if not waiting:
                return None
            due = _await_any(waiting, waker)


def _await_any(waiting: Mapping[T, _Pending], waker: "Waker | None") -> list[T]:
    """Returns those that are due, which may be none.

    Blocking this thread blocks its event loop, whose calls may hold the very workers that are awaited. So they are
    driven from here too.
    """
    blocked = {call: call.pending for call in _on_loops.get(native.get_ident(), ()) if call.pending}
    poller = select.poll()
    if waker:
        poller.register(waker.fd, select.POLLIN)
    soonest = monotonic() + (_LONGEST_POLL if waker and not blocked else _WAKERLESS_POLL)
    for wait, until in (*waiting.values(), *blocked.values()):
        soonest = min(soonest, until)
        if isinstance(wait, Wait):
            for fd, event in wait.watched.items():
                poller.register(fd, event)
    ready = dict(poller.poll(max(soonest - monotonic(), 0) * 1000))
    if waker and waker.fd in ready:
        waker.clear()
    for call in _due(blocked, ready):
        call.resume()
    return _due(waiting, ready)


def _due(waiting: Mapping[T, _Pending], ready: Collection[int]) -> list[T]:
    now = monotonic()
    return [
        waiter
        for waiter, (wait, until) in waiting.items()
        if now >= until or (wait.is_set if isinstance(wait, Event) else not wait.watched.keys().isdisjoint(ready))
    ]


class Lanes:
    """Work that a call starts. It runs beside the call, on the call's own driver, and ends with it."""

    def __init__(self) -> None:
        self._due: deque[Steps[Any]] = deque()
        self._waiting: dict[Steps[Any], _Pending] = {}
        self._any: _AnyOf | None = None
        self._waker: Waker | None = None

    def add(self, lane: Steps[None]) -> None:
        self._due.append(lane)

    def around(self, call: Steps[T]) -> Steps[T]:
        due, waiting = self._due, self._waiting
        due.append(call)
        try:
            while True:
                turn_ends = monotonic() + _LONGEST_TURN
                while due:
                    lane = due.popleft()
                    try:
                        wait = next(lane)
                        waiting[lane] = (wait, monotonic() + wait.seconds)
                    except StopIteration as finished:
                        if lane is call:
                            result: T = finished.value
                            return result
                        waiting.pop(lane, None)
                        if call not in due:  # What it should wait for may have changed.
                            due.append(call)
                    if monotonic() > turn_ends:
                        break
                if len(waiting) == 1 and not due:
                    yield waiting[call][0]
                    due.append(call)
                else:
                    yield (any_of := self._any_of())
                    if self._waker:
                        self._waker.clear()
                    due += [lane for lane in _due(waiting, dict(any_of.poller.poll(0))) if lane not in due]
        finally:
            for lane in (*due, *reversed(waiting), call):
                lane.close()
            if self._waker:
                self._waker.close()

    def _any_of(self) -> Wait:
        watched: dict[int, int] = {}
        soonest = 0 if self._due else math.inf
        for wait, until in self._waiting.values():
            if isinstance(wait, Wait):
                watched |= wait.watched
            elif waker := self._get_waker():
                watched[waker.fd] = select.POLLIN
                wait.on_set(waker.wake)
            else:
                until = min(until, monotonic() + _WAKERLESS_POLL)
            soonest = min(soonest, until)
        if self._any is None or self._any.watched != watched:  # One that is kept learns whether spinning pays.
            self._any = _AnyOf(0)
            for fd, event in watched.items():
                self._any.watch(fd, event)
        self._any.seconds = min(max(soonest - monotonic(), 0), _LONGEST_POLL)
        return self._any

    def _get_waker(self) -> "Waker | None":
        with contextlib.suppress(OSError):  # out of descriptors
            self._waker = self._waker or Waker()
        return self._waker


class _AnyOf(Wait):
    def block(self) -> None:
        if _on_loops.get(native.get_ident()):  # A lane may be waiting for a worker that a call on this loop has.
            _await_any({None: (self, monotonic() + self.seconds)}, None)
        else:
            super().block()


async def run_async(steps: Steps[T]) -> T:
    """Drive one call on the running event loop."""
    import asyncio  # already loaded by whoever awaits this, and 70 ms for everyone else

    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "acall needs asyncio. Under trio or another loop, run call on a thread: "
            "await trio.to_thread.run_sync(runner.call, name, arguments)"
        ) from None
    call, thread = _OnLoop(steps, loop), native.get_ident()
    calls = _on_loops.setdefault(thread, {})
    try:
        calls[call] = None
        call.resume()
        return await call.result
    finally:
        call.stop_waiting()
        steps.close()
        calls.pop(call, None)
        if not calls and _on_loops.get(thread) is calls:
            del _on_loops[thread]


class _OnLoop(Generic[T]):
    """A call that an event loop's callbacks drive."""

    def __init__(self, steps: Steps[T], loop: "asyncio.AbstractEventLoop") -> None:
        self.result: asyncio.Future[T] = loop.create_future()
        self.pending: _Pending | None = None
        self._steps = steps
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None

    def resume(self) -> None:
        self.stop_waiting()
        if self.result.done() or self._loop.is_closed():  # cancelled, though its task may not have heard yet
            self._steps.close()
            return
        try:
            self._wait_for(next(self._steps))
        except StopIteration as finished:
            self.result.set_result(finished.value)
        except BaseException as error:
            self.result.set_exception(error)

    def _wait_for(self, wait: Wait | Event) -> None:
        self.pending = (wait, monotonic() + wait.seconds)
        self._timer = self._loop.call_later(wait.seconds, self.resume)
        if isinstance(wait, Event):
            wait.on_set(self._resume_from_any_thread)
            return
        for fd, event in wait.watched.items():
            add = self._loop.add_reader if event == select.POLLIN else self._loop.add_writer
            add(fd, self.resume)

    def _resume_from_any_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._resume_if_set)

    def _resume_if_set(self) -> None:
        if self.pending and isinstance(self.pending[0], Event) and self.pending[0].is_set:
            self.resume()

    def stop_waiting(self) -> None:
        pending, self.pending = self.pending, None
        if self._timer:
            self._timer.cancel()
        if pending and isinstance(wait := pending[0], Wait):
            for fd, event in wait.watched.items():
                remove = self._loop.remove_reader if event == select.POLLIN else self._loop.remove_writer
                remove(fd)


_on_loops: dict[int, dict[_OnLoop[Any], None]] = {}  # by thread, in order of arrival
os.register_at_fork(after_in_child=_on_loops.clear)


class Waker:
    """A descriptor that any thread can make readable."""

    def __init__(self) -> None:
        self.fd, self._writer = descriptors.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._writer, False)
        self._lock = native.RLock()  # a late `wake` must not write to a reused descriptor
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
