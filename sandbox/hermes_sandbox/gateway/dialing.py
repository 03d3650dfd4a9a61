"""Makes every connection that leaves the gateway, directly or through the proxy."""

import asyncio
import base64
import functools
import os
import socket
import ssl
from collections.abc import Sequence

import h11

from hermes_sandbox.gateway.streams import Stream
from hermes_sandbox.network import hosts
from hermes_sandbox.network.proxies import Proxy
from hermes_sandbox.network.routing import Destination

_TIMEOUT = 20.0
_TIMEOUT_WITH_MORE_TO_TRY = 3.0


class DialError(Exception):
    """The message is for the tool and the log, so it holds nothing that a peer sent."""


async def dial(destination: Destination, name: str, proxy: Proxy | None, authorities: str | None = None) -> Stream:
    """Connect to a destination. With `authorities` it speaks TLS, and one of them must vouch for `name`."""
    where = str(hosts.HostRule(name, destination.port))
    if not destination.is_proxied:
        proxy = None
    route = f"{where} through the proxy {proxy}" if proxy else where
    stream = None
    try:
        async with asyncio.timeout(_TIMEOUT):
            if proxy:
                found = await asyncio.get_running_loop().getaddrinfo(proxy.host, None, type=socket.SOCK_STREAM)
                stream = await _connect([str(entry[4][0]) for entry in found], proxy.port)
                await _ask_for_tunnel(stream, where, proxy)
            else:
                stream = await _connect(destination.names[name], destination.port)
            if authorities:
                await stream.start_tls(_client_context(authorities), name)
    except BaseException as error:
        if stream:
            stream.close()
        if isinstance(error, OSError | h11.ProtocolError):
            raise DialError(f"could not connect to {route}: {_reason(error)}") from None
        raise
    return stream


async def _connect(addresses: Sequence[str], port: int) -> Stream:
    failure = OSError("it has no address")
    for index, address in enumerate(addresses, start=1):
        try:
            async with asyncio.timeout(_TIMEOUT_WITH_MORE_TO_TRY if index < len(addresses) else None):
                return await _connect_to(address, port)
        except OSError as error:
            failure = error
    raise failure


async def _connect_to(address: str, port: int) -> Stream:
    connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        stream = Stream(connection)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
    except BaseException:
        connection.close()
        raise
    return stream


async def _ask_for_tunnel(stream: Stream, where: str, proxy: Proxy) -> None:
    headers = [("Host", where)]
    if proxy.credentials:
        headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(proxy.credentials.encode()).decode()}"))
    http = h11.Connection(h11.CLIENT)
    await stream.send(http.send(h11.Request(method="CONNECT", target=where, headers=headers)))
    http.send(h11.EndOfMessage())
    while not isinstance(reply := http.next_event(), h11.Response):
        if reply is h11.NEED_DATA:
            http.receive_data(await stream.receive())
        elif not isinstance(reply, h11.InformationalResponse):
            raise OSError("the proxy hung up")
    if reply.status_code == 407:
        raise OSError("the proxy answered 407. Check the user and password in the URL of proxy under [runner]")
    if not 200 <= reply.status_code < 300:
        raise OSError(f"the proxy answered {reply.status_code}")
    stream.put_back(http.trailing_data[0])  # a server that speaks first may have done so already


@functools.lru_cache(maxsize=4)
def _client_context(authorities: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # `ca_bundle` may hold an intermediate authority
    context.load_verify_locations(authorities)
    context.set_alpn_protocols(["http/1.1"])
    return context


def _reason(error: Exception) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            advice = "If a private authority issued it, set ca_bundle under [runner]"
            return f"its certificate was refused ({error.verify_message.rstrip('.')}). {advice}"
        case ssl.SSLError():
            return f"TLS failed ({error.reason})"
        case TimeoutError():
            return "it timed out"
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number)
        case OSError():
            return str(error)
    return "the proxy hung up, or doesn't speak HTTP"
