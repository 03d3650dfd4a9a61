"""UDP sockets, which serve only to look up names.

A real one could send anywhere, since no filter can read the address in `sendmsg`. So the caller gets one end of a Unix
pair, which keeps messages apart and ignores addresses, and the keeper answers at the other end. That is the guard.

The rest makes the pair pass for UDP. Resolvers check where a reply came from, so the keeper fills in the addresses that
the kernel leaves out, and it refuses a message for any other address, which would be lost without a word. The filter
holds those calls only for `syscalls.udp_numbers`, so that other sockets don't pay for them.
"""

import contextlib
import errno
import os
import resource
import socket
import struct
import sys
import threading
from collections.abc import Callable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.network import dns, hosts
from hermes_sandbox.platform.linux.notification import Notification

_OTHER_USE = Denial(Action.SYSTEM_CALL, "use UDP, other than to look up a name")
_MAX_SOCKETS = 256
_PORT = 53
_LOOPBACK: dict[int, bytes] = {  # what follows the port in a socket address
    socket.AF_INET: socket.inet_aton("127.0.0.1") + bytes(8),
    socket.AF_INET6: bytes(4) + socket.inet_pton(socket.AF_INET6, "::1") + bytes(4),
}
_SIGNIFICANT: dict[int, int] = {socket.AF_INET: 8, socket.AF_INET6: 24}  # Padding or a scope follows these bytes.
_MESSAGE_NAME = struct.Struct("PI")  # how a msghdr starts: where the address is, and its size


class Datagrams:
    def __init__(
        self, numbers: range, look_up: Callable[[str], list[hosts.Address]], deny: Callable[[Denial], None]
    ) -> None:
        self._numbers = numbers
        self._look_up = look_up
        self._deny = deny
        self._families: dict[str, int] = {}  # Each open socket is here, by its name in /proc.

    def open(self, call: Notification) -> None:
        if len(self._families) >= _MAX_SOCKETS:
            raise OSError(errno.ENOBUFS, "too many UDP sockets")
        flags = call.integer(1)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            theirs.setblocking(not flags & socket.SOCK_NONBLOCK)
            link = os.readlink(f"/proc/self/fd/{theirs.fileno()}")
            try:
                threading.Thread(target=self._serve, args=(ours, link), daemon=True).start()
            except RuntimeError as error:
                ours.close()
                raise OSError(errno.ENOBUFS, "no thread") from error
            self._families[link] = call.integer(0)
            close_on_exec = bool(flags & socket.SOCK_CLOEXEC)
            if number := self._free_number(call):
                call.replace_descriptor(number, theirs.fileno(), close_on_exec)
                call.answer_with_value(number)
            else:  # Any number will do for a resolver that only connects, writes and reads, as Go's does.
                call.answer_with_descriptor(theirs.fileno(), close_on_exec)

    def family_of(self, call: Notification) -> int | None:
        """None unless the call's first argument is one of these sockets."""
        if not self._families:
            return None
        try:
            return self._families.get(os.readlink(f"/proc/{call.thread}/fd/{call.integer(0)}"))
        except OSError:  # The kernel will find the same fault.
            return None

    def answer(self, call: Notification, name: str, family: int) -> None:
        """Whatever the caller swaps meanwhile, no call that goes on from here can connect or bind a socket."""
        if name == "getsockname":
            own = _address(family, 0)
            call.write(call.arguments[1], own[: _read_length(call, call.arguments[2])])
            call.write(call.arguments[2], len(own).to_bytes(4, sys.byteorder))
            return call.answer()
        if name in ("listen", "setsockopt"):
            return call.answer(errno.EOPNOTSUPP if name == "listen" else 0)
        place, size = _address_argument(call, name)
        resolver = _address(family, _PORT)  # Resolvers ask loopback when they can't read resolv.conf.
        if place and name in ("recvfrom", "recvmsg"):
            call.write(place, resolver[:size])
        elif place:
            given = call.read(place, _SIGNIFICANT[family])
            # musl binds to no address and no port. A server that names either would wait for ever.
            is_for_a_look_up = not any(given[2:]) if name == "bind" else given == resolver[: _SIGNIFICANT[family]]
            if not is_for_a_look_up:
                self._deny(_OTHER_USE)
                raise OSError(errno.EACCES, "not a look-up")
        return call.answer() if name in ("bind", "connect") else call.proceed()

    def _free_number(self, call: Notification) -> int | None:
        """The kernel gives other threads the lowest numbers, so one is safe to take while many below it are free."""
        taken = set(map(int, os.listdir(f"/proc/{call.thread}/fd")))
        limit, _ = resource.prlimit(call.thread, resource.RLIMIT_NOFILE)
        safe = range(len(taken) + len(self._numbers), limit)
        return next((number for number in reversed(self._numbers) if number in safe and number not in taken), None)

    def _serve(self, ours: socket.socket, link: str) -> None:
        with ours, contextlib.suppress(OSError):
            dns.serve_datagrams(ours, self._look_up)
        self._families.pop(link, None)


def _address(family: int, port: int) -> bytes:
    return family.to_bytes(2, sys.byteorder) + port.to_bytes(2) + _LOOPBACK[family]


def _address_argument(call: Notification, name: str) -> tuple[int, int]:
    """Where the call has an address or wants one, which is 0 for nowhere, and the size of that place."""
    arguments = call.arguments
    if name in ("bind", "connect"):
        return arguments[1], call.integer(2)
    if name == "sendto":
        return arguments[4], call.integer(5)
    if name == "recvfrom":
        return arguments[4], arguments[4] and _read_length(call, arguments[5])
    place, size = _MESSAGE_NAME.unpack(call.read(arguments[1], _MESSAGE_NAME.size))
    return place, size


def _read_length(call: Notification, place: int) -> int:
    return int.from_bytes(call.read(place, 4), sys.byteorder)
