"""Serves Streamable HTTP to those who have a token."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable, Iterator

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings

from hermes_runner.errors import ConfigError
from hermes_runner.mcp.address import Address
from hermes_runner.mcp.callers import Callers, TokenHolder
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.connections import Acceptor, HttpConnection
from hermes_runner.mcp.drain import Drain
from hermes_runner.mcp.listeners import Listeners
from hermes_runner.mcp.metrics import Metrics
from hermes_runner.mcp.routes import CONNECTION, Routes
from hermes_runner.mcp.server import Methods
from hermes_runner.runner import Runner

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
    runner: Runner, soft_errors: bool, listener: socket.socket, address: Address, made_up: str | None, drain: Drain
) -> None:
    """`made_up` is the token for as long as the project has none."""
    metrics = Metrics(runner)
    security = _security(address)
    listeners = Listeners(runner)

    def new_caller(name: str | None) -> TokenHolder:
        calls = Calls(runner, name, drain, metrics.count)
        return TokenHolder(name, calls, Methods(calls, listeners, soft_errors), security)

    def new_protocol(connection: HttpConnection) -> asyncio.Protocol:
        protocol: Callable[..., asyncio.Protocol] = config.http_protocol_class
        return protocol(config=config, server_state=http_server.server_state, app_state={CONNECTION: connection})

    acceptor = Acceptor(listener, new_protocol)
    async with asyncio.TaskGroup() as group:
        callers = Callers(runner, made_up, new_caller, acceptor.dismiss, group)
        routes = Routes(callers, acceptor, metrics, drain)
        config = uvicorn.Config(routes, ws="none", lifespan="off", proxy_headers=False, log_config=None)
        config.load()
        http_server = _Uvicorn(config)
        drain.is_sending = http_server.is_sending
        callers.refresh()
        with listeners.running(), runner.watching(callers.refresh_soon):
            group.create_task(acceptor.run())
            await http_server.serve(sockets=[])


def _security(address: Address) -> TransportSecuritySettings:
    """Any web page can have a browser send requests here, under the page's own name or origin."""
    names = (*address.local_names, *address.public_names)
    return TransportSecuritySettings(
        allowed_hosts=[name + port for name in names for port in ("", ":*")],  # a tunnel or a proxy changes the port
        allowed_origins=[
            *(f"http://{name}:{address.port}" for name in names),
            *(f"https://{name}" for name in address.public_names),
        ],
    )


class _Uvicorn(uvicorn.Server):
    """Listens on nothing. Its connections come from an `Acceptor`."""

    def is_sending(self) -> bool:
        return any(connection.transport.get_write_buffer_size() for connection in self.server_state.connections)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command. uvicorn would wait for running tools, and for streams that never end."""
        yield
