"""Takes what calls' programs ask to the driver, which keeps one request for that open, and brings the answers back."""

import contextlib
import threading

from hermes_runner.cluster.messages import RemoteAsk
from hermes_runner.cluster.node.progress import CallKey
from hermes_sandbox.parent.call import StopClock
from hermes_sandbox.parent.waiting import Event, Steps
from hermes_sandbox.policy import MB

_LONGEST_WAIT = 1.0
_MOST_UNSENT = 16 * MB  # Beyond this, messages that want no answer are dropped.
_MESSAGE_COST = 200


class _Awaited(Event):
    seconds = _LONGEST_WAIT
    answer: bytes | None = None
    clock_changes = 0  # The clock is stopped while this is odd.


class Mailbox:
    def __init__(self) -> None:
        self.awaited: dict[tuple[int, int, int], _Awaited] = {}
        self.unsent_size = 0
        self._unsent: list[RemoteAsk] = []
        self._changed = threading.Condition()

    def post(self, ask: RemoteAsk) -> None:
        with self._changed:
            self._unsent.append(ask)
            self.unsent_size += len(ask.body) + _MESSAGE_COST
            self._changed.notify()

    def take(self) -> list[RemoteAsk]:
        with self._changed:
            self._changed.wait_for(lambda: self._unsent, _LONGEST_WAIT)
            taken, self._unsent, self.unsent_size = self._unsent, [], 0
            return taken

    def answer(self, slot: int, call: int, number: int, body: bytes) -> None:
        if awaited := self.awaited.get((slot, call, number)):
            awaited.answer = body
            awaited.set()

    def change_clock(self, slot: int, call: int, number: int, changes: int) -> None:
        """These can arrive in any order."""
        with self._changed:
            if awaited := self.awaited.get((slot, call, number)):
                awaited.clock_changes = max(awaited.clock_changes, changes)
                awaited.set()


class RemoteAnswerer:
    def __init__(self, mailbox: Mailbox, call: CallKey) -> None:
        self.sent = 0
        self._mailbox = mailbox
        self._call = call

    def hear(self, message: bytes) -> None:
        if self._mailbox.unsent_size < _MOST_UNSENT:
            self.sent += 1
            self._mailbox.post(RemoteAsk(*self._call, self.sent, False, message))

    def answer(self, ask: bytes, stop_clock: StopClock) -> Steps[bytes]:
        self.sent += 1
        key = (*self._call, self.sent)
        awaited = self._mailbox.awaited[key] = _Awaited()
        try:
            self._mailbox.post(RemoteAsk(*key, True, ask))
            while True:
                awaited.is_set = False
                if awaited.answer is not None:
                    return awaited.answer
                with stop_clock() if awaited.clock_changes % 2 else contextlib.nullcontext():
                    yield awaited
        finally:
            del self._mailbox.awaited[key]
