"""Knows what is under way, so that a server which is stopping can let it finish."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

_PAUSE = 0.02


class Drain:
    def __init__(self) -> None:
        self.has_begun = False
        self.is_sending: Callable[[], bool] = lambda: False  # whether a response has yet to reach the kernel
        self.calls = 0
        self._requests: set[object] = set()

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        """Track a request, which may carry a call's result after the call has ended."""
        request = object()
        self._requests.add(request)
        try:
            yield
        finally:
            self._requests.remove(request)

    async def finished(self) -> None:
        while self.calls:
            await asyncio.sleep(_PAUSE)
        requests = set(self._requests)  # later ones are refused, and may never stop coming
        while requests & self._requests or self.is_sending():
            await asyncio.sleep(_PAUSE)
