"""A connection that may turn to TLS. It holds at most one read's worth of data, so a slow reader slows the writer."""

import asyncio
import contextlib
import select
import socket
import ssl
import struct
from collections.abc import Coroutine
from typing import Any

from hermes_sandbox.policy import KB

CHUNK = 256 * KB
_RECORD = 16 * KB
_LINGER = 5.0
_CERTIFICATE_ALERTS = ("ALERT_CERTIFICATE_REQUIRED", "ALERT_BAD_CERTIFICATE", "ALERT_HANDSHAKE_FAILURE")


class ClientCertificateError(OSError):
    def __str__(self) -> str:
        return (
            "it wants a client certificate, which the gateway can't present. "
            "Take the host out of secrets and http, and grant it with network"
        )


def _check_for_certificate_alert(tls: ssl.SSLObject, error: ssl.SSLError) -> None:
    """TLS 1.2 has no alert of its own for this. But once a cipher is agreed, a host has nothing else to object to."""
    if not tls.server_side and tls.cipher() and str(error.reason).endswith(_CERTIFICATE_ALERTS):
        raise ClientCertificateError from None


async def readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    fd = connection.fileno()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


class Stream:
    """A connection on which one task may receive while another sends."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._unread = b""
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._has_ended = False
        self._loop = asyncio.get_running_loop()
        self._is_watched = False
        self._waiter: asyncio.Future[None] | None = None

    def put_back(self, data: bytes) -> None:
        """Make `data` the next thing to be received."""
        self._unread = data + self._unread

    async def start_tls(self, context: ssl.SSLContext, host: str | None = None) -> None:
        """Shake hands as a client of `host`, or as the server if there is no `host`."""
        tls = context.wrap_bio(self._incoming, self._outgoing, server_side=host is None, server_hostname=host)
        while self._tls is None:
            try:
                tls.do_handshake()
                self._tls = tls
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError as error:
                _check_for_certificate_alert(tls, error)
                raise
            await self._send_raw(self._outgoing.read())
            if self._tls is None:
                data = await self._receive_raw()
                if not data:
                    raise ConnectionResetError("it hung up during the TLS handshake")
                self._incoming.write(data)

    async def receive(self) -> bytes:
        """Empty at the end."""
        if self._tls is None:
            return await self._receive_raw()
        while not (data := self._decrypt(self._tls)) and not self._has_ended:
            raw = await self._receive_raw()
            self._has_ended = not raw
            self._incoming.write(raw)
        return data

    async def send(self, data: bytes) -> None:
        if self._tls and data:
            self._tls.write(data)
            data = self._outgoing.read()
        await self._send_raw(data)

    async def finish(self) -> None:
        """Say that no more will be sent."""
        if self._tls:
            with contextlib.suppress(ssl.SSLError):  # it would like the peer's farewell too
                self._tls.unwrap()
            await self._send_raw(self._outgoing.read())
        self._socket.shutdown(socket.SHUT_WR)

    async def linger(self) -> None:
        """Closing with data unread resets the connection, and the peer may then never see the last reply."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER):
                await self.finish()
                while await self._receive_raw():
                    pass

    def is_quiet(self) -> bool:
        return not (self._has_ended or self._incoming.pending or self._poll(select.POLLIN))

    def has_hung_up(self) -> bool:
        return self._poll(select.POLLRDHUP)

    def interrupt(self) -> None:
        """Wake the tasks that are waiting on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._unwatch()
        self._socket.close()

    def reset(self) -> None:
        """Close with a TCP reset, so that the peer can't mistake a partial message for a whole one."""
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def _poll(self, events: int) -> bool:
        poller = select.poll()
        poller.register(self._socket, events)
        return bool(poller.poll(0))

    def _decrypt(self, tls: ssl.SSLObject) -> bytes:
        records = []
        try:
            while self._incoming.pending and not self._has_ended:
                records.append(tls.read(_RECORD))
                self._has_ended = not records[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._has_ended = True
        except ssl.SSLError as error:
            _check_for_certificate_alert(tls, error)
            raise
        return b"".join(records)

    async def _receive_raw(self) -> bytes:
        """It always waits for the loop, so that a fast peer can't keep other connections from their turn."""
        data, self._unread = self._unread, b""
        while not data:
            await self._readable()
            with contextlib.suppress(BlockingIOError):
                return self._socket.recv(CHUNK)
        return data

    def _readable(self) -> asyncio.Future[None]:
        """The socket stays watched from one read to the next, since changing that costs as much as the read."""
        if not self._is_watched:
            self._loop.add_reader(self._socket.fileno(), self._wake)
            self._is_watched = True
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        else:
            self._unwatch()

    def _unwatch(self) -> None:
        if self._is_watched:
            self._loop.remove_reader(self._socket.fileno())
            self._is_watched = False

    async def _send_raw(self, data: bytes) -> None:
        if data:
            await self._loop.sock_sendall(self._socket, data)


async def copy(source: Stream, sink: Stream) -> None:
    while data := await source.receive():
        await sink.send(data)
    with contextlib.suppress(OSError):  # it has gone already, and what it sent may still be on its way
        await sink.finish()


async def together(*directions: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines until all have finished, or one has failed."""
    async with asyncio.TaskGroup() as group:
        for direction in directions:
            group.create_task(direction)
