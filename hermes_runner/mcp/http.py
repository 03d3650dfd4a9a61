"""Serves Streamable HTTP on loopback, to those who have the token."""

import asyncio
import contextlib
import hmac
import os
import socket
from collections.abc import Callable, Iterator

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hermes_runner.errors import ConfigError
from hermes_runner.mcp.address import HOST, PATH
from hermes_runner.mcp.connections import Acceptor, Admit
from hermes_runner.mcp.large_requests import LargeRequests
from hermes_runner.mcp.server import ToolServer

_LOCAL_NAMES = (HOST, "localhost")
_BACKLOG = 2048
_ADMIT = "hermes_runner.admit"  # in the state of each request


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port), backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"Port {port} can't be used: {reason}. Choose another, or 0 for any free one.") from None


async def serve(server: ToolServer, listener: socket.socket, token: str, largest_request: int) -> None:
    # Any web page can have a browser send requests to loopback, under the page's own name or origin.
    security = TransportSecuritySettings(
        allowed_hosts=[name + port for name in _LOCAL_NAMES for port in ("", ":*")],  # a tunnel changes the port
        allowed_origins=[f"http://{name}:{listener.getsockname()[1]}" for name in _LOCAL_NAMES],
    )
    app = server.streamable_http_app(
        streamable_http_path=PATH, transport_security=security, max_request_body_size=largest_request
    )
    size_limit = server.session_manager.asgi_app
    size_limit.app = LargeRequests(size_limit.app, lambda name: name in server.header_schemas)
    config = uvicorn.Config(_requiring(token, app), ws="none", lifespan="on", proxy_headers=False, log_config=None)
    await _Uvicorn(config, listener).serve(sockets=[])


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif _carries(token, scope):
            scope["state"][_ADMIT]()
            await app(scope, receive, send)
        else:
            message = "Send the server's token, as Authorization: Bearer TOKEN."
            await PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guard


def _carries(token: str, scope: Scope) -> bool:
    scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())


class _Uvicorn(uvicorn.Server):
    """Takes its connections from an `Acceptor`."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener

    async def main_loop(self) -> None:
        async with asyncio.TaskGroup() as group:
            accepting = group.create_task(Acceptor(self._listener, self._new_protocol).run())
            await super().main_loop()
            accepting.cancel()

    def _new_protocol(self, admit: Admit) -> asyncio.Protocol:
        protocol: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        state = {**self.lifespan.state, _ADMIT: admit}
        return protocol(config=self.config, server_state=self.server_state, app_state=state)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the command's. uvicorn would wait for running tools, and for streams that never end."""
        yield
