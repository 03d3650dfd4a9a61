"""Accepts connections, so that neither strangers nor one client can use up the descriptors that the others need."""

import asyncio
import errno
import logging
import resource
import socket
from collections.abc import Callable, Hashable
from dataclasses import dataclass

_DEADLINE = 5.0  # seconds for a connection to show the token
_GRACE = 0.25  # seconds before it can lose its place to a newer one, so that a burst of real clients loses none
_MOST_ANONYMOUS = 512
_FEWEST_OWNED, _MOST_OWNED = 4, 1024  # the range of one client's share
_PAUSE = 0.02

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class HttpConnection:
    socket: socket.socket
    accepted: float
    transport: asyncio.Transport | None = None
    owner: Hashable = None  # who sent its latest request, since a proxy may use it for several clients
    work: object = None  # a request that has arrived whole, and is still being answered

    def is_spare(self) -> bool:
        """Whether closing it would lose neither a call nor a result."""
        return self.work is None and not (self.transport and self.transport.get_write_buffer_size())


class Acceptor:
    """asyncio's own server accepts without limit, and logs a traceback for each try that finds no descriptor."""

    def __init__(self, listener: socket.socket, new_protocol: Callable[[HttpConnection], asyncio.Protocol]) -> None:
        self._listener = listener
        self._new_protocol = new_protocol
        self._loop = asyncio.get_running_loop()
        self._anonymous: dict[HttpConnection, asyncio.TimerHandle] = {}  # oldest first, with their deadlines
        self._owned: dict[Hashable, dict[HttpConnection, None]] = {}  # each client's, least recently used first
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._room = min(open_files // 4, _MOST_ANONYMOUS)
        self._clients_room = open_files * 3 // 8  # This leaves as many for workers.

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

    def admit(self, connection: HttpConnection, owner: Hashable) -> bool:
        """Counts it as that client's, in place of a spare one if need be. False if its whole share is at work."""
        own = self._owned.setdefault(owner, {})
        if connection not in own and not self._has_room(owner):
            _log.warning("A client has all the connections that it may. Raise `ulimit -n` to allow more.")
            spare = next(filter(HttpConnection.is_spare, own), None)
            if spare is None:
                return False
            self._drop(spare)
        self._forget(connection)
        connection.owner = owner
        own[connection] = None
        return True

    def dismiss(self, owner: Hashable) -> None:
        """Its connections have to show a token again."""
        for connection in self._owned.pop(owner, ()):
            self._anonymous[connection] = self._loop.call_later(_DEADLINE, self._drop, connection)

    def _has_room(self, owner: Hashable) -> bool:
        """A client may hold no more than it leaves free, so there is always some for the next."""
        for closed in [each for own in self._owned.values() for each in own if each.socket.fileno() < 0]:
            self._forget(closed)
        free = self._clients_room - sum(map(len, self._owned.values()))
        return len(self._owned[owner]) < max(_FEWEST_OWNED, min(free, _MOST_OWNED))

    async def _start(self, accepted: socket.socket) -> None:
        connection = HttpConnection(accepted, self._loop.time())
        self._anonymous[connection] = self._loop.call_later(_DEADLINE, self._drop, connection)
        protocol = self._new_protocol(connection)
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

    def _drop(self, connection: HttpConnection) -> None:
        self._forget(connection)
        if connection.transport:
            connection.transport.abort()  # close() would wait for a peer that doesn't read

    def _forget(self, connection: HttpConnection) -> None:
        self._owned.get(connection.owner, {}).pop(connection, None)
        if deadline := self._anonymous.pop(connection, None):
            deadline.cancel()
