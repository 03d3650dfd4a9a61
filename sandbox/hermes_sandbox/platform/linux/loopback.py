"""TCP ports on loopback: a worker may listen on those that `listen` grants, and connect to its own listeners.

The keeper binds and listens for it, since the worker could change an address or swap a descriptor after a check. It
keeps no copy of a socket, so a port is free as soon as the worker closes it.
"""

import collections
import contextlib
import errno
import ipaddress
import os
import socket
import threading
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import hosts, ports
from hermes_sandbox.platform.linux import buffers, sockets, tcp_listeners
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.platform.linux.tcp_listeners import TcpListener
from hermes_sandbox.policy import Policy

_IPV4, _IPV6 = ipaddress.IPv4Address("127.0.0.1"), ipaddress.IPv6Address("::1")
_MAPPED = ipaddress.IPv6Address("::ffff:127.0.0.1")  # how an IPv6 socket spells the first
_MAX_SOCKETS = 4096  # how many are remembered
_PORT_CHOICES = 32
_CONNECT_TIMEOUT = 1.0  # On loopback it takes no time, unless the listener's queue is full.
_SHARE_OF_MEMORY = 4  # A quarter may go to connections that wait.
_CLIENT_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY),
    *((socket.SOL_SOCKET, name) for name in (socket.SO_KEEPALIVE, socket.SO_LINGER)),
    *((socket.SOL_SOCKET, name) for name in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO)),
)


class _Name(NamedTuple):
    """An address as its socket spells it, so one of IPv4 may be mapped into IPv6."""

    address: hosts.Address
    port: int

    @property
    def family(self) -> int:
        return socket.AF_INET if self.address.version == 4 else socket.AF_INET6

    @property
    def pair(self) -> tuple[str, int]:
        return str(self.address), self.port


class Loopback:
    def __init__(self, policy: Policy, deny: Callable[[Denial], None]) -> None:
        self._rules = ports.PortRules(policy.listen, policy.reserved)
        self._memory = policy.limits.memory
        self._deny = deny
        self._bound: dict[int, _Name] = {}  # by the socket's inode
        self._only_ipv6: collections.deque[int] = collections.deque(maxlen=_MAX_SOCKETS)  # inodes
        self._lock = threading.RLock()

    def set_option(self, call: Notification) -> None:
        """SO_REUSEPORT has no effect, since it would give a share of another program's connections.

        IPV6_V6ONLY is noted, because the keeper can't always get hold of a socket to ask it.
        """
        if call.integer(1) == socket.SOL_SOCKET:
            return call.answer()
        inode = _inode(call)
        if inode in self._only_ipv6:
            self._only_ipv6.remove(inode)
        if any(call.read(call.arguments[3], 4)):
            self._only_ipv6.append(inode)
        return call.proceed()

    def bind(self, call: Notification, address: hosts.Address, port: int) -> None:
        asked = _Name(address, port)
        if not (ports.is_loopback(str(address)) and self._rules.grants(port)) or self._rules.reserves(port):
            self._refuse(asked)
        inode = _inode(call)
        with self._lock, sockets.borrow(call, asked.family) as own:
            if (own.family, own.type) != (asked.family, socket.SOCK_STREAM) or inode in self._bound:
                raise OSError(errno.EINVAL, "not an unbound TCP socket of that family")
            if os.fstat(own.fileno()).st_ino != inode:  # It is a replacement, which `listen` will replace in turn.
                own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            address = _narrowed(address, only_ipv6=inode in self._only_ipv6)
            name = _Name(address, port or self._free_port(address))
            self._check_unused(name.port)
            own.bind(name.pair)
            self._remember(own, name)

    def listen(self, call: Notification, family: int) -> None:
        """The queue is the longest there is, as `connect` would otherwise block a program that is its own server."""
        if _inode(call) not in self._bound:  # The kernel would choose a free port on every interface.
            self.bind(call, ipaddress.ip_address("0.0.0.0" if family == socket.AF_INET else "::"), ports.FREE)
        with self._lock:
            own = sockets.copy(call)
            with own or contextlib.nullcontext():
                inode = os.fstat(own.fileno()).st_ino if own else _inode(call)
                name = self._bound.get(inode)
                if name is None or (own and _name_of(own) != name):
                    raise OSError(errno.EINVAL, "the descriptor changed meanwhile")
                if any(listener.inode == inode for listener in self._check_unused(name.port)):
                    return
                if own:
                    own.listen(socket.SOMAXCONN)
                else:
                    self._listen_on_replacement(call, name)

    def connect(self, call: Notification, family: int, address: hosts.Address, port: int) -> bool:
        """Connect to a listener of the worker's own. Returns False if it has none there."""
        if not (ports.is_loopback(str(address)) and self._rules.grants(port)):
            return False
        listeners = tcp_listeners.read()
        there = [listener for listener in listeners if listener.port == port]
        target = None if self._has_strangers(there) else _reached(there, family, address)
        if target is None:
            return False
        waiting = sum(listener.waiting for listener in listeners if listener.inode in self._bound)
        if waiting >= self._memory // _SHARE_OF_MEMORY // buffers.unix_socket_size():
            raise OSError(errno.ENOMEM, "too many connections wait to be accepted")
        # The listener may close, and another program take its port. So the worker gets the connection only afterwards.
        with socket.socket(family) as connection:
            _copy_options(call, connection)
            connection.settimeout(_CONNECT_TIMEOUT)
            try:
                connection.connect((str(target), port))
            except TimeoutError:
                raise OSError(errno.ETIMEDOUT, "the listener's queue is full") from None
            if self._has_strangers(_listeners_on(port)):
                raise OSError(errno.ECONNREFUSED, "the listener has closed")
            sockets.put_in_place(call, connection)
        return True

    def is_vacant(self, address: hosts.Address, port: int) -> bool:
        """Whether the worker could listen there, and no one else does. It may be waiting for its server to start."""
        may_listen = ports.is_loopback(str(address)) and self._rules.grants(port) and not self._rules.reserves(port)
        return may_listen and not self._has_strangers(_listeners_on(port))

    def _refuse(self, name: _Name) -> NoReturn:
        self._deny(Denial(Action.LISTEN, str(hosts.HostRule(str(hosts.unmapped(name.address)), name.port))))
        raise OSError(errno.EACCES, "not granted")

    def _has_strangers(self, listeners: list[TcpListener]) -> bool:
        return any(listener.inode not in self._bound for listener in listeners)

    def _check_unused(self, port: int) -> list[TcpListener]:
        """The kernel would allow [::1] beside another's 127.0.0.1, and clients of localhost would come here first."""
        listeners = _listeners_on(port)
        if self._has_strangers(listeners):
            raise OSError(errno.EADDRINUSE, "another program listens on that port")
        return listeners

    def _free_port(self, address: hosts.Address) -> int:
        """A bind can't be undone, so the kernel makes its choice for another socket."""
        for _ in range(_PORT_CHOICES):
            with socket.socket(_Name(address, 0).family) as trial:
                trial.bind((str(address), 0))
                port: int = trial.getsockname()[1]
            if not self._rules.reserves(port) and not _listeners_on(port):
                return port
        raise OSError(errno.EADDRINUSE, "no port is free")

    def _listen_on_replacement(self, call: Notification, name: _Name) -> None:
        with socket.socket(name.family) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(name.pair)
            self._remember(listener, name)
            listener.listen(socket.SOMAXCONN)
            sockets.put_in_place(call, listener)

    def _remember(self, own: socket.socket, name: _Name) -> None:
        self._bound[os.fstat(own.fileno()).st_ino] = name
        if len(self._bound) > _MAX_SOCKETS:
            listening = {listener.inode for listener in tcp_listeners.read()}
            del self._bound[min(self._bound, key=listening.__contains__)]


def _inode(call: Notification) -> int:
    try:
        return os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}").st_ino
    except FileNotFoundError:
        raise OSError(errno.EBADF, "not open") from None


def _name_of(own: socket.socket) -> _Name:
    host, port, *_ = own.getsockname()
    return _Name(ipaddress.ip_address(host), port)


def _listeners_on(port: int) -> list[TcpListener]:
    return [listener for listener in tcp_listeners.read() if listener.port == port]


def _narrowed(address: hosts.Address, only_ipv6: bool) -> hosts.Address:
    """Loopback in place of every interface. A socket for both versions gets IPv4's, which more clients try."""
    if not hosts.unmapped(address).is_unspecified:
        return address
    if address.version == 4:
        return _IPV4
    return _IPV6 if only_ipv6 else _MAPPED


def _reached(listeners: list[TcpListener], family: int, address: hosts.Address) -> hosts.Address | None:
    """The address, as a socket of this family spells it, of the listener that a connection to `address` is for."""
    if address.is_unspecified:
        address = _IPV4 if address.version == 4 else _IPV6
    if any(hosts.unmapped(listener.address) == address for listener in listeners):
        needs_mapping = family == socket.AF_INET6 and address.version == 4
        return ipaddress.IPv6Address(f"::ffff:{address}") if needs_mapping else address
    is_for_both = any(listener.address == _MAPPED for listener in listeners)
    return _MAPPED if address == _IPV6 and is_for_both else None


def _copy_options(call: Notification, connection: socket.socket) -> None:
    if own := sockets.copy(call):
        with own:
            for level, name in _CLIENT_OPTIONS:
                connection.setsockopt(level, name, own.getsockopt(level, name, 16))
    else:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
