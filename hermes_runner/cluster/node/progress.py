"""Keeps the progress of a node's calls until the driver asks. A call that reports none leaves nothing here."""

import threading
from collections import deque

from hermes_runner.cluster.messages import Report
from hermes_sandbox.protocol import rate_limit

_KEPT = 2 * rate_limit.BURST  # reports per call

CallKey = tuple[int, int]  # its slot, and its number there


class ProgressBuffer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[CallKey, deque[Report]] = {}
        self._changed: set[CallKey] = set()

    def add(self, call: CallKey, message: str, done: float | None, total: float | None) -> None:
        with self._lock:
            reports = self._latest.setdefault(call, deque(maxlen=_KEPT))
            number = reports[-1][0] + 1 if reports else 1
            reports.append((number, message, done, total))
            self._changed.add(call)

    def take(self) -> list[tuple[CallKey, list[Report]]]:
        """Take the latest reports of each call that has new ones. The driver skips repeats by their numbers."""
        with self._lock:
            changed, self._changed = self._changed, set()
            return [(call, list(self._latest[call])) for call in changed]

    def finish(self, call: CallKey) -> list[Report]:
        with self._lock:
            self._changed.discard(call)
            return list(self._latest.pop(call, ()))
