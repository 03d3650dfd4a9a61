"""Where the HTTP server is, and the names by which it may be reached."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hermes_runner.errors import ConfigError

HOST = "127.0.0.1"
PATH = "/mcp"

_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


@dataclass(frozen=True)
class Address:
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    public_names: tuple[str, ...]  # spelt as in a Host header, without a port

    @classmethod
    def parse(cls, host: str | None, port: int, public_names: Iterable[str]) -> Self:
        try:
            bound = ipaddress.ip_address(HOST if host in (None, "localhost") else str(host).strip("[]"))
        except ValueError:
            raise ConfigError(
                f"--host {host} is not an IP address. Use one of this machine's, or 0.0.0.0 for all. "
                "Host names go in --allow-host."
            ) from None
        names = tuple(_public_name(name) for given in public_names for name in given.split(","))
        if not bound.is_loopback and not names:
            raise ConfigError(
                f"--host {host} opens the server to other machines, so it needs the host names that they will use. "
                "Add --allow-host NAME for each."
            )
        return cls(bound, port, names)

    @property
    def local_names(self) -> tuple[str, ...]:
        return (HOST, "localhost", _in_url(self.host)) if self.host.is_loopback else (HOST, "localhost")

    @property
    def url(self) -> str:
        return f"http://{_in_url(self.host)}:{self.port}{PATH}"

    @property
    def client_url(self) -> str:
        """A public name is taken to be that of a TLS proxy."""
        return f"https://{self.public_names[0]}{PATH}" if self.public_names else self.url


def _public_name(given: str) -> str:
    name = given.strip().lower()
    if _HOST_NAME.fullmatch(name):
        return name
    try:
        return _in_url(ipaddress.IPv6Address(name.strip("[]")))
    except ValueError:
        raise ConfigError(
            f"--allow-host {given!r} is not a host name. Write it as in tools.example.com, in ASCII, "
            "with no scheme, port or wildcard."
        ) from None


def _in_url(host: ipaddress.IPv4Address | ipaddress.IPv6Address) -> str:
    return f"[{host}]" if host.version == 6 else str(host)
