"""Decides one worker's look-ups and connections, by its sandbox's rules."""

import errno
import ipaddress
import socket
import threading
from collections.abc import Callable, Iterable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import hosts

_LOOPBACK = (ipaddress.IPv4Address("127.0.0.1"), ipaddress.IPv6Address("::1"))
_PLACEHOLDERS = ipaddress.IPv4Network("240.0.0.0/20")  # reserved, so no host has one


class Gate:
    def __init__(self, rules: Iterable[str], deny: Callable[[Denial], None]) -> None:
        self._allowed = hosts.AllowList(rules)
        self._deny = deny
        self._placeholders: dict[str, hosts.Address] = {}
        self._lock = threading.Lock()

    def look_up(self, name: str) -> list[hosts.Address]:
        """A name that isn't granted is never sent anywhere.

        It gets an address that leads nowhere. The connection that follows is refused too, and shows the port.
        """
        if self._allowed.allows_name(name):
            return self._resolve(name)
        self._deny(Denial(Action.NETWORK, name))
        with self._lock:
            if name not in self._placeholders and len(self._placeholders) < _PLACEHOLDERS.num_addresses - 1:
                self._placeholders[name] = _PLACEHOLDERS[len(self._placeholders) + 1]
            return [self._placeholders[name]] if name in self._placeholders else []

    def check(self, address: hosts.Address, port: int) -> None:
        """Raises OSError unless the connection is granted."""
        with self._lock:
            names = [name for name, placeholder in self._placeholders.items() if placeholder == address]
        if not names:
            if self._allows(address, port):
                return
            names = [] if hosts.is_metadata(address) else self._allowed.names_of(address)
        self._deny(Denial(Action.NETWORK, str(hosts.Rule(names[-1] if names else str(address), port))))
        raise OSError(errno.EACCES, "not granted")

    def _allows(self, address: hosts.Address, port: int) -> bool:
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
        self._allowed.remember(name, _LOOPBACK if name == "localhost" else ())  # curl doesn't ask (RFC 6761)
        self._allowed.remember(name, addresses)
        return addresses
