"""The machine's listening TCP sockets."""

import contextlib
import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from hermes_sandbox.network import hosts

_LISTENING = 10
_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _DONE = 4, 20, 0x301, 3
_REQUEST = struct.Struct("IHH8x BB2xI48x")  # nlmsghdr, then inet_diag_req_v2
_HEADER = struct.Struct("IH10x")
_SOCKET = struct.Struct("4x 2s2x16s28x 4xI8xI")  # inet_diag_msg: the port, address, queue and inode


class TcpListener(NamedTuple):
    address: hosts.Address
    port: int
    inode: int
    waiting: int  # connections that it has yet to accept


def read() -> list[TcpListener]:
    try:
        return [*from_sock_diag(socket.AF_INET), *from_sock_diag(socket.AF_INET6)]
    except OSError:  # The kernel lacks that module.
        listeners = list(from_proc("tcp"))
        with contextlib.suppress(FileNotFoundError):  # It has no IPv6.
            listeners += from_proc("tcp6")
        return listeners


def from_sock_diag(family: int) -> Iterator[TcpListener]:
    """See sock_diag(7)."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(
            _REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, family, socket.IPPROTO_TCP, 1 << _LISTENING)
        )
        replies = b""
        while True:
            replies = replies or kernel.recv(65536)
            length, kind = _HEADER.unpack_from(replies)
            body, replies = replies[_HEADER.size : length], replies[length:]
            if kind == _DONE and not any(body[:4]):
                return
            if kind != _BY_FAMILY:
                raise OSError("the kernel didn't list its sockets")
            port, address, waiting, inode = _SOCKET.unpack_from(body)
            address = ipaddress.ip_address(address[:4] if family == socket.AF_INET else address)
            yield TcpListener(address, int.from_bytes(port), inode, waiting)


def from_proc(table: str) -> Iterator[TcpListener]:
    """See proc_net(5). This takes milliseconds, as the kernel goes on to look for connections."""
    with open(f"/proc/net/{table}", "rb") as rows:
        next(rows)
        for row in map(bytes.split, rows):
            if int(row[3], 16) != _LISTENING:  # Listeners come first.
                return
            address, port = row[1].split(b":")
            words = (int(address[i : i + 8], 16).to_bytes(4, sys.byteorder) for i in range(0, len(address), 8))
            waiting = int(row[4].split(b":")[1], 16)
            yield TcpListener(ipaddress.ip_address(b"".join(words)), int(port, 16), int(row[9]), waiting)
