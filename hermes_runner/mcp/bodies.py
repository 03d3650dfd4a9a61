"""Reads one caller's request bodies, within its own allowance of memory and of time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.types import Receive, Scope

from hermes_runner.mcp import messages
from hermes_runner.mcp.messages import Message, RefusedMessageError
from hermes_runner.runner import Runner
from hermes_sandbox.policy import KB

_PATIENCE = 10.0  # seconds for a body, besides those that it earns by arriving
_SLOWEST = 64 * KB  # bytes that earn a second
_PIECE = 32 * KB  # bytes that are measured before others get a turn


class Bodies:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._reserved = 0
        self._released = asyncio.Event()

    @contextlib.asynccontextmanager
    async def read(self, scope: Scope, receive: Receive) -> AsyncIterator[Message]:
        """The body uses the allowance until the block ends. Raises RefusedMessageError or ClientDisconnect."""
        request = Request(scope, receive)
        largest = messages.largest(self._runner)
        declared = None if "transfer-encoding" in request.headers else int(request.headers.get("content-length", 0))
        if declared and declared > largest:
            raise RefusedMessageError(messages.over_size(largest), 413)
        reader = messages.Reader(largest)
        chunks = request.stream()
        async with contextlib.AsyncExitStack() as held:
            # A small request never waits, since it may be the answer or the cancellation that a large one waits for.
            if not await _feed(reader, chunks, messages.MAX_ENVELOPE):
                await held.enter_async_context(self._room_for(declared or largest, 2 * largest))
                await _feed(reader, chunks, largest)
            yield reader.finish() if reader.size else Message(b"", {}, {})

    @contextlib.asynccontextmanager
    async def _room_for(self, size: int, allowance: int) -> AsyncIterator[None]:
        while self._reserved + size > allowance:
            self._released.clear()
            await self._released.wait()
        self._reserved += size
        try:
            yield
        finally:
            self._reserved -= size
            self._released.set()


async def _feed(reader: messages.Reader, chunks: AsyncIterator[bytes], most: int) -> bool:
    """Returns whether the body ended within `most` bytes."""
    deadline = asyncio.get_running_loop().time() + _PATIENCE
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            async for chunk in chunks:
                for start in range(0, len(chunk), _PIECE):
                    if start:
                        await asyncio.sleep(0)
                    reader.feed(chunk[start : start + _PIECE])
                if reader.size > most:
                    return False
                timeout.reschedule(deadline + reader.size / _SLOWEST)
    except TimeoutError:
        raise RefusedMessageError("The request's body came too slowly. Send it again.", 408) from None
    return True
