"""Puts the protocol's methods behind the SDK's HTTP transport.

The SDK's models drop unknown members, and its encoder can't write every number. So it is given only a sealed form of
each result, error and notification, which is opened again in the bytes that it sends.
"""

import base64
import contextlib
import re
import secrets
from typing import Any

import anyio
from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel, ValidationError
from starlette import types as asgi

from hermes_runner.mcp import wire
from hermes_runner.mcp.offer import ServedTools
from hermes_runner.mcp.request import Interests, Request
from hermes_runner.mcp.server import Methods
from hermes_runner.mcp.wire import RpcError

PARAMS = "hermes_runner.params"  # a key in the state of an HTTP request

Context = ServerRequestContext[Any, Any]
_AnyResult = RootModel[dict[str, Any]]

_SEAL = secrets.token_hex(16)
_SEALED = re.compile(rb'\{(?:"code":-?\d+,)?"message":"%s([^"]*)"(?:,"_meta":\{[^{}]*\})?\}' % _SEAL.encode())


class SdkServer(Server[Any]):
    """Serves one caller."""

    def __init__(self, methods: Methods, offer: ServedTools) -> None:
        super().__init__("hermes-runner", get_tool_input_schema=lambda name: offer.view.header_schemas.get(name))
        self._served = methods
        self._connections: dict[str, Interests] = {}  # by Mcp-Session-Id
        self.middleware.append(self._answer)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._stay_connected)

    async def _answer(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.request_id is None:
            return await call_next(ctx)
        try:
            answer = await self._served.answer(self._request(ctx, ctx.request_id))
        except RpcError as error:
            answer = error
        if isinstance(answer, RpcError):
            raise MCPError(answer.code, _sealed(answer.body))
        return {"message": _sealed(answer)}

    def _request(self, context: Context, request_id: wire.Id) -> Request:
        http: Any = context.request
        request = Request(request_id, context.method, http.scope["state"][PARAMS], _Channel(context))
        if context.protocol_version == wire.STATELESS:
            request.open_envelope()
        else:
            declared = context.session.client_capabilities
            capabilities = declared.model_dump(exclude_none=True) if declared else {}
            interests = self._connections.get(_session_id(context)) or Interests()
            request.shake_hands(context.protocol_version, capabilities, interests)
        return request

    async def _stay_connected(self, context: Context, _: types.NotificationParams) -> None:
        """The end of the client's session cancels this."""
        session = _session_id(context)
        if session in self._connections:
            return
        interests = self._connections[session] = Interests()
        with self._served.connection(_Channel(context), interests):
            try:
                await anyio.sleep_forever()
            finally:
                del self._connections[session]


def _session_id(context: Context) -> str:
    http: Any = context.request
    return str(http.headers.get("mcp-session-id"))


class _Channel:
    """Sends on the stream of a request's response. A notification's context has the session's own stream."""

    def __init__(self, context: Context) -> None:
        self._session = context.session
        self._request_id = context.request_id

    async def notify(self, method: str, params: bytes) -> None:
        notification: Any = types.Notification[dict[str, Any], str](method=method, params={"message": _sealed(params)})
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._session.send_notification(notification, self._request_id)

    async def ask(self, method: str, params: bytes) -> bytes:
        request: Any = types.Request[dict[str, Any], str](method=method, params={"message": _sealed(params)})
        related = ServerMessageMetadata(related_request_id=self._request_id)
        try:
            answer = await self._session.send_request(request, _AnyResult, metadata=related)
        except (MCPError, ValidationError):
            raise LookupError("the client answered with an error") from None
        return wire.encode(answer.root)


def _sealed(text: bytes) -> str:
    return _SEAL + base64.b64encode(wire.one_line(text)).decode()


def unsealing(send: asgi.Send) -> asgi.Send:
    """The SDK sends each JSON body, and each event of a stream, in one piece."""
    start: asgi.Message | None = None

    async def send_unsealed(message: asgi.Message) -> None:
        nonlocal start
        if message["type"] == "http.response.start" and b"content-length" in dict(message["headers"]):
            start = message
            return
        if message.get("body"):
            message = {**message, "body": _SEALED.sub(lambda found: base64.b64decode(found[1]), message["body"])}
        if start:
            headers = [header for header in start["headers"] if header[0] != b"content-length"]
            await send({**start, "headers": [*headers, (b"content-length", b"%d" % len(message.get("body", b"")))]})
            start = None
        await send(message)

    return send_unsealed
