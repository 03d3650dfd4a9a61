"""Network rules: `host`, `host:port`, `*.domain[:port]`, an address, `public`, or `*` for any host."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

ANY = "*"
PUBLIC = "public"

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
# Cloud control addresses that are neither link-local nor, in every Python release, private.
_CLOUD_CONTROL = tuple(
    map(ipaddress.ip_network, ("168.63.129.16/32", "100.100.100.200/32", "192.0.0.0/24", "fd00:ec2::/32"))
)


class HostRule(NamedTuple):
    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        return self.host.startswith("*.")

    def covers_name(self, name: str) -> bool:
        return name.endswith(self.host[1:]) if self.is_wildcard else name == self.host

    def covers_port(self, port: int | None) -> bool:
        return port is None or self.port in (None, port)

    def covers(self, name: str, port: int | None) -> bool:
        return self.covers_name(name) and self.covers_port(port)


def parse_rule(text: str) -> HostRule:
    """Raises ValueError with the reason."""
    if "/" in text:
        raise ValueError("give a host and port, with no scheme, path or address range")
    host, port = text.strip(), None
    if match := re.fullmatch(r"\[(.+)\](?::([0-9]{1,9}))?|([^:]+):([0-9]{1,9})", host):
        host, digits = match[1] or match[3], match[2] or match[4]
        port = int(digits) if digits else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("a port is from 1 to 65535")
    if address := parse_address(host):
        return HostRule(str(address), port)
    name = normal_name(host)
    if not _NAME.fullmatch(name):
        raise ValueError('it is not a host name, an address or "*.domain"')
    return HostRule(name, port)


def normal_name(name: str) -> str:
    name = name.lower().removesuffix(".")
    try:
        return name if name.isascii() else name.encode("idna").decode()
    except UnicodeError:
        return name


def parse_address(text: str) -> Address | None:
    try:
        return unmapped(ipaddress.ip_address(text))
    except ValueError:
        return None


def unmapped(address: Address) -> Address:
    return (address.ipv4_mapped if isinstance(address, ipaddress.IPv6Address) else None) or address


def destination(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it stands for one."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_metadata(address: Address) -> bool:
    """Whether a cloud may hand out credentials there."""
    address = destination(address)
    return address.is_link_local or any(address in network for network in _CLOUD_CONTROL)


def is_local(address: Address) -> bool:
    """Whether it leads to this machine or its link. Connecting to 0.0.0.0 reaches loopback."""
    address = destination(address)
    return address.is_loopback or address.is_unspecified or is_metadata(address)


def is_public(address: Address) -> bool:
    address = destination(address)
    if isinstance(address, ipaddress.IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not is_metadata(address)


class AllowList:
    """A sandbox's rules, and the addresses that its names have resolved to."""

    _REMEMBERED = 4096

    def __init__(self, rules: Iterable[str]) -> None:
        rules = list(rules)
        self.allows_any = ANY in rules
        self._public = PUBLIC in rules
        self._rules = [parse_rule(rule) for rule in rules if rule not in (ANY, PUBLIC)]
        self._resolved: dict[tuple[Address, str], None] = {}

    def allows_name(self, name: str, port: int | None = None) -> bool:
        """Whether the name may be looked up. A look-up carries data out, so it needs a grant too."""
        return self.allows_any or self._public or self.lists(name, port)

    def lists(self, name: str, port: int | None) -> bool:
        """Whether a rule other than `*` and `public` covers it."""
        return any(rule.covers(name, port) for rule in self._rules)

    def exact_names(self, port: int) -> list[str]:
        return [r.host for r in self._rules if r.covers_port(port) and not r.is_wildcard and not parse_address(r.host)]

    def remember(self, name: str, addresses: Iterable[Address]) -> None:
        for address in addresses:
            self._resolved.pop((address, name), None)
            self._resolved[address, name] = None
        for oldest in list(self._resolved)[: -self._REMEMBERED]:
            self._resolved.pop(oldest, None)

    def names_of(self, address: Address) -> list[str]:
        return [name for known, name in list(self._resolved) if known == address]

    def addresses_of(self, name: str) -> list[Address]:
        return [address for address, known in list(self._resolved) if known == name]

    def allows_address(self, address: Address, port: int) -> bool:
        if self.allows_any or (self._public and is_public(address)):
            return True
        names = [str(address), *self.names_of(address)]
        return any(
            rule.covers_port(port) and not (rule.is_wildcard and is_local(address)) and rule.covers_name(name)
            for rule in self._rules
            for name in (names[1:] if rule.is_wildcard else names)
        )
