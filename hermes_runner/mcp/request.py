"""One request of a client's, whatever carried it, and the way back to that client."""

import asyncio
import collections
from typing import Any, Protocol

from hermes_runner.catalog.servers import Server
from hermes_runner.mcp import wire
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results import raw_json
from hermes_runner.results.raw_json import Members
from hermes_sandbox.policy import MB

MOST_WAITING = MB  # bytes of notifications that wait for a slow client before the oldest are dropped

_ABOUT_THE_CONNECTION = ("progressToken", wire.REVISION, wire.CAPABILITIES, wire.CLIENT_INFO, wire.LOG_LEVEL)
_KINDS = {str: "a string", wire.Id: "a string or an integer", Members: "an object", dict: "an object"}


ServerKey = tuple[str, int]  # Its sandbox's name and its number there outlast a reload.


def key_of(server: Server) -> ServerKey:
    return server.sandbox.name, server.number


class Interests:
    """What a client has asked to hear of. They are its connection's, or a stateless request's own."""

    def __init__(self) -> None:
        self.level: str | None = None  # of the least severe log message
        self.subscriptions: set[tuple[ServerKey, str]] = set()


class Channel(Protocol):
    """A transport's way of reaching a client. Params and results are the JSON of an object."""

    async def notify(self, method: str, params: bytes) -> None:
        """Waits while the client is behind with its reading."""

    async def ask(self, method: str, params: bytes) -> bytes:
        """Raises LookupError if the client answers with an error."""


class Outbox:
    """Takes notifications without waiting, and sends them in order."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._waiting: collections.deque[tuple[str, bytes]] = collections.deque()
        self._size = 0
        self._sending: asyncio.Task[None] | None = None
        self._is_held = self._is_closed = False

    def add(self, method: str, params: bytes) -> None:
        if self._is_closed:
            return
        while self._size > MOST_WAITING:
            self._take()
        self._waiting.append((method, params))
        self._size += len(method) + len(params)
        if not self._is_held:
            self._sending = self._sending or asyncio.create_task(self._send())

    def hold(self) -> None:
        self._is_held = True

    def release(self, method: str, params: bytes) -> None:
        """Sends this one, and then those that were held."""
        self._waiting.appendleft((method, params))
        self._size += len(method) + len(params)
        self._is_held, self._sending = False, asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])

    def close(self) -> None:
        self._is_closed = True
        if self._sending:
            self._sending.cancel()

    def _take(self) -> tuple[str, bytes]:
        method, params = self._waiting.popleft()
        self._size -= len(method) + len(params)
        return method, params

    async def _send(self) -> None:
        try:
            while self._waiting:
                await self._channel.notify(*self._take())
        finally:
            self._sending = None


class Request:
    """It is a stateless client's, unless `shake_hands` says otherwise. Raises RpcError."""

    def __init__(self, request_id: wire.Id, method: str, params: Members, channel: Channel) -> None:
        self.id = request_id
        self.method = method
        self.params = params
        self.channel = channel
        self.outbox = Outbox(channel)
        self.meta: Members = optional(params, "_meta", Members) or {}
        self.revision = wire.STATELESS
        self.capabilities: dict[str, Any] = {}
        self.interests = Interests()
        self.is_for_server = False  # A confined server answers it, whose words pass as they are.

    @property
    def is_stateless(self) -> bool:
        return self.revision == wire.STATELESS

    @property
    def meta_for_server(self) -> bytes:
        """Its `_meta`, less what is about this connection. The worker has its own, and needs only the era and level."""
        meta = {key: value for key, value in self.meta.items() if key not in _ABOUT_THE_CONNECTION}
        own = {wire.LOG_LEVEL: self.interests.level, wire.REVISION: self.is_stateless and self.revision}
        return wire.encode({**meta, **{key: value for key, value in own.items() if value}})

    def shake_hands(self, revision: str, capabilities: dict[str, Any], interests: Interests) -> None:
        self.revision, self.capabilities, self.interests = revision, capabilities, interests

    def open_envelope(self) -> None:
        """Reads what a stateless client says about itself in each request. Raises RpcError."""
        if missing := [key for key in (wire.REVISION, wire.CAPABILITIES) if key not in self.meta]:
            raise RpcError(wire.INVALID_PARAMS, f"params._meta must have {' and '.join(missing)}.")
        revision = required(self.meta, wire.REVISION, str)
        if revision != wire.STATELESS:
            raise wire.unsupported_revision("Unsupported protocol version", revision)
        self.capabilities = required(self.meta, wire.CAPABILITIES, dict)
        self.interests.level = log_level(self.meta, wire.LOG_LEVEL) if wire.LOG_LEVEL in self.meta else None


def required(params: Members, name: str, kind: Any) -> Any:
    value = raw_json.get(params, name, kind)
    if value is None:
        raise RpcError(wire.INVALID_PARAMS, f"Invalid params: {name} must be {_KINDS[kind]}.")
    return value


def optional(params: Members, name: str, kind: Any) -> Any:
    return None if name not in params or params[name] == wire.NULL else required(params, name, kind)


def log_level(params: Members, name: str) -> str:
    level: str = required(params, name, str)
    if level not in wire.LEVELS:
        raise RpcError(wire.INVALID_PARAMS, f"Invalid params: {name} must be one of {', '.join(wire.LEVELS)}.")
    return level
