"""Granted connections. The keeper checks its own copy of the address, and makes the connection itself."""

import contextlib
import errno
import ipaddress
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import dns, hosts
from hermes_sandbox.platform.linux import libc, pidfd
from hermes_sandbox.platform.linux.notification import Notification, proc_field

# Where glibc sends queries when it can't read resolv.conf. RES_OPTIONS=use-vc makes it use TCP.
_RESOLVER = (ipaddress.IPv4Address("127.0.0.1"), 53)
_LOOPBACK = (ipaddress.IPv4Address("127.0.0.1"), ipaddress.IPv6Address("::1"))
_SOCKADDR_IN6_SIZE = 28
_SOCKET_TYPE = 0xF
_MAX_PENDING = 256


class Network:
    def __init__(self, rules: Iterable[str], deny: Callable[[Denial], None]) -> None:
        self._allowed = hosts.AllowList(rules)
        self._deny = deny
        self._pending = threading.BoundedSemaphore(_MAX_PENDING)

    def socket(self, call: Notification) -> None:
        """Plain TCP only. Other protocols, MPTCP among them, have ways to reach a host without `connect`."""
        if (
            call.integer(0) in (socket.AF_INET, socket.AF_INET6)
            and call.integer(1) & _SOCKET_TYPE == socket.SOCK_STREAM
            and call.integer(2) in (0, socket.IPPROTO_TCP)
        ):
            call.proceed()
        else:
            call.answer(errno.EACCES)

    def connect(self, call: Notification) -> None:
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
            raw = call.read(call.arguments[1], min(max(call.integer(2), 0), _SOCKADDR_IN6_SIZE))
            family, address, port = _parse(raw)
            if (address, port) == _RESOLVER:
                self._answer_queries(call)
                return
            self._check(address, port)
            with _callers_socket(call, family) as connection:
                libc.call("connect", connection.fileno(), raw, len(raw))
            call.answer()

    def _check(self, address: hosts.Address, port: int) -> None:
        if self._allowed.allows_address(address, port):
            return
        for name in self._allowed.exact_names(port):  # it may know the address from elsewhere
            self._resolve(name)
        if not self._allowed.allows_address(address, port):
            names = [] if hosts.is_metadata(address) else self._allowed.names_of(address)
            self._deny(Denial(Action.NETWORK, str(hosts.Rule(names[-1] if names else str(address), port))))
            raise OSError(errno.EACCES, "not granted")

    def _answer_queries(self, call: Notification) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                _put_in_place(call, theirs)
            call.answer()
            with contextlib.suppress(OSError):
                dns.serve(ours, self._look_up)

    def _look_up(self, name: str) -> list[hosts.Address]:
        if self._allowed.allows_name(name):
            return self._resolve(name)
        self._deny(Denial(Action.NETWORK, name))
        return []

    def _resolve(self, name: str) -> list[hosts.Address]:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            return []
        addresses = list(dict.fromkeys(hosts.unmapped(ipaddress.ip_address(entry[4][0])) for entry in found))
        self._allowed.remember(name, _LOOPBACK if name == "localhost" else ())  # curl doesn't ask (RFC 6761)
        self._allowed.remember(name, addresses)
        return addresses


def _parse(raw: bytes) -> tuple[int, hosts.Address, int]:
    family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4])
    if family == socket.AF_INET and len(raw) >= 16:
        return family, ipaddress.IPv4Address(raw[4:8]), port
    if family == socket.AF_INET6 and len(raw) >= 24:
        return family, hosts.unmapped(ipaddress.IPv6Address(raw[8:24])), port
    raise OSError(errno.EACCES, "not an internet address")


def _callers_socket(call: Notification, family: int) -> socket.socket:
    """The caller's own socket, with its options. Docker's profile refuses that, so there it gets a new one."""
    try:
        process = pidfd.open_process(int(proc_field(f"/proc/{call.thread}/status", "Tgid")))
        try:
            call.confirm()
            borrowed = pidfd.copy_descriptor(process, call.integer(0))
        finally:
            os.close(process)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS):
            raise
        with socket.socket(family, socket.SOCK_STREAM) as replacement:
            replacement.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as HTTP clients will have asked
            _put_in_place(call, replacement)
            borrowed = replacement.detach()
    try:
        return socket.socket(fileno=borrowed)
    except OSError:
        os.close(borrowed)
        raise


def _put_in_place(call: Notification, replacement: socket.socket) -> None:
    fd = call.integer(0)
    flags = int(proc_field(f"/proc/{call.thread}/fdinfo/{fd}", "flags"), 8)
    os.set_blocking(replacement.fileno(), not flags & os.O_NONBLOCK)
    call.replace_descriptor(fd, replacement.fileno(), close_on_exec=bool(flags & os.O_CLOEXEC))
