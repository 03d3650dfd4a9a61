"""The protocol's methods, the same on every transport and in both eras."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from hermes_runner.mcp import answers, content, listing, wire
from hermes_runner.mcp.answers import Result
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.elicitation import InputRequired
from hermes_runner.mcp.forwarding import Forwarding, Handler
from hermes_runner.mcp.listeners import Listener, Listeners
from hermes_runner.mcp.request import Channel, Interests, Outbox, Request, optional, required
from hermes_runner.mcp.view import LISTS
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results import raw_json
from hermes_runner.results.raw_json import Members

_ONLY_HANDSHAKE = {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
_ONLY_STATELESS = {"server/discover", "subscriptions/listen"}
_CACHEABLE = {
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
}
_URIS = "resourceSubscriptions"
_MOST_STREAMS = 1024

_log = logging.getLogger(__name__)


def negotiate(params: Members) -> tuple[str, dict[str, Any]]:
    """The revision that an `initialize` leads to, and the client's capabilities. Raises RpcError."""
    wanted, capabilities = required(params, "protocolVersion", str), required(params, "capabilities", dict)
    required(params, "clientInfo", Members)
    return wanted if wanted in wire.HANDSHAKE_REVISIONS else wire.HANDSHAKE_REVISIONS[-1], capabilities


class Methods:
    """Serves one caller."""

    def __init__(self, calls: Calls, listeners: Listeners, soft_errors: bool) -> None:
        self._calls = calls
        self._offer = calls.offer
        self._listeners = listeners
        self._soft_errors = soft_errors
        self._streams = 0
        self._declared: set[str] = set()  # the capabilities that its clients have been told of
        self._directory = listeners.directory(calls)
        self._forwarding = Forwarding(calls, listeners, self._directory)
        self._handlers: dict[str, Handler] = {
            **{method: handler for method, (_, handler) in self._forwarding.handlers.items()},
            "initialize": self._initialize,
            "ping": self._ping,
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
        }

    def has(self, method: str, is_stateless: bool) -> bool:
        if method in self._forwarding.handlers and not self._has_capability(self._forwarding.handlers[method][0]):
            return False
        return method in self._handlers and method not in (_ONLY_HANDSHAKE if is_stateless else _ONLY_STATELESS)

    def _has_capability(self, name: str) -> bool:
        """One that a client was told of stays, though a reload has taken its server away."""
        view = self._offer.view
        return name in self._declared or name in view.capabilities or (view.sole is not None and name != "prompts")

    @contextlib.contextmanager
    def connection(self, channel: Channel, interests: Interests) -> Iterator[None]:
        """Lasts as long as a client that shook hands, which is told of changes without asking."""
        outbox = Outbox(channel)
        with contextlib.closing(outbox), self._listeners.including(Listener(self._calls, outbox, interests, LISTS)):
            yield

    async def answer(self, request: Request) -> bytes | RpcError:
        """Gives the result's JSON. The request's notifications have been sent by then, as none may follow it."""
        self._calls.is_stateless = request.is_stateless
        with contextlib.closing(request.outbox):
            answer: bytes | RpcError
            try:
                if not self.has(request.method, request.is_stateless):
                    raise wire.no_such_method(request.method)
                result = await self._handlers[request.method](request)
                answer = wire.encode(self._stamped(request.method, result) if request.is_stateless else result)
            except RpcError as error:
                answer = error
            except Exception:
                _log.exception("A request for %s failed.", request.method)
                answer = RpcError(wire.INTERNAL_ERROR, "Internal server error")
            await request.outbox.flush()
            return answer

    def _stamped(self, method: str, result: Result) -> Result:
        """Adds what the stateless revision requires of a result."""
        is_complete = result.setdefault("resultType", "complete") == "complete"
        hints = {"ttlMs": 0, "cacheScope": "private"} if is_complete and method in _CACHEABLE else {}
        if hints and self._calls.client is not None:  # What a session's own server says is for nobody else.
            result["cacheScope"] = "private"
        meta = raw_json.get(result, "_meta", Members) or {}
        return {**hints, **result, "_meta": {**meta, wire.SERVER_INFO: self._offer.view.info}}

    async def _initialize(self, request: Request) -> Result:
        revision, _ = negotiate(request.params)
        return {
            "protocolVersion": revision,
            "serverInfo": self._offer.view.info,
            **self._greeting(self._offer.view.capabilities),
        }

    async def _discover(self, _: Request) -> Result:
        return {"supportedVersions": [wire.STATELESS], **self._greeting(self._offer.view.stateless_capabilities)}

    def _greeting(self, capabilities: dict[str, Any]) -> Result:
        view = self._offer.view
        self._declared.update(name for name, _ in self._forwarding.handlers.values() if name in view.capabilities)
        instructions = {"instructions": wire.exact(view.instructions)} if view.instructions else {}
        return {"capabilities": wire.exact(capabilities), **instructions}

    async def _ping(self, _: Request) -> Result:
        return {}

    async def _listen(self, request: Request) -> Result:
        """It ends only when the client cancels it."""
        wanted = required(request.params, "notifications", Members)
        if self._streams >= _MOST_STREAMS:
            raise RpcError(wire.INTERNAL_ERROR, f"You have {_MOST_STREAMS} subscriptions open. End one first.")
        lists = [name for name in LISTS if raw_json.get(wanted, f"{name}ListChanged", bool)]
        honoured: Result = {f"{name}ListChanged": True for name in lists}
        listener = Listener(self._calls, request.outbox, request.interests, lists, request.id)
        self._streams += 1
        try:
            with self._listeners.including(listener):
                if uris := await self._forwarding.subscribe_stream(
                    request, raw_json.get(wanted, _URIS, list[str]) or []
                ):
                    honoured[_URIS] = uris
                listener.acknowledge(honoured)
                return await asyncio.Future()
        finally:
            self._streams -= 1

    async def _list_tools(self, request: Request) -> Result:
        optional(request.params, "cursor", str)
        # A client holds every result without isError to the output schema, and a soft error wouldn't fit it.
        with_output = not self._soft_errors
        tools = self._offer.view.tools.values()
        return {"tools": wire.exact([listing.tool(tool, request.revision, with_output) for tool in tools])}

    async def _call_tool(self, request: Request) -> Result:
        name = self._offer.view.real_name(required(request.params, "name", str))
        outcome = await self._calls.make(request, name, _arguments(request.params))
        if isinstance(outcome, InputRequired):
            return outcome.result()
        tool = self._offer.catalog.tools.get(name)
        if outcome.answer:
            answer = answers.of_tool(outcome, request, self._soft_errors)
            if tool and len(self._directory.servers) > 1:
                self._directory.note_links(tool.sandbox.name, raw_json.members(outcome.result.encode()))
            return answer
        blocks = content.blocks(outcome, request.revision)
        result: Result = {"content": blocks, "isError": outcome.failed and not self._soft_errors}
        output_schema = listing.output_schema(tool.registration.schema, request.revision) if tool else None
        if output_schema and not outcome.failed:
            value = content.structured(outcome, output_schema)
            if value is not None:
                result["structuredContent"] = value
        return result


def _arguments(params: Members) -> bytes:
    """They stay as the text that the client wrote."""
    text = bytes(params.get("arguments", b"null"))
    if text != b"null" and not text.startswith(b"{"):
        raise RpcError(wire.INVALID_PARAMS, "Invalid params: arguments must be an object.")
    return b"{}" if text == b"null" else text
