"""A server's process, and JSON-RPC over its standard input and output, a message to a line.

Threads do the reading and writing, so a server that stalls blocks no event loop, and one that ends between calls is
noticed at once.
"""

import asyncio
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hermes_runner import strict_json
from hermes_runner.in_worker.mcp.connection import Connection, Message, Peer
from hermes_sandbox.faults import Cause, Fault, FaultError, rejected
from hermes_sandbox.platform import processes

_CHUNK = 1 << 16
_LAST_WORDS = 1.0  # seconds between a server's exit and the end of its output, in either order
_AFTER_END_OF_INPUT, _AFTER_SIGTERM = 3.0, 2.0  # Together these are within the time that a worker has to save.
_PAUSE = 0.005
_EDGE = 100  # bytes at each end of a line, where SDKs put its id
_LEADING_ID = re.compile(rb'\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*"id"\s*:\s*(\d+)\s*,\s*"(?:jsonrpc|result|error)"')
_TRAILING_ID = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')


class EndedError(Exception):
    """The server's process has ended."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the server {processes.ending(status)}")
        self.status = status


class StdioConnection(Connection):
    def __init__(
        self,
        peer: Peer,
        command: Sequence[str],
        variables: Mapping[str, str],
        longest_line: int,
        on_end: Callable[[], None],
    ) -> None:
        """`on_end` is called on another thread. The server's standard error is the worker's."""
        super().__init__(peer)
        self._longest_line = longest_line
        self._on_end = on_end
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            command, bufsize=_CHUNK, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **variables}
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._await_exit, daemon=True).start()

    def send(self, **message: Any) -> None:
        self._outbox.put(strict_json.encoded({"jsonrpc": "2.0", **message}) + b"\n")

    async def close(self) -> None:
        """MCP says to close its input, then to send SIGTERM, and then SIGKILL."""
        self._outbox.put(b"")
        for patience, insist in ((_AFTER_END_OF_INPUT, self._process.terminate), (_AFTER_SIGTERM, self._process.kill)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    while self._process.returncode is None:
                        await asyncio.sleep(_PAUSE)
            insist()

    def abort(self) -> None:
        self._process.kill()

    def _write(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as stream:
            while line := self._outbox.get():
                stream.write(line)
                stream.flush()

    def _await_exit(self) -> None:
        status = self._process.wait()
        self._reader.join(_LAST_WORDS)  # a child of the server's may hold its output open
        self._outbox.put(b"")
        self._end(EndedError(status))
        self._on_end()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream:
            try:
                while line := stream.readline(self._longest_line):
                    if len(line) < self._longest_line or line.endswith(b"\n"):
                        self._take(line)
                    else:
                        self._skip(line, stream.readline)
            finally:
                try:
                    self._process.wait(_LAST_WORDS)
                except subprocess.TimeoutExpired:
                    _log(b"The server's output can't be read any more, so it is ended.")
                    self._process.terminate()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        self._process.wait(_LAST_WORDS)
                    self._process.kill()

    def _skip(self, start: bytes, readline: Callable[[int], bytes]) -> None:
        """Drop a line that is too long to parse, and fail the request that it answers."""
        size, end = len(start), start[-_EDGE:]
        while not end.endswith(b"\n") and (more := readline(_CHUNK)):
            size, end = size + len(more), (end + more)[-_EDGE:]
        if not self._fail_by_edges(start, end, FaultError(Fault(Cause.OUTPUT, str(size)))):
            _log(start[:_EDGE] + b"... (a line of %d bytes)" % size)

    def _fail_by_edges(self, start: bytes, end: bytes, error: Exception) -> bool:
        found = _LEADING_ID.match(start[:_EDGE]) or _TRAILING_ID.search(end[-_EDGE:])
        return found is not None and self._settle(int(found[1]), error)

    def _take(self, line: bytes) -> None:
        parsed = _parse(line)
        if parsed is None:
            parsed = _parse_after_junk(line)
        if parsed is None:
            _log(line)
            if b'"jsonrpc"' in line:
                self._fail_by_edges(line, line, rejected("bad_result", "its server's answer can't be read as JSON"))
        for message in parsed or ():
            self._receive(message)


def _parse(line: bytes) -> list[Message] | None:
    """Parse a message or a batch of them. Any other line gives None."""
    if not line.lstrip(b"\xef\xbb\xbf \t\r").startswith((b"{", b"[")):
        return None
    try:
        value = json.loads(line.decode("utf-8-sig", "replace"), **strict_json.VERBATIM)
    except (ValueError, RecursionError):
        return None
    messages = value if isinstance(value, list) else [value]
    return messages if all(isinstance(message, dict) and "jsonrpc" in message for message in messages) else None


def _parse_after_junk(line: bytes) -> list[Message] | None:
    """The server may have printed text, or JSON of its own, with no newline."""
    for start in (line.find(b'{"'), line.find(b'}{"') + 1):
        if start > 0 and (parsed := _parse(line[start:])) is not None:
            _log(line[:start])
            return parsed
    return None


def _log(line: bytes) -> None:
    """What isn't a message is treated as anything else that a tool prints."""
    print(line.decode(errors="replace").rstrip("\r\n"), file=sys.stderr, flush=True)
