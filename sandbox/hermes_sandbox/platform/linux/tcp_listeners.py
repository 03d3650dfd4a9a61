"""The machine's listening TCP sockets, as proc_net(5) lists them."""

import contextlib
import ipaddress
import sys
from typing import NamedTuple

from hermes_sandbox.network import hosts

_LISTENING = b"0A"


class TcpListener(NamedTuple):
    address: hosts.Address
    port: int
    inode: int
    waiting: int  # connections that it has yet to accept


def read() -> list[TcpListener]:
    listeners = _read("/proc/net/tcp")
    with contextlib.suppress(FileNotFoundError):  # The kernel has no IPv6.
        listeners += _read("/proc/net/tcp6")
    return listeners


def _read(table: str) -> list[TcpListener]:
    listeners = []
    with open(table, "rb") as rows:
        next(rows)
        for row in map(bytes.split, rows):
            if row[3] != _LISTENING:  # Listeners come first, and the rest can be many.
                break
            address, port = row[1].split(b":")
            words = (int(address[i : i + 8], 16).to_bytes(4, sys.byteorder) for i in range(0, len(address), 8))
            waiting = int(row[4].split(b":")[1], 16)
            listeners.append(TcpListener(ipaddress.ip_address(b"".join(words)), int(port, 16), int(row[9]), waiting))
    return listeners
