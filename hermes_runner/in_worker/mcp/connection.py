"""JSON-RPC with one server, over whatever carries its messages."""

import asyncio
import contextlib
import itertools
from abc import ABC, abstractmethod
from typing import Any, Protocol

from hermes_sandbox.faults import rejected

Message = dict[str, Any]


class ServerError(Exception):
    """The server answered a request with an error."""

    def __init__(self, error: object) -> None:
        self.error: Message = error if isinstance(error, dict) else {"code": -32603, "message": str(error)}
        super().__init__(str(self.error.get("message") or error)[:2000])


class Peer(Protocol):
    """Takes what the server sends unasked. It may be called on any thread, and mustn't block."""

    def notified(self, method: str, params: Message) -> None: ...

    def requested(self, request_id: object, method: str, params: Message) -> None: ...


class Connection(ABC):
    def __init__(self, peer: Peer) -> None:
        self.ending: Exception | None = None  # why the server can answer nothing more
        self._peer = peer
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Message]] = {}

    @abstractmethod
    def send(self, **message: Any) -> None:
        """Any thread may call this, and it never waits."""

    @abstractmethod
    async def close(self) -> None:
        """End the server in good order, so that it can save."""

    @abstractmethod
    def abort(self) -> None: ...

    @property
    def is_usable(self) -> bool:
        return self.ending is None

    @property
    def open_requests(self) -> int:
        return len(self._pending)

    def new_id(self) -> int:
        return next(self._ids)

    async def request(self, request_id: int, method: str, params: Message) -> Message:
        """Raises ServerError, FaultError for an answer that can't be used, or what has ended the server."""
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._pending[request_id] = answer
        try:
            if self.ending:
                raise self.ending
            self.send(id=request_id, method=method, params=params)
            return await answer
        finally:
            del self._pending[request_id]

    def _receive(self, message: Message) -> None:
        method, request_id, params = message.get("method"), message.get("id"), message.get("params")
        params = params if isinstance(params, dict) else {}
        if not isinstance(method, str):
            if type(request_id) is int:
                self._settle(request_id, _outcome(message))
        elif request_id is None:
            self._peer.notified(method, params)
        else:
            self._peer.requested(request_id, method, params)

    def _end(self, ending: Exception) -> None:
        self.ending = ending
        for request_id in list(self._pending):
            self._settle(request_id, ending)

    def _settle(self, request_id: int, outcome: Message | Exception) -> bool:
        answer = self._pending.get(request_id)
        if answer is not None:
            with contextlib.suppress(RuntimeError):  # Its loop may have closed.
                answer.get_loop().call_soon_threadsafe(_resolve, answer, outcome)
        return answer is not None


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
