"""Passes a call's progress on to the client that asked for it."""

import asyncio
import collections
import contextlib
import math
from collections.abc import AsyncIterator

from mcp.server.session import ServerSession

from hermes_runner.text.printable import printable
from hermes_sandbox.parent.call import OnProgress

_HELD = 32  # how many reports wait for a slow client before the oldest are dropped
_STEP = 0.001  # too small to show, or to overtake the tool's own count


@contextlib.asynccontextmanager
async def relayed(session: ServerSession) -> AsyncIterator[OnProgress]:
    """Gives an `on_progress` that never waits. All that it holds is sent before the result, as none may follow that."""
    relay = _Relay(session)
    sending = asyncio.create_task(relay.send())
    try:
        yield relay.add
        relay.close()
        await sending
    finally:
        sending.cancel()


class _Relay:
    def __init__(self, session: ServerSession) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._reports: collections.deque[tuple[str, float | None, float | None]] = collections.deque(maxlen=_HELD)
        self._changed = asyncio.Event()
        self._closed = False

    def add(self, message: str, done: float | None, total: float | None) -> None:
        """Without isolation, it can be called on a tool's own thread."""
        self._reports.append((message, done, total))
        self._loop.call_soon_threadsafe(self._changed.set)

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def send(self) -> None:
        last = None
        while self._reports or not self._closed:
            if not self._reports:
                await self._changed.wait()
                self._changed.clear()
                continue
            message, done, total = self._reports.popleft()
            last = _increased(last, done)
            if total is not None and total < last:
                total = None
            if math.isfinite(last):
                await self._session.report_progress(last, total, printable(message) or None)


def _increased(last: float | None, done: float | None) -> float:
    """MCP requires a higher number each time, and a tool may give none, or start counting again."""
    if last is None:
        return done or 0.0
    if done is not None and done > last:
        return done
    return max(round(last + _STEP, 6), math.nextafter(last, math.inf))
