"""Threads for the calls that block: as many as have run at once.

Under a memory limit a thread can fail to start. ThreadPoolExecutor then keeps the work and runs it later, and from
then on counts one idle thread too many, so calls wait for each other.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

_Inbox = SimpleQueue[tuple[Callable[[], T], Future[T]]]


class Threads(Generic[T]):
    def __init__(self) -> None:
        self._idle: list[_Inbox[T]] = []

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """`function` must not raise. If no thread can start, this raises, and the function never runs."""
        inbox = self._idle.pop() if self._idle else self._start()
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        inbox.put((function, future))
        return future

    def _start(self) -> _Inbox[T]:
        inbox: _Inbox[T] = SimpleQueue()
        threading.Thread(target=self._serve, args=(inbox,), name="call").start()
        return inbox

    def _serve(self, inbox: _Inbox[T]) -> None:
        while True:
            self._run(*inbox.get(), inbox)

    def _run(self, function: Callable[[], T], future: Future[T], inbox: _Inbox[T]) -> None:
        result = function()
        self._idle.append(inbox)  # This comes first, so that the caller's next call doesn't start a needless thread.
        future.set_result(result)
