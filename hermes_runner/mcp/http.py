"""Serves Streamable HTTP to those who have a token."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable, Iterator

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import ASGIApp

from hermes_runner.errors import ConfigError
from hermes_runner.mcp.address import PATH, Address
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.connections import Acceptor, Admit
from hermes_runner.mcp.drain import Drain
from hermes_runner.mcp.large_requests import LargeRequests
from hermes_runner.mcp.metrics import Metrics
from hermes_runner.mcp.routes import ADMIT, Caller, Routes
from hermes_runner.mcp.server import ToolServer
from hermes_runner.mcp.tokens import Tokens
from hermes_runner.runner import Runner
from hermes_sandbox.policy import MB

_BACKLOG = 2048


def listen(address: Address) -> socket.socket:
    host, port = address.host, address.port
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    both = host.version == 6 and host.is_unspecified and socket.has_dualstack_ipv6()
    try:
        return socket.create_server((str(host), port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise ConfigError(f"Port {port} can't be used: {reason}. Choose another, or 0 for any free one.") from None
        raise ConfigError(f"{host} can't be used: {reason}. Give --host one of this machine's addresses.") from None


async def serve(
    runner: Runner, soft_errors: bool, listener: socket.socket, address: Address, tokens: Tokens, drain: Drain
) -> None:
    metrics = Metrics(runner)
    # Room for arguments at their limit with every character escaped. Their own limit is checked with the call.
    largest_request = 6 * runner.largest_input + MB
    async with contextlib.AsyncExitStack() as running:
        callers = {}
        for client, token in tokens.items():
            server = ToolServer(Calls(runner, client, drain, metrics.count), soft_errors)
            callers[token.encode()] = Caller(client, _app(server, address, largest_request))
            await running.enter_async_context(server.session_manager.run())
        routes = Routes(runner, callers, metrics, drain)
        config = uvicorn.Config(routes, ws="none", lifespan="off", proxy_headers=False, log_config=None)
        http_server = _Uvicorn(config, listener)
        drain.is_sending = http_server.is_sending
        await http_server.serve(sockets=[])


def _app(server: ToolServer, address: Address, largest_request: int) -> ASGIApp:
    # Any web page can have a browser send requests here, under the page's own name or origin.
    names = (*address.local_names, *address.public_names)
    security = TransportSecuritySettings(
        allowed_hosts=[name + port for name in names for port in ("", ":*")],  # a tunnel or a proxy changes the port
        allowed_origins=[
            *(f"http://{name}:{address.port}" for name in names),
            *(f"https://{name}" for name in address.public_names),
        ],
    )
    app = server.streamable_http_app(
        streamable_http_path=PATH, transport_security=security, max_request_body_size=largest_request
    )
    size_limit = server.session_manager.asgi_app
    size_limit.app = LargeRequests(size_limit.app, lambda name: name in server.header_schemas)
    return app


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

    def is_sending(self) -> bool:
        return any(connection.transport.get_write_buffer_size() for connection in self.server_state.connections)

    def _new_protocol(self, admit: Admit) -> asyncio.Protocol:
        protocol: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        state = {**self.lifespan.state, ADMIT: admit}
        return protocol(config=self.config, server_state=self.server_state, app_state=state)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the command's. uvicorn would wait for running tools, and for streams that never end."""
        yield
