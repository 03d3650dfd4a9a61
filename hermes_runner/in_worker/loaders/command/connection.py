"""A server's process, and JSON-RPC over its standard input and output, a message to a line.

Threads do the reading and writing, so a server that stalls blocks no event loop, and one that ends between calls is
noticed at once.
"""

import asyncio
import contextlib
import itertools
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
from hermes_sandbox.faults import Cause, Fault, FaultError, rejected
from hermes_sandbox.platform import processes

Message = dict[str, Any]

_METHOD_NOT_FOUND = -32601
_CHUNK = 1 << 16
_LAST_WORDS = 1.0  # seconds between a server's exit and the end of its output, in either order
_EDGE = 100  # bytes at each end of a line, where SDKs put its id
_LEADING_ID = re.compile(rb'\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*"id"\s*:\s*(\d+)\s*,\s*"(?:jsonrpc|result|error)"')
_TRAILING_ID = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')


class ServerError(Exception):
    """The server answered a request with an error."""

    def __init__(self, error: object) -> None:
        fields = error if isinstance(error, dict) else {}
        super().__init__(str(fields.get("message") or error)[:2000])


class EndedError(Exception):
    """The server can answer nothing more."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the server {processes.ending(status)}")
        self.status = status


class StdioConnection:
    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        longest_line: int,
        on_notification: Callable[[str, Message], None],
        on_end: Callable[[], None],
    ) -> None:
        """The two functions are called on another thread. The server's standard error is the worker's."""
        self.status: int | None = None  # the exit status, once the server has ended
        self._longest_line = longest_line
        self._on_notification = on_notification
        self._on_end = on_end
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Message]] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            command, bufsize=_CHUNK, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **variables}
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._await_exit, daemon=True).start()

    def new_id(self) -> int:
        return next(self._ids)

    def send(self, **message: Any) -> None:
        self._outbox.put(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def request(self, request_id: int, method: str, params: Message) -> Message:
        """Raises ServerError, EndedError, or FaultError for an answer that can't be used."""
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._pending[request_id] = answer
        try:
            if self.status is not None:
                raise EndedError(self.status)
            self.send(id=request_id, method=method, params=params)
            return await answer
        finally:
            del self._pending[request_id]

    def close(self) -> None:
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
        self.status = status
        self._outbox.put(b"")
        for request_id in list(self._pending):
            self._settle(request_id, EndedError(status))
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
            self._handle(message)

    def _handle(self, message: Message) -> None:
        method, request_id = message.get("method"), message.get("id")
        if not isinstance(method, str):
            if type(request_id) is int:
                self._settle(request_id, _outcome(message))
        elif request_id is None:
            params = message.get("params")
            self._on_notification(method, params if isinstance(params, dict) else {})
        elif method == "ping":
            self.send(id=request_id, result={})
        else:
            declined = f"{method[:100]} is declined: this client offers no sampling, roots or elicitation"
            self.send(id=request_id, error={"code": _METHOD_NOT_FOUND, "message": declined})

    def _settle(self, request_id: int, outcome: Message | Exception) -> bool:
        answer = self._pending.get(request_id)
        if answer is not None:
            with contextlib.suppress(RuntimeError):  # Its loop may have closed.
                answer.get_loop().call_soon_threadsafe(_resolve, answer, outcome)
        return answer is not None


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


def _outcome(answer: Message) -> Message | Exception:
    result = answer.get("result")
    if answer.get("error") is not None:
        return ServerError(answer["error"])
    if not isinstance(result, dict):
        return rejected("bad_result", "its server's answer has no result that is an object")
    return result


def _resolve(answer: asyncio.Future[Message], outcome: Message | Exception) -> None:
    if answer.done():
        return
    if isinstance(outcome, Exception):
        answer.set_exception(outcome)
    else:
        answer.set_result(outcome)


def _log(line: bytes) -> None:
    """What isn't a message is treated as anything else that a tool prints."""
    print(line.decode(errors="replace").rstrip("\r\n"), file=sys.stderr, flush=True)
