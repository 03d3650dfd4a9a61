"""Asks the parent something during a call, from any thread, and waits for the answer.

Answers come down the request pipe. While a call runs, nothing may be reading that, so one of the askers does.
"""

import itertools
import select
import sys
import threading
from collections import Counter
from collections.abc import Callable
from os import getpid  # bound now, since tools patch `os`

from hermes_sandbox.protocol.replies import MAX_OPEN_ASKS, NO_CALL
from hermes_sandbox.system.spinning import Spinner
from hermes_sandbox.worker.current_call import AskError
from hermes_sandbox.worker.inbox import Inbox
from hermes_sandbox.worker.responder import Responder

_LOOK_UP_MS = 50  # This often, the thread that reads checks whether its call has ended.
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


class Asker:
    def __init__(self, inbox: Inbox, responder: Responder, largest: int) -> None:
        self.loop_thread: int | None = None  # If an event loop reads the pipe, only its thread may.
        self.on_read: Callable[[], None] = lambda: None  # It is called when an asker has read the pipe.
        self._inbox = inbox
        self._responder = responder
        self._largest = largest
        self._numbers = itertools.count(1)
        self._changed = threading.Condition()
        self._running: set[int] = set()
        self._open: dict[int, int] = {}  # the call of each ask that has no answer yet
        self._counts: Counter[int] = Counter()  # how many of those each call has
        self._answers: dict[int, bytes] = {}
        self._reader: int | None = None
        self._poller = select.poll()
        self._poller.register(inbox.pipe, select.POLLIN)
        self._spinner = Spinner(self._poller)
        self._pid = 0
        self._leftovers: list[threading.Thread] = []

    def begin(self, call_id: int) -> None:
        self._running.add(call_id)
        self._pid = getpid()

    def note_leftovers(self) -> None:
        """The threads that are busy as a call begins are doing an earlier call's work. A pool's idle ones aren't."""
        threads = [thread for thread in threading.enumerate() if thread.ident != threading.get_ident()]
        frames = sys._current_frames() if threads else {}
        places = {ident: frame.f_globals.get("__name__") for ident, frame in frames.items()}
        self._leftovers = [thread for thread in threads if places.get(thread.ident or 0) not in _POOLS]

    def end(self, call_id: int) -> None:
        with self._changed:
            self._running.discard(call_id)
            if self._counts.pop(call_id, 0):
                self._open = {number: call for number, call in self._open.items() if call != call_id}
                self._changed.notify_all()
            if not self._running:
                self._answers.clear()  # An asker that was interrupted has left its answer.

    def tell(self, call_id: int | None, message: bytes) -> None:
        """With no call, it is a notice."""
        if len(message) <= self._largest:
            self._responder.ask(NO_CALL if call_id is None else call_id, 0, message)

    def ask(self, call_id: int, body: bytes, is_guessed: bool) -> bytes:
        """With `is_guessed`, the thread has no call of its own, and is taken for the only one's. Raises AskError."""
        if is_guessed and threading.current_thread() in self._leftovers:
            raise AskError("the call that started its thread has ended")
        if getpid() != self._pid:
            raise AskError("it can't be done from a child process. Use a thread")
        if len(body) > self._largest:
            raise AskError("its arguments are over the input limit. Send less at a time")
        number = next(self._numbers)
        self._await(call_id, lambda: self._send(call_id, number, body))
        self._await(call_id, lambda: number in self._answers)
        if answer := self._answers.pop(number, None):
            return answer
        raise AskError("this call has nobody to answer it")

    def _send(self, call_id: int, number: int, body: bytes) -> bool:
        if self._counts[call_id] >= MAX_OPEN_ASKS:
            return False
        self._open[number] = call_id
        self._counts[call_id] += 1
        self._responder.ask(call_id, number, body)
        return True

    def take_answers(self) -> None:
        with self._changed:
            for number, body, _ in self._inbox.answers:
                if number in self._open:
                    self._counts[self._open.pop(number)] -= 1
                    self._answers[number] = body
            self._inbox.answers.clear()
            self._changed.notify_all()

    def _await(self, call_id: int, is_done: Callable[[], bool]) -> None:
        me = threading.get_ident()
        while True:
            with self._changed:
                if call_id not in self._running:
                    raise AskError("the call that it belongs to has ended")
                if is_done():
                    return
                if self._reader not in (None, me) or self.loop_thread not in (None, me):
                    self._changed.wait()
                    continue
                self._reader = me
            try:
                self._read_during(call_id)
            finally:
                self._reader = None
                self.take_answers()

    def _read_during(self, call_id: int) -> None:
        if self._spinner.spin() or self._poller.poll(_LOOK_UP_MS):
            with self._changed:
                if call_id in self._running:  # Otherwise the pipe is the request loop's again.
                    self._inbox.read()
                    self.on_read()
