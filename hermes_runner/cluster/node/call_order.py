"""Lets a slot's calls start in order, and only so many at a time. Ray hands them to an actor's threads in any order."""

import contextlib
import threading

from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.call import Reply
from hermes_sandbox.parent.waiting import Event, Steps, Wait


class CallOrder:
    def __init__(self) -> None:
        self._at_once = 1
        self._changed = threading.Condition()
        self._next = 0
        self._over: set[int] = set()  # the calls after `_next` that have given up their turns
        self._running: dict[int, Wait | Event | None] = {}  # each with what it waits for
        self._cancelled: set[int] = set()  # Both of these are among the running.
        self._withdrawn: set[int] = set()

    @property
    def finished(self) -> int | None:
        """How many calls have had their turns, or None while one is running."""
        with self._changed:
            return None if self._running else self._next

    def allow(self, at_once: int) -> None:
        with self._changed:
            self._at_once = at_once
            self._changed.notify_all()

    def take_turn(self, number: int, patience: float) -> bool:
        """False if the turn didn't come in time, or was cancelled. After True, call `finish`."""

        def is_due() -> bool:
            return number == self._next and len(self._running) < self._at_once

        with self._changed:
            self._changed.wait_for(lambda: is_due() or number < self._next or number in self._over, patience)
            started = is_due()
            if started:
                self._running[number] = None
            self._pass(number)
            return started

    def finish(self, number: int) -> None:
        with self._changed:
            del self._running[number]
            self._cancelled.discard(number)
            self._withdrawn.discard(number)
            self._changed.notify_all()

    def cancel(self, number: int) -> None:
        """The call may be running, waiting, finished, still on its way, or never sent."""
        self._stop(number, self._cancelled)

    def withdraw(self, number: int) -> None:
        """Cancel a call, unless it has reached its worker."""
        self._stop(number, self._withdrawn)

    def is_current(self, number: int) -> bool:
        return number not in self._withdrawn

    def _stop(self, number: int, marked: set[int]) -> None:
        with self._changed:
            if number not in self._running:
                self._pass(number)
                return
            marked.add(number)
            awaited = self._running[number]
            if isinstance(awaited, Event):  # a Wait is always short
                awaited.set()

    def until_cancelled(self, number: int, steps: Steps[Reply]) -> Steps[Reply]:
        """Run a call whose turn has come, until it ends or is cancelled."""
        with contextlib.closing(steps):
            try:
                while number not in self._cancelled:
                    awaited = self._running[number] = next(steps)
                    if number not in self._cancelled:
                        yield awaited
            except StopIteration as finished:
                result: Reply = finished.value
                return result
        raise FaultError(Fault(Cause.CANCELLED))

    def _pass(self, number: int) -> None:
        if number >= self._next:
            self._over.add(number)
        while self._next in self._over:
            self._over.remove(self._next)
            self._next += 1
        self._changed.notify_all()
