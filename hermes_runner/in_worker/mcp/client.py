"""MCP's client, in both eras of the protocol.

Up to 2025-11-25 a connection opens with `initialize`. From 2026-07-28 there is no handshake: each request carries the
revision, a server sends only the notifications that were subscribed to, and it asks for input in a result.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from hermes_runner import __version__
from hermes_runner.in_worker.mcp.connection import Connection, Message, Peer, ServerError
from hermes_runner.in_worker.mcp.relay import Relay
from hermes_runner.protocol import eras
from hermes_sandbox.faults import FaultError, rejected

_HANDSHAKE_REVISION = "2025-11-25"
_STATELESS_REVISION = "2026-07-28"
_CLIENT = {"name": "hermes-runner", "version": __version__}
_CAPABILITIES: Message = {"roots": {}, "elicitation": {"form": {}, "url": {}}}
_ENVELOPE = {
    eras.REVISION: _STATELESS_REVISION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": _CAPABILITIES,
}
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
_METHOD_NOT_FOUND = -32601
_MOST_PAGES = 1000
_RETRY_PAUSE = 0.1


class McpClient:
    def __init__(self, connect: Callable[[Peer], Connection], relay: Relay) -> None:
        self.info: Message = {}
        self.capabilities: Message = {}
        self.instructions = ""
        self._relay = relay
        self.is_stateless = False
        self._log_level: object = None
        self._subscriptions: set[str] = set()
        self._listening: int | None = None  # the id of the open `subscriptions/listen`
        self.connection = connect(self)

    async def open(self, prefers_stateless: bool) -> None:
        """The handshake is tried first, since a newer server refuses it, while an older one may die of `discover`.

        The first request settles the era of a server that has both. An older one may be pinged before the handshake.
        """
        if prefers_stateless:
            self.connection.send(id=self.connection.new_id(), method="ping", params={"_meta": _ENVELOPE})
        offer = {"protocolVersion": _HANDSHAKE_REVISION, "capabilities": _CAPABILITIES, "clientInfo": _CLIENT}
        try:
            greeting = await self._request("initialize", offer)
        except ServerError as refusal:
            greeting = await self._discover(refusal)
        self.info = _object(greeting.get("serverInfo") or _object(greeting.get("_meta")).get(_SERVER_INFO))
        self.capabilities = _object(greeting.get("capabilities"))
        self.instructions = text if isinstance(text := greeting.get("instructions"), str) else ""
        if self.is_stateless:
            self._listen()
        else:
            self.connection.send(method="notifications/initialized")

    async def _discover(self, refusal: ServerError) -> Message:
        self.is_stateless = True
        try:
            return await self._request("server/discover", {})
        except ServerError as error:
            reason = f"the server refused MCP {_HANDSHAKE_REVISION} ({refusal}) and {_STATELESS_REVISION} ({error})"
            raise rejected("load_failed", reason) from None

    async def has_both_eras(self) -> bool:
        """After a handshake such a server refuses a stateless request, where an older one sees nothing in its _meta."""
        try:
            await self._request("tools/list", {}, _ENVELOPE)
        except ServerError as refusal:
            return refusal.error.get("code") != _METHOD_NOT_FOUND
        return False

    def _listen(self) -> None:
        """A stream's filter is fixed, so a new one replaces it."""
        kinds = [kind for kind in ("tools", "prompts", "resources") if _object(self.capabilities.get(kind))]
        wanted: Message = {f"{kind}ListChanged": True for kind in kinds if self.capabilities[kind].get("listChanged")}
        if self._subscriptions:
            wanted["resourceSubscriptions"] = sorted(self._subscriptions)
        previous, self._listening = self._listening, self.connection.new_id() if wanted else None
        if wanted:
            params = {"notifications": wanted, "_meta": _ENVELOPE}
            self.connection.send(id=self._listening, method="subscriptions/listen", params=params)
        if previous:
            self.connection.send(method="notifications/cancelled", params={"requestId": previous})

    async def list_all(self, kind: str) -> list[Any]:
        """`kind` is "tools" or "prompts". Raises ServerError or FaultError."""
        found: list[Any] = []
        cursors: list[object] = []
        while len(cursors) < _MOST_PAGES:
            page = await self._request(f"{kind}/list", {"cursor": cursors[-1]} if cursors else {})
            if not isinstance(page.get(kind), list):
                raise rejected("load_failed", f"the server's answer to {kind}/list has no list of {kind}")
            cursor = page.get("nextCursor")
            is_repeat = cursor in cursors  # Such a server may have ignored the cursor, and sent a page again.
            found += [each for each in page[kind] if not (is_repeat and each in found)]
            if cursor is None or is_repeat:
                return found
            cursors.append(cursor)
        raise rejected("load_failed", f"the server's list of {kind} goes on for more than {_MOST_PAGES} pages")

    async def forward(self, method: str, params: Message, meta: Message, session: str | None) -> Message:
        """Make a caller's request, whichever era it was written for. Raises what `Connection.request` does."""
        if self.is_stateless and method == "logging/setLevel":  # Each request carries the level.
            return {}
        if self.is_stateless and method in ("resources/subscribe", "resources/unsubscribe"):
            change = self._subscriptions.add if method == "resources/subscribe" else self._subscriptions.discard
            change(str(params.get("uri")))
            self._listen()
            return {}
        if method == "logging/setLevel":
            self._log_level = params.get("level")
        if not self.is_stateless:
            meta.pop(eras.REVISION, None)
            meta = await self._without_level(meta)
        with self._relay.call(session) as token:
            meta = {**meta, "progressToken": token}
            result = await self._request(method, params, meta)
            while result.get("resultType") == "input_required":
                result = await self._request(method, {**params, **await self._supply(result)}, meta)
        _object(result.get("_meta")).pop(_SERVER_INFO, None)
        return {key: value for key, value in result.items() if key != "_meta" or value or not self.is_stateless}

    async def _without_level(self, meta: Message) -> Message:
        level = meta.get(_LOG_LEVEL, self._log_level)
        if level != self._log_level and "logging" in self.capabilities:
            self._log_level = level
            with contextlib.suppress(ServerError):
                await self._request("logging/setLevel", {"level": level})
        return {key: value for key, value in meta.items() if key != _LOG_LEVEL}

    async def _supply(self, wanting: Message) -> Message:
        """What the request needs when it is made again."""
        state = {"requestState": wanting["requestState"]} if "requestState" in wanting else {}
        wanted = _object(wanting.get("inputRequests"))
        if not wanted:
            if not state:
                raise rejected("bad_result", "its server asked for input, and didn't say which")
            await asyncio.sleep(_RETRY_PAUSE)
            return state
        answers = await asyncio.gather(*(self._answer(key, _object(each)) for key, each in wanted.items()))
        return {**state, "inputResponses": dict(zip(wanted, answers, strict=True))}

    async def _answer(self, key: str, request: Message) -> Message:
        method, params = str(request.get("method")), _object(request.get("params"))
        if method == "elicitation/create":
            answer = await asyncio.to_thread(self._relay.elicit, params, key)
        else:
            answer = self._relay.answer(method)
        if "error" in answer:
            raise ServerError(answer["error"])
        return _object(answer["result"])

    async def await_sign_of_life(self) -> None:
        with contextlib.suppress(ServerError, FaultError):  # any answer will do
            await self._request("server/discover" if self.is_stateless else "ping", {})

    async def _request(self, method: str, params: Message, meta: Message | None = None) -> Message:
        meta = {**(meta or {}), **_ENVELOPE} if self.is_stateless else meta
        request_id = self.connection.new_id()
        try:
            return await self.connection.request(request_id, method, {**params, "_meta": meta} if meta else params)
        except asyncio.CancelledError:
            self.connection.send(method="notifications/cancelled", params={"requestId": request_id})
            raise

    # These make it its connection's peer.

    def notified(self, method: str, params: Message) -> None:
        self._relay.notify(method, params)

    def requested(self, request_id: object, method: str, params: Message) -> None:
        self._relay.answer_soon(method, params, lambda answer: self.connection.send(id=request_id, **answer))


def _object(value: object) -> Message:
    return value if isinstance(value, dict) else {}
