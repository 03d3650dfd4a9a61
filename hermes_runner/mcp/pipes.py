"""Reads and writes lines on standard input and output, from the event loop's own thread.

asyncio's pipe transports refuse files, and would leave a terminal non-blocking for the shell.
"""

import asyncio
import collections
import contextlib
import os
import select
from collections.abc import Callable

from hermes_runner.mcp import wire
from hermes_runner.mcp.messages import Reader
from hermes_sandbox.policy import KB, MB

BEHIND = 8 * MB  # While a client has this much left to read, no more of its requests are taken.
_PIECE = 64 * KB
_PATIENCE = 1.0  # seconds for a client that has closed our input to read more of what is left
_PAUSE = 0.02
_HUNG_UP = select.POLLHUP | getattr(select, "POLLRDHUP", 0)


class Pipes:
    def __init__(self, output: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._input = _reserve_stdin()
        self._output = output
        self._was_blocking = os.get_blocking(output)
        if not os.isatty(output):
            os.set_blocking(output, False)
        self._unsent: collections.deque[memoryview] = collections.deque()
        self.unread = 0  # bytes
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._has_ended = False
        self._stopped = asyncio.Event()  # Reading has to stop, for now or for good.
        self._line: Reader | None = None

    def close(self) -> None:
        if self._unsent:
            self._loop.remove_writer(self._output)
        os.set_blocking(self._output, self._was_blocking)

    async def read(self, new_line: Callable[[], Reader], on_line: Callable[[Reader], None]) -> None:
        """Returns when the client has gone."""
        while not self._has_ended:
            self._stopped.clear()
            try:
                self._loop.add_reader(self._input, self._read_piece, new_line, on_line)
            except OSError:  # A file can't be waited for, and needn't be.
                self._read_piece(new_line, on_line)
                await asyncio.sleep(0)
            else:
                await self._stopped.wait()
                self._loop.remove_reader(self._input)
            while not self.has_room.is_set() and not self._has_ended:
                await asyncio.sleep(_PAUSE)
                if self._has_hung_up() and not await self._is_reading():
                    return

    def _read_piece(self, new_line: Callable[[], Reader], on_line: Callable[[Reader], None]) -> None:
        try:
            piece = os.read(self._input, _PIECE)
        except BlockingIOError:
            return
        except OSError:
            piece = b""
        *ends, rest = piece.split(b"\n")
        if not piece:
            self._end()
            ends = [b""] if self._line else []
        for end in ends:
            line, self._line = self._line or new_line(), None
            line.feed(end)
            on_line(line)
        if rest:
            self._line = self._line or new_line()
            self._line.feed(rest)

    def _has_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self._input, _HUNG_UP)
        return bool(poll.poll(0))

    def _end(self) -> None:
        self._has_ended = True
        self._stopped.set()

    def write(self, message: bytes) -> None:
        line = memoryview(wire.one_line(message) + b"\n")
        self._unsent.append(line)
        self.unread += len(line)
        if len(self._unsent) == 1 and not self._write_more():
            self._loop.add_writer(self._output, self._on_writable)
        if self.unread > BEHIND:
            self.has_room.clear()
            self._stopped.set()

    def _on_writable(self) -> None:
        if self._write_more():
            self._loop.remove_writer(self._output)
        if self.unread <= BEHIND:
            self.has_room.set()

    def _write_more(self) -> bool:
        """Returns whether nothing is left."""
        try:
            while self._unsent:
                written = os.write(self._output, self._unsent[0])
                self.unread -= written
                if rest := self._unsent.popleft()[written:]:
                    self._unsent.appendleft(rest)
        except BlockingIOError:
            return False
        except OSError:  # The client went without reading its last response.
            self._unsent.clear()
            self.unread = 0
            self._end()
        return True

    async def flush(self) -> None:
        while self.unread and await self._is_reading():
            pass

    async def _is_reading(self) -> bool:
        before = self.unread
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while self.unread >= before > 0:
                    await asyncio.sleep(_PAUSE)
                return True
        return False


def _reserve_stdin() -> int:
    """Returns standard input, and leaves an empty one for everyone else: without isolation, for tools too."""
    reserved = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return reserved
