"""Sockets and connections. The keeper checks its own copy of each address, and makes the connection itself.

Every sandbox can make a TCP socket, so that the keeper sees where it would have connected, whoever asks.
"""

import contextlib
import errno
import ipaddress
import socket
import sys
import threading
from collections.abc import Callable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import dns, hosts
from hermes_sandbox.network.gate import Gate
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import sockets
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.platform.linux.unix_sockets import LISTEN_ELSEWHERE, UnixSockets

# Where glibc sends queries when it can't read resolv.conf. RES_OPTIONS=use-vc makes it use TCP.
_RESOLVER = (ipaddress.IPv4Address("127.0.0.1"), 53)
_LONGEST_ADDRESS = 110  # a sockaddr_un
_SOCKET_TYPE = 0xF
_MAX_PENDING = 256


class Connections:
    def __init__(self, confined: ConfinedWorker, deny: Callable[[Denial], None]) -> None:
        self._gate = Gate(confined.policy.network, deny, confined.policy.routing)
        self._gateway = confined.gateway
        self._unix = UnixSockets(confined, deny)
        self._deny = deny
        self._pending = threading.BoundedSemaphore(_MAX_PENDING)

    def answer(self, call: Notification, name: str) -> None:
        if name == "socket":
            self._socket(call)
        elif name == "connect":
            self._start_connecting(call)
        elif name == "listen":
            self._unix.listen(call)
            call.answer()
        else:
            self._bind(call)

    def _socket(self, call: Notification) -> None:
        """Allow only sockets that reach nothing without `connect`. That rules out datagrams and MPTCP."""
        family, kind, protocol = call.integer(0), call.integer(1) & _SOCKET_TYPE, call.integer(2)
        is_internet = family in (socket.AF_INET, socket.AF_INET6)
        is_tcp = is_internet and kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        if is_tcp or (family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)):
            call.proceed()
            return
        is_udp = is_internet and kind == socket.SOCK_DGRAM
        self._deny(Denial(Action.SYSTEM_CALL, "open a UDP socket" if is_udp else "open a socket that isn't a stream"))
        call.answer(errno.EACCES)

    def _bind(self, call: Notification) -> None:
        address = _read_address(call)
        if _family(address) != socket.AF_UNIX:
            self._deny(LISTEN_ELSEWHERE)
            raise OSError(errno.EACCES, "not a Unix socket")
        self._unix.bind(call, address)
        call.answer()

    def _start_connecting(self, call: Notification) -> None:
        """Looking up and connecting can take minutes, so each has a thread."""
        if not self._pending.acquire(blocking=False):
            raise OSError(errno.EAGAIN, "too many connections at once")
        try:
            threading.Thread(target=self._connect, args=(call,), daemon=True).start()
        except RuntimeError as error:
            self._pending.release()
            raise OSError(errno.EAGAIN, "no thread") from error

    def _connect(self, call: Notification) -> None:
        with call.answering_errors(), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._pending.release)
            raw = _read_address(call)
            if _family(raw) == socket.AF_UNIX:
                self._unix.connect(call, raw)
            elif _parse(raw) == _RESOLVER:
                self._answer_queries(call)
                return
            elif destination := self._gate.check(*_parse(raw)):
                self._hand_to_gateway(call, destination.encode())
            else:
                with sockets.borrow(call, _family(raw)) as connection:
                    sockets.connect(connection, raw)
            call.answer()

    def _hand_to_gateway(self, call: Notification, destination: bytes) -> None:
        if self._gateway is None:
            raise OSError(errno.ENETDOWN, "no gateway")
        workers, gateways = sockets.tcp_pair()
        with workers, gateways:
            socket.send_fds(self._gateway, [destination], [gateways.fileno()])
            sockets.put_in_place(call, workers)

    def _answer_queries(self, call: Notification) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                sockets.put_in_place(call, theirs)
            call.answer()
            with contextlib.suppress(OSError):
                dns.serve(ours, self._gate.look_up)


def _read_address(call: Notification) -> bytes:
    return call.read(call.arguments[1], min(max(call.integer(2), 0), _LONGEST_ADDRESS))


def _family(raw: bytes) -> int:
    return int.from_bytes(raw[:2], sys.byteorder)


def _parse(raw: bytes) -> tuple[hosts.Address, int]:
    port = int.from_bytes(raw[2:4])
    if _family(raw) == socket.AF_INET and len(raw) >= 16:
        return ipaddress.IPv4Address(raw[4:8]), port
    if _family(raw) == socket.AF_INET6 and len(raw) >= 24:
        return hosts.unmapped(ipaddress.IPv6Address(raw[8:24])), port
    raise OSError(errno.EACCES, "not an internet address")
