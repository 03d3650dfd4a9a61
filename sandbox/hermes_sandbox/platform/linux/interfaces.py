"""Answers getifaddrs(3) with loopback alone. Node throws if that call fails, and many servers make it as they start.

A real rtnetlink(7) socket would show the machine's addresses, routes and neighbours, so the keeper plays the kernel.
"""

import errno
import ipaddress
import os
import socket
import struct

_HEADER = struct.Struct("IHHII")  # length, type, flags, sequence number, port
_ERROR, _DONE, _NEW_LINK, _GET_LINK, _NEW_ADDRESS, _GET_ADDRESS = 2, 3, 16, 18, 20, 22
_MULTIPART = 2
_ADDRESS, _NAME = 1, 3  # attributes
_INDEX = 1
_LOOPBACK_DEVICE = 772
_UP_LOOPBACK_RUNNING = 0x49
_LOOPBACK = ("127.0.0.1/8", "::1/128")
# glibc's resolver asks for addresses alone, and would skip a version of IP that had none but loopback's.
_FOR_RESOLVERS = ("192.0.2.1/32", "2001:db8::1/128")
_TIMEOUT = 30


def new_pair() -> tuple[socket.socket, socket.socket]:
    """The keeper's end, and the worker's."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.bind(bytes(10) + os.urandom(16))  # Read as a netlink address, this name is the kernel's.
    return ours, theirs


def serve(connection: socket.socket) -> None:
    """Answer until the worker hangs up or sends nonsense."""
    connection.settimeout(_TIMEOUT)
    addresses = _FOR_RESOLVERS
    while len(request := connection.recv(_HEADER.size)) == _HEADER.size:
        _, kind, _, sequence, _ = _HEADER.unpack(request)
        if kind == _GET_LINK:
            addresses = _LOOPBACK
            replies = [(_NEW_LINK, _link()), (_DONE, bytes(4))]
        elif kind == _GET_ADDRESS:
            replies = [*((_NEW_ADDRESS, _address(address)) for address in addresses), (_DONE, bytes(4))]
        else:
            replies = [(_ERROR, struct.pack("i", -errno.EACCES) + request)]
        for kind, body in replies:
            connection.send(_HEADER.pack(_HEADER.size + len(body), kind, _MULTIPART, sequence, 0) + body)


def _link() -> bytes:
    link = struct.pack("BHiII", socket.AF_UNSPEC, _LOOPBACK_DEVICE, _INDEX, _UP_LOOPBACK_RUNNING, 0)
    return link + _attribute(_NAME, b"lo\0") + _attribute(_ADDRESS, bytes(6))


def _address(text: str) -> bytes:
    address = ipaddress.ip_interface(text)
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    return struct.pack("BBBBI", family, address.network.prefixlen, 0, 0, _INDEX) + _attribute(_ADDRESS, address.packed)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
