"""Sockets and connections. The keeper checks its own copy of each address, and makes the connection itself.

Every sandbox can make a TCP socket, so that the keeper sees where it would have connected, whoever asks.
"""

import contextlib
import errno
import ipaddress
import os
import socket
import sys
import threading
from collections.abc import Callable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import dns, hosts
from hermes_sandbox.network.gate import Gate
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import interfaces, sockets, syscalls
from hermes_sandbox.platform.linux.datagrams import Datagrams
from hermes_sandbox.platform.linux.loopback import Loopback
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.platform.linux.unix_sockets import LISTEN_ELSEWHERE, UnixSockets

# Where glibc sends queries when it can't read resolv.conf. RES_OPTIONS=use-vc makes it use TCP.
_RESOLVER = (ipaddress.IPv4Address("127.0.0.1"), 53)
_LONGEST_ADDRESS = 110  # a sockaddr_un
_SOCKET_TYPE = 0xF
_MAX_PENDING = 256
_TCP_FAMILIES = {b"TCP\0": socket.AF_INET, b"TCPv6\0": socket.AF_INET6}


class Connections:
    def __init__(self, confined: ConfinedWorker, deny: Callable[[Denial], None]) -> None:
        self._gate = Gate(confined.policy.network, deny, confined.policy.routing, bool(confined.policy.listen))
        self._loopback = Loopback(confined.policy, deny)
        self._lists_interfaces = confined.reach.subprocess or confined.reach.listens
        self._gateway = confined.gateway
        self._unix = UnixSockets(confined, deny)
        self._datagrams = Datagrams(syscalls.udp_numbers(confined.policy), self._gate.look_up, deny)
        self._looks_up_by_udp = bool(confined.policy.network)
        self._deny = deny
        self._pending = threading.BoundedSemaphore(_MAX_PENDING)

    def answer(self, call: Notification, name: str) -> None:
        if name == "socket":
            self._socket(call)
        elif udp_family := self._datagrams.family_of(call):
            self._datagrams.answer(call, name, udp_family)
        elif name in syscalls.DATAGRAM_CALLS:  # Another kind of socket has one of those numbers.
            call.proceed()
        elif name == "connect":
            self._in_thread(call, lambda: self._connect(call))
        elif name == "listen":
            self._listen(call)
        elif name == "setsockopt":
            self._loopback.set_option(call)
        else:
            self._bind(call)

    def _socket(self, call: Notification) -> None:
        """Allow only sockets that reach nothing without `connect`. That rules out real datagrams and MPTCP."""
        family, kind, protocol = call.integer(0), call.integer(1) & _SOCKET_TYPE, call.integer(2)
        is_internet = family in (socket.AF_INET, socket.AF_INET6)
        is_tcp = is_internet and kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
        if is_tcp or (family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)):
            call.proceed()
            return
        if (family, protocol) == (socket.AF_NETLINK, socket.NETLINK_ROUTE) and self._lists_interfaces:
            self._in_thread(call, lambda: _list_interfaces(call))
            return
        is_udp = is_internet and kind == socket.SOCK_DGRAM
        if is_udp and protocol in (0, socket.IPPROTO_UDP) and self._looks_up_by_udp:
            self._datagrams.open(call)
            return
        self._deny(Denial(Action.SYSTEM_CALL, "open a UDP socket" if is_udp else "open a socket that isn't a stream"))
        call.answer(errno.EACCES)

    def _bind(self, call: Notification) -> None:
        raw = _read_address(call)
        if _family(raw) in _TCP_FAMILIES.values():
            self._in_thread(call, lambda: self._bind_port(call, raw))
            return
        if _family(raw) == socket.AF_UNIX:
            self._unix.bind(call, raw)
        elif _family(raw) != socket.AF_NETLINK or any(raw[2:]):  # getifaddrs binds to no address, and needs none.
            self._deny(LISTEN_ELSEWHERE)
            raise OSError(errno.EACCES, "not a Unix or TCP socket")
        call.answer()

    def _bind_port(self, call: Notification, raw: bytes) -> None:
        address, port = _parse(raw)
        if address.version == 4 and _family(raw) == socket.AF_INET6:
            address = ipaddress.IPv6Address(f"::ffff:{address}")
        self._loopback.bind(call, self._gate.meant_by(address), port)
        call.answer()

    def _listen(self, call: Notification) -> None:
        protocol = os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")
        if protocol in _TCP_FAMILIES:
            self._in_thread(call, lambda: self._listen_on_port(call, _TCP_FAMILIES[protocol]))
        else:
            self._unix.listen(call)
            call.answer()

    def _listen_on_port(self, call: Notification, family: int) -> None:
        self._loopback.listen(call, family)
        call.answer()

    def _in_thread(self, call: Notification, answer: Callable[[], None]) -> None:
        """Looking up and connecting can take minutes, so each has a thread."""

        def run() -> None:
            with call.answering_errors(), contextlib.ExitStack() as cleanup:
                cleanup.callback(self._pending.release)
                answer()

        if not self._pending.acquire(blocking=False):
            raise OSError(errno.EAGAIN, "too many connections at once")
        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError as error:
            self._pending.release()
            raise OSError(errno.EAGAIN, "no thread") from error

    def _connect(self, call: Notification) -> None:
        raw = _read_address(call)
        if _family(raw) == socket.AF_UNIX:
            self._unix.connect(call, raw)
        elif _parse(raw) == _RESOLVER:
            self._answer_queries(call)
            return
        elif not self._loopback.connect(call, _family(raw), *_parse(raw)):
            self._connect_by_grant(call, raw)
        call.answer()

    def _connect_by_grant(self, call: Notification, raw: bytes) -> None:
        address, port = _parse(raw)
        if self._loopback.is_vacant(address, port) and not self._gate.allows(address, port):
            raise OSError(errno.ECONNREFUSED, "nothing listens there")
        if destination := self._gate.check(address, port):
            self._hand_to_gateway(call, destination.encode())
        else:
            with sockets.borrow(call, _family(raw)) as connection:
                sockets.connect(connection, raw)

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


def _list_interfaces(call: Notification) -> None:
    ours, theirs = interfaces.new_pair()
    with ours:
        with theirs:
            theirs.setblocking(not call.integer(1) & socket.SOCK_NONBLOCK)
            call.answer_with_descriptor(theirs.fileno(), close_on_exec=bool(call.integer(1) & socket.SOCK_CLOEXEC))
        with contextlib.suppress(OSError):
            interfaces.serve(ours)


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
