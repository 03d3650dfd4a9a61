"""Decides one worker's look-ups and connections, by its sandbox's rules."""

import errno
import ipaddress
import itertools
import socket
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import Routing

if TYPE_CHECKING:
    from hermes_sandbox.network.routing import Destination, Router

_LOOPBACK = (ipaddress.IPv4Address("127.0.0.1"), ipaddress.IPv6Address("::1"))
_STAND_INS = ipaddress.IPv4Network("240.0.0.0/8")  # reserved, so no host has one
_MAX_STAND_INS = 4096
_REVERSE_LOOPBACK = (".127.in-addr.arpa", _LOOPBACK[1].reverse_pointer)


class Gate:
    def __init__(
        self,
        rules: Iterable[str],
        deny: Callable[[Denial], None],
        routing: Routing | None = None,
        listens: bool = False,
    ) -> None:
        self._listens = listens
        self._allowed = hosts.AllowList(rules)
        self._deny = deny
        self._stand_ins: dict[str, hosts.Address] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._router: Router | None = None
        if routing:
            from hermes_sandbox.network import routing as routers

            self._router = routers.Router(routing, self._allowed, self._resolve)

    def look_up(self, name: str) -> list[hosts.Address]:
        """A name that isn't granted is never sent anywhere.

        It gets an address that stands in for it. The connection that follows is refused too, and shows the port.
        A name behind the proxy gets one as well, since only the proxy may be able to resolve it.
        """
        if self._listens and name == "localhost":
            return self._resolve(name)
        if self._listens and name.endswith(_REVERSE_LOOPBACK):  # Servers ask for their own address's name.
            return []
        if not self._allowed.allows_name(name):
            self._deny(Denial(Action.NETWORK, name))
        elif not (self._router and self._router.is_proxied(name)):
            return self._resolve(name)
        with self._lock:
            address = self._stand_ins.pop(name, None) or _STAND_INS[next(self._numbers) % _STAND_INS.num_addresses]
            self._stand_ins[name] = address
            if len(self._stand_ins) > _MAX_STAND_INS:
                del self._stand_ins[next(iter(self._stand_ins))]
            return [address]

    def check(self, address: hosts.Address, port: int) -> "Destination | None":
        """Raises OSError unless the connection is granted. Returns None unless it must go to the gateway."""
        router = self._router
        with self._lock:
            names = [name for name, stand_in in self._stand_ins.items() if stand_in == address]
        if not names:
            if self.allows(address, port):
                return router.by_address(address, port) if router else None
            names = [] if hosts.is_metadata(address) else self._allowed.names_of(address)
        elif router and (destination := router.by_name(names[-1], port)):
            return destination
        self._deny(Denial(Action.NETWORK, str(hosts.HostRule(names[-1] if names else str(address), port))))
        raise OSError(errno.EACCES, "not granted")

    def meant_by(self, address: hosts.Address) -> hosts.Address:
        """Loopback for the address that stands in for localhost, and otherwise the same."""
        return _LOOPBACK[0] if address == self._stand_ins.get("localhost") else address

    def allows(self, address: hosts.Address, port: int) -> bool:
        if self._allowed.allows_address(address, port):
            return True
        for name in self._allowed.exact_names(port):  # the worker may know the address from elsewhere
            self._resolve(name)
        return self._allowed.allows_address(address, port)

    def _resolve(self, name: str) -> list[hosts.Address]:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            return []
        addresses = list(dict.fromkeys(hosts.unmapped(ipaddress.ip_address(entry[4][0])) for entry in found))
        known = [*_LOOPBACK, *addresses] if name == "localhost" else addresses  # curl doesn't ask (RFC 6761)
        self._allowed.remember(name, known)
        if self._router:
            self._router.remember(name, known)
        return addresses
