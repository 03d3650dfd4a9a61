"""Hands the log's records to the host's `on_event`, on a thread of its own, so that no call waits for it."""

import contextlib
import json
import math
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from hermes_runner.telemetry import log_file
from hermes_sandbox.faults import describe
from hermes_sandbox.policy import MB
from hermes_sandbox.system import native

OnEvent = Callable[[dict[str, Any]], object]

MAX_WAITING = 16 * MB  # bytes of lines, or about 80,000 calls
_CLOSING_TIMEOUT = 5.0


class EventFeed:
    """It takes the very lines that are logged, so what is masked there is masked here."""

    def __init__(self, on_event: OnEvent, warn: Callable[[str], None]) -> None:
        self._on_event = on_event
        self._warn = warn
        self._lock = native.Lock()
        self._lines: deque[str] = deque()
        self._size = 0
        self._dropped = 0
        self._thread: native.Thread | None = None  # It runs only while there are lines to write.
        self._has_failed = False

    def put(self, lines: list[str]) -> None:
        with self._lock:
            for line in lines:
                if self._dropped or self._size + len(line) > MAX_WAITING:
                    self._dropped += 1
                else:
                    self._lines.append(line)
                    self._size += len(line)
            if self._thread is None:
                with contextlib.suppress(RuntimeError):  # no thread can be started now, so they wait for the next
                    self._thread = native.Thread(self._deliver)

    def finish(self) -> None:
        """Give the callback a little while to catch up."""
        thread = self._thread
        if thread:
            thread.join(_CLOSING_TIMEOUT)
        else:  # some versions of Python start no thread once they are exiting
            self._deliver(until=monotonic() + _CLOSING_TIMEOUT)

    def _deliver(self, until: float = math.inf) -> None:
        while monotonic() < until and (record := self._next()):
            try:
                self._on_event(record)
            except BaseException as error:
                if not self._has_failed:
                    self._has_failed = True
                    with contextlib.suppress(Exception):  # on_warning is the host's too
                        self._warn(f"on_event raised {describe(error)}. It is still given later records.")

    def _next(self) -> log_file.Record | None:
        with self._lock:
            if self._dropped and self._size <= MAX_WAITING // 2:
                text = f"on_event fell behind, and missed {self._dropped} records. The log has them."
                self._lines.append(json.dumps(log_file.record("dropped", "", count=self._dropped, text=text)))
                self._size += len(self._lines[-1])
                self._dropped = 0
            if not self._lines:
                self._thread = None
                return None
            line = self._lines.popleft()
            self._size -= len(line)
        record: log_file.Record = json.loads(line)
        return record
