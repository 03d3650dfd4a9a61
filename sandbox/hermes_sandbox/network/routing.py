"""Which of a worker's granted connections go to the gateway, and what the gateway is told of each."""

import json
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hermes_sandbox.network import hosts, proxies
from hermes_sandbox.policy import Routing

_MAX_ADDRESSES = 8  # how many addresses are tried for one name
_MAX_NAMES = 32  # how many names are kept for one address
_LOOK_UP_LASTS = 5.0
_PRIVATE_DOMAINS = (".internal", ".local", ".localdomain", ".home.arpa")


class Destination(NamedTuple):
    host: str  # what the worker connected to: an address, or behind a proxy perhaps a name
    port: int
    names: Mapping[str, Sequence[str]]  # all that it may be called, each with the addresses to try
    is_proxied: bool
    is_ruled: bool  # it may be a host that has `http` rules, whatever the worker calls it

    def called(self, name: str | None) -> str:
        """The name that a client gave, if it is one of its own."""
        return name if name and name in self.names else self.host

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, packet: bytes) -> "Destination":
        return cls(*json.loads(packet))


class Router:
    def __init__(
        self, routing: Routing, allowed: hosts.AllowList, resolve: Callable[[str], list[hosts.Address]]
    ) -> None:
        self._allowed = allowed
        self._resolve = resolve
        self._ruled = list(map(hosts.parse_rule, routing.ruled_hosts))
        self._intercepted = [*self._ruled, *map(hosts.parse_rule, routing.secret_hosts)]
        self._direct = proxies.Exceptions(routing.no_proxy) if routing.has_proxy else None
        # Kept apart from the allow-list's, which a worker can push out by looking up other names.
        self._addresses: dict[str, set[hosts.Address]] = {rule.host: set() for rule in self._intercepted}
        self._looked_up: dict[str, float] = {}

    def is_proxied(self, host: str) -> bool:
        return self._direct is not None and not self._direct.covers(host)

    def remember(self, name: str, addresses: Sequence[hosts.Address]) -> None:
        if name in self._addresses:
            self._addresses[name] = self._addresses[name].union(map(hosts.destination, addresses))
            self._looked_up[name] = time.monotonic()

    def by_name(self, name: str, port: int) -> Destination | None:
        """The destination for a name that the proxy is to resolve, or None if it isn't granted."""
        allowed = self._allowed
        if not allowed.allows_name(name, port):
            return None
        is_listed = name in allowed.exact_names(port)
        is_ruled = self._is_ruled([name], [], port)
        may_be_alias = not is_ruled and any(rule.covers_port(port) for rule in self._ruled)
        addresses = self._resolve(name) if may_be_alias or not is_listed else []
        if not is_listed:
            if not all(allowed.allows_address(address, port) for address in addresses):
                return None
            looks_private = "." not in name or name.endswith(_PRIVATE_DOMAINS)
            if looks_private and not allowed.allows_any and not allowed.lists(name, port):
                return None
        if may_be_alias and addresses:
            self._look_up(self._ruled, port)
            is_ruled = self._is_ruled([], addresses, port) or self._may_be_ruled(addresses[0], [name], port)
        return Destination(name, port, {name: ()}, True, is_ruled)

    def by_address(self, address: hosts.Address, port: int) -> Destination | None:
        """The destination for a granted connection, or None if it needs no gateway."""
        allowed, host = self._allowed, str(address)
        self._look_up(self._intercepted, port)
        known = [name for name in allowed.names_of(address) if allowed.allows_name(name, port) and not _is_number(name)]
        names = [*known[-_MAX_NAMES:], *(name for name in known[:-_MAX_NAMES] if name in self._addresses)]
        # The worker's connect() succeeds at once, so trying a name's other addresses falls to the gateway.
        choices = {name: self._choices(name, address, port) for name in names} | {host: [address]}
        reachable = [choice for addresses in choices.values() for choice in addresses]
        is_ruled = self._is_ruled([*known, host], reachable, port) or self._may_be_ruled(address, known, port)
        is_proxied = all(map(self.is_proxied, choices))
        has_secret = any(rule.covers(name, port) for rule in self._intercepted for name in choices)
        # Only the name that the client then gives can show that this is another address of a host with rules.
        may_name_ruled = any(rule.covers_port(port) for rule in self._ruled)
        if not (is_ruled or is_proxied or has_secret or may_name_ruled):
            return None
        spelt = {name: list(map(str, addresses)) for name, addresses in choices.items()}
        return Destination(host, port, spelt, is_proxied, is_ruled)

    def _look_up(self, rules: Sequence[hosts.HostRule], port: int) -> None:
        """The worker may not have asked for these hosts, and yet be connecting to one."""
        for rule in rules:
            is_stale = time.monotonic() >= self._looked_up.get(rule.host, -_LOOK_UP_LASTS) + _LOOK_UP_LASTS
            if rule.covers_port(port) and is_stale and not rule.is_wildcard:
                self.remember(rule.host, self._resolve(rule.host))

    def _choices(self, name: str, first: hosts.Address, port: int) -> list[hosts.Address]:
        others = [other for other in self._allowed.addresses_of(name) if other != first][-_MAX_ADDRESSES:]
        return [first, *(other for other in reversed(others) if self._allowed.allows_address(other, port))]

    def _is_ruled(self, names: Sequence[str], addresses: Sequence[hosts.Address], port: int) -> bool:
        reached = set(map(hosts.destination, addresses))
        return any(
            any(map(rule.covers_name, names)) or reached & self._addresses[rule.host]
            for rule in self._ruled
            if rule.covers_port(port)
        )

    def _may_be_ruled(self, address: hosts.Address, names: Sequence[str], port: int) -> bool:
        """A host can have more addresses than a look-up gives, and this machine has many. A wide grant covers them."""
        if any(self._allowed.lists(name, port) for name in (*names, str(address))):
            return False
        return any(
            not names or (hosts.is_local(address) and any(map(hosts.is_local, self._addresses[rule.host])))
            for rule in self._ruled
            if rule.covers_port(port)
        )


def _is_number(name: str) -> bool:
    """A resolver takes even "2130706433" for an address."""
    try:
        socket.inet_aton(name)
    except (OSError, ValueError):
        return ":" in name
    return True
