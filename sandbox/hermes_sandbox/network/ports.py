"""Which ports on loopback a sandbox may listen on."""

import functools
import socket
from collections.abc import Collection, Iterable

from hermes_sandbox.network import hosts

FREE = 0  # stands for the kernel's range of free ports
ANY = -1


class PortRules:
    def __init__(self, granted: Collection[int], reserved: Iterable[str]) -> None:
        """`reserved` are the hosts that others connect to. Whoever listened in place of one could pose as it."""
        self._granted = granted
        self._reserved = list(map(hosts.parse_rule, reserved))

    def grants(self, port: int) -> bool:
        granted = self._granted
        return ANY in granted or port in granted or (FREE in granted and port in _free_ports())

    def reserves(self, port: int) -> bool:
        """This may look up a name."""
        return any(rule.covers_port(port) and _leads_here(rule) for rule in self._reserved)


def is_loopback(host: str) -> bool:
    """Whether its spelling alone says so."""
    address = hosts.parse_address(host)
    return address.is_loopback or address.is_unspecified if address else f".{host}".endswith(".localhost")


def _leads_here(rule: hosts.HostRule) -> bool:
    if is_loopback(rule.host):
        return True
    try:
        found = socket.getaddrinfo(rule.host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return False
    return any(is_loopback(str(entry[4][0])) for entry in found)


@functools.cache
def _free_ports() -> range:
    with open("/proc/sys/net/ipv4/ip_local_port_range", "rb") as file:
        low, high = map(int, file.read().split())
    return range(low, high + 1)
