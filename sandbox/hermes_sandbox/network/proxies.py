"""The operator's `proxy`, and the hosts that `no_proxy` keeps from it."""

import ipaddress
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from hermes_sandbox.network import hosts

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Proxy(NamedTuple):
    host: str
    port: int
    credentials: str  # user:password, or empty

    def __str__(self) -> str:
        return str(hosts.HostRule(self.host, self.port))


def parse(url: str) -> Proxy:
    """Raises ValueError, with a reason that doesn't quote the URL: it may hold a password."""
    expected = 'expected a URL such as "http://proxy.corp:3128", with percent escapes in any password'
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        rule = hosts.parse_rule(parts.netloc.rpartition("@")[2])
    except ValueError:
        raise ValueError(expected) from None
    if parts.scheme != "http":
        raise ValueError("only a proxy whose URL starts with http:// can be used. It carries HTTPS too")
    if rule.is_wildcard or parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError(expected)
    credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else ""
    return Proxy(rule.host, rule.port or 80, credentials)


class Exceptions:
    """What is reached directly. This machine always is: to the proxy, its addresses mean the proxy's own."""

    def __init__(self, entries: Iterable[str]) -> None:
        """Raises ValueError with the reason."""
        self._domains = ["localhost"]
        self._networks: list[Network] = []
        for entry in entries:
            try:
                self._networks.append(ipaddress.ip_network(entry.strip().strip("[]"), strict=False))
            except ValueError:
                self._domains.append(_domain(entry))

    def covers(self, host: str) -> bool:
        address = hosts.parse_address(host)
        if address:
            return hosts.is_local(address) or any(address in network for network in self._networks)
        return any(f".{host}".endswith(f".{domain}") for domain in self._domains)


def _domain(entry: str) -> str:
    expected = f'{entry!r} should be a domain, an address or a range such as "10.0.0.0/8", with no port'
    try:
        rule = hosts.parse_rule(entry.strip().removeprefix("*.").removeprefix("."))
    except ValueError:
        raise ValueError(expected) from None
    if rule.port:
        raise ValueError(expected)
    return rule.host
