"""Lets a seat's calls through one at a time and in order. Ray hands them to an actor's threads in any order."""

import contextlib
import threading

from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.waiting import Event, Steps, Wait


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._next = 0
        self._over: set[int] = set()  # those after `_next` that have given up their turns
        self._running = False
        self._cancelled = False
        self._awaited: Wait | Event | None = None

    def take(self, number: int, patience: float) -> bool:
        """False if the turn didn't come in time, or was cancelled. After True, call `finish`."""
        with self._changed:
            self._changed.wait_for(lambda: number <= self._next or number in self._over, patience)
            if number != self._next:
                self._give_up(number)
                return False
            self._running, self._cancelled = True, False
            return True

    def finish(self) -> None:
        with self._changed:
            self._running = False
            self._give_up(self._next)

    def cancel(self, number: int) -> None:
        """The call may be running, waiting, finished, still on its way, or never sent."""
        with self._changed:
            if number == self._next and self._running:
                self._cancelled = True
                if isinstance(awaited := self._awaited, Event):  # a Wait is always short
                    awaited.ring()
            else:
                self._give_up(number)

    def until_cancelled(self, steps: Steps[bytes]) -> Steps[bytes]:
        """For the call whose turn it is."""
        with contextlib.closing(steps):
            try:
                while not self._cancelled:
                    awaited = self._awaited = next(steps)
                    if not self._cancelled:
                        yield awaited
            except StopIteration as finished:
                result: bytes = finished.value
                return result
        raise Fault(Cause.CANCELLED)

    def _give_up(self, number: int) -> None:
        if number >= self._next:
            self._over.add(number)
        while self._next in self._over:
            self._over.remove(self._next)
            self._next += 1
        self._changed.notify_all()
