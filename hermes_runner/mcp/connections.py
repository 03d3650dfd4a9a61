"""Accepts connections, so that those without the token can't use up the descriptors that clients and workers need."""

import asyncio
import contextlib
import errno
import logging
import resource
import socket
from collections.abc import Callable
from dataclasses import dataclass

_DEADLINE = 5.0  # seconds for a connection to show the token
_GRACE = 0.25  # seconds before it can lose its place to a newer one, so that a burst of real clients loses none
_MOST_ANONYMOUS = 512
_PAUSE = 0.02

Admit = Callable[[], None]
NewProtocol = Callable[[Admit], asyncio.Protocol]

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Connection:
    accepted: float
    transport: asyncio.Transport | None = None


class Acceptor:
    """asyncio's own server accepts without limit, and logs a traceback for each try that finds no descriptor."""

    def __init__(self, listener: socket.socket, new_protocol: NewProtocol) -> None:
        """`new_protocol` is given a function to call when its connection has shown the token."""
        self._listener = listener
        self._new_protocol = new_protocol
        self._loop = asyncio.get_running_loop()
        self._anonymous: dict[_Connection, asyncio.TimerHandle] = {}  # oldest first, with their deadlines
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._room = min(open_files // 4, _MOST_ANONYMOUS)

    async def run(self) -> None:
        self._listener.setblocking(False)
        while True:
            try:
                accepted, _ = await self._loop.sock_accept(self._listener)
            except ConnectionError:  # the client left while it waited
                continue
            except OSError as error:
                advice = " Raise `ulimit -n`." if error.errno == errno.EMFILE else ""
                _log.warning("New connections have to wait: %s.%s", error.strerror, advice)
                await asyncio.sleep(_PAUSE)
                continue
            await self._start(accepted)
            await self._make_room()

    async def _start(self, accepted: socket.socket) -> None:
        connection = _Connection(self._loop.time())
        self._anonymous[connection] = self._loop.call_later(_DEADLINE, self._drop, connection)
        protocol = self._new_protocol(lambda: self._forget(connection))
        try:
            # A response is two writes, and Nagle's algorithm holds the second for the client's delayed ACK, 40 ms.
            # asyncio turns it off only where `proto` is IPPROTO_TCP, and `socket.create_server` leaves that at 0.
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.transport, _ = await self._loop.connect_accepted_socket(lambda: protocol, accepted)
        except OSError:  # macOS refuses options on a socket that has been reset
            self._forget(connection)
            accepted.close()

    async def _make_room(self) -> None:
        """Meanwhile, new connections wait in the kernel's queue, where they take no descriptor."""
        while len(self._anonymous) > self._room:
            oldest = next(iter(self._anonymous))
            closed = [each for each in self._anonymous if each.transport and each.transport.is_closing()]
            if closed:
                for connection in closed:
                    self._drop(connection)
            elif self._loop.time() - oldest.accepted >= _GRACE:
                self._drop(oldest)
            else:
                await asyncio.sleep(_PAUSE)

    def _drop(self, connection: _Connection) -> None:
        self._forget(connection)
        if connection.transport:
            connection.transport.abort()  # close() would wait for a peer that doesn't read

    def _forget(self, connection: _Connection) -> None:
        with contextlib.suppress(KeyError):
            self._anonymous.pop(connection).cancel()
