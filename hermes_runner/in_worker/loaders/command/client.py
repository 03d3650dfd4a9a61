"""The part of MCP that lists and calls tools, in both eras of the protocol.

Up to 2025-11-25 a connection opens with `initialize`. From 2026-07-28 there is no handshake: each request carries the
revision, and a server sends only the notifications that were subscribed to.
"""

import asyncio
import contextlib
import contextvars
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hermes_runner import __version__
from hermes_runner.in_worker.loaders.command.connection import Message, ServerError, StdioConnection
from hermes_sandbox.faults import FaultError, rejected
from hermes_sandbox.worker import current_call

_HANDSHAKE_REVISION = "2025-11-25"
_STATELESS_REVISION = "2026-07-28"
_CLIENT = {"name": "hermes-runner", "version": __version__}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS_REVISION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_MOST_PAGES = 1000
_RETRY_PAUSE = 0.1


class McpClient:
    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], longest_line: int, on_end: Callable[[], None]
    ) -> None:
        self.announcements = 0  # that its list of tools has changed
        self._envelope: Message = {}
        self._calls: dict[int, contextvars.Context] = {}  # each one's context leads to its caller
        self.connection = StdioConnection(command, variables, longest_line, self._notified, on_end)

    async def open(self) -> None:
        """The handshake is tried first, since a newer server refuses it, while an older one may die of `discover`."""
        offer = {"protocolVersion": _HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": _CLIENT}
        try:
            await self._request("initialize", offer)
        except ServerError as refusal:
            await self._open_stateless(refusal)
        else:
            self.connection.send(method="notifications/initialized")

    async def _open_stateless(self, refusal: ServerError) -> None:
        self._envelope = _ENVELOPE
        try:
            found = await self._request("server/discover", {})
        except ServerError as error:
            reason = f"the server refused MCP {_HANDSHAKE_REVISION} ({refusal}) and {_STATELESS_REVISION} ({error})"
            raise rejected("load_failed", reason) from None
        match found:
            case {"capabilities": {"tools": {"listChanged": True}}}:
                wanted = {"notifications": {"toolsListChanged": True}, "_meta": _ENVELOPE}
                self.connection.send(id=self.connection.new_id(), method="subscriptions/listen", params=wanted)

    async def list_tools(self) -> list[Any]:
        tools: list[Any] = []
        position: Message = {}
        for _ in range(_MOST_PAGES):
            page = await self._request("tools/list", position)
            if not isinstance(page.get("tools"), list):
                raise rejected("load_failed", "the server's answer to tools/list has no list of tools")
            tools += page["tools"]
            if not page.get("nextCursor"):
                return tools
            position = {"cursor": page["nextCursor"]}
        raise rejected("load_failed", f"the server's list of tools goes on for more than {_MOST_PAGES} pages")

    async def call_tool(self, name: str, arguments: Message) -> Message:
        params = {"name": name, "arguments": arguments}
        while (result := await self._call(params)).get("resultType") == "input_required":
            if result.get("inputRequests") or "requestState" not in result:
                raise ServerError("the server asked for sampling, roots or a user's input, and these are declined")
            params = {**params, "requestState": result["requestState"]}  # it only wants to be asked again
            await asyncio.sleep(_RETRY_PAUSE)
        return result

    async def _call(self, params: Message) -> Message:
        request_id = self.connection.new_id()
        self._calls[request_id] = contextvars.copy_context()
        try:
            meta = {**self._envelope, "progressToken": request_id}
            return await self.connection.request(request_id, "tools/call", {**params, "_meta": meta})
        except asyncio.CancelledError:
            self.connection.send(method="notifications/cancelled", params={"requestId": request_id})
            raise
        finally:
            del self._calls[request_id]

    async def await_sign_of_life(self) -> None:
        with contextlib.suppress(ServerError, FaultError):  # any answer will do
            await self._request("server/discover" if self._envelope else "ping", {})

    async def _request(self, method: str, params: Message) -> Message:
        if self._envelope:
            params = {**params, "_meta": self._envelope}
        return await self.connection.request(self.connection.new_id(), method, params)

    def _notified(self, method: str, params: Message) -> None:
        token = params.get("progressToken")
        if method == "notifications/tools/list_changed":
            self.announcements += 1
        elif method == "notifications/progress" and type(token) is int and (call := self._calls.get(token)):
            done, total = _number(params.get("progress")), _number(params.get("total"))
            call.run(current_call.report_progress, str(params.get("message") or ""), done, total)


def _number(value: object) -> float | None:
    with contextlib.suppress(OverflowError):
        if isinstance(value, int | float) and math.isfinite(value):
            return value
    return None
