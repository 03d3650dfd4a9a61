"""Unix sockets: a sandbox may listen in its scratch folder, and connect to its own sockets and to granted ones.

The keeper binds, listens and connects for it, since the worker could change a path or swap a descriptor after a check.
Abstract names are refused: every process on the machine shares them.
"""

import errno
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform.interface import Ward
from hermes_sandbox.platform.linux import landlock, sockets
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.policy import Layer, is_within

_FAMILY_SIZE = 2
_MAX_UNLISTENED = 64  # sockets that are bound, which the keeper holds until they listen
_MAX_REMEMBERED = 4096
_NAME_CACHE = "/nscd/socket"  # glibc tries it before each look-up, and does as well without

LISTEN_ELSEWHERE = Denial(Action.SYSTEM_CALL, "listen for connections, other than on a Unix socket in its TMPDIR")


class UnixSockets:
    def __init__(self, ward: Ward, deny: Callable[[Denial], None]) -> None:
        self._ward = ward
        self._deny = deny
        self._files: dict[tuple[int, int], None] = {}  # the device and inode of each socket file that it made
        self._bound: dict[int, socket.socket] = {}  # by the socket's own inode
        self._listening: dict[int, None] = {}

    def connect(self, call: Notification, address: bytes) -> None:
        """Blocks while the listener's queue is full."""
        path = _path(address)
        if not path:
            self._deny(Denial(Action.SYSTEM_CALL, "connect to an abstract Unix socket"))
            raise OSError(errno.EACCES, "an abstract name")
        target = os.open(call.locate(path), os.O_PATH)
        try:
            handle = f"/proc/self/fd/{target}"
            self._check(os.readlink(handle), os.fstat(target))
            with sockets.borrow(call, socket.AF_UNIX) as connection:
                sockets.connect(connection, address[:_FAMILY_SIZE] + handle.encode() + b"\0")
        finally:
            os.close(target)

    def _check(self, location: str, status: os.stat_result) -> None:
        # A folder with another's socket in it could have been moved into the scratch folder.
        is_own = (status.st_dev, status.st_ino) in self._files and is_within(location, [self._ward.scratch])
        if not is_own and location not in self._ward.policy.sockets:
            if not location.endswith(_NAME_CACHE):
                self._deny(Denial(Action.SOCKET, location))
            raise OSError(errno.EACCES, "not granted")

    def bind(self, call: Notification, address: bytes) -> None:
        path = _path(address)
        folder = os.path.realpath(call.locate(os.path.dirname(path) or b".")) if path else b""
        if not is_within(os.fsdecode(folder), [self._ward.scratch]):
            self._deny(LISTEN_ELSEWHERE)
            raise OSError(errno.EACCES, "outside the scratch folder")
        listener = sockets.borrow(call, socket.AF_UNIX)
        try:
            if listener.family != socket.AF_UNIX:
                raise OSError(errno.EAFNOSUPPORT, "not a Unix socket")
            made = self._bind_in_scratch(listener, path, f"/proc/{call.thread}/cwd")
        except BaseException:
            listener.close()
            raise
        _remember(self._files, (made.st_dev, made.st_ino))
        self._bound[os.fstat(listener.fileno()).st_ino] = listener
        if len(self._bound) > _MAX_UNLISTENED:
            self._bound.pop(next(iter(self._bound))).close()

    def listen(self, call: Notification) -> None:
        """Only on a socket that was bound here. On any other, listen(2) would choose an address by itself."""
        inode = os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}").st_ino
        if inode in self._bound:
            with self._bound.pop(inode) as listener:
                listener.listen(call.integer(1) if call.integer(1) >= 0 else socket.SOMAXCONN)
            _remember(self._listening, inode)
        elif inode not in self._listening:
            self._deny(LISTEN_ELSEWHERE)
            raise OSError(errno.EACCES, "not bound in the scratch folder")

    def _bind_in_scratch(self, listener: socket.socket, path: bytes, cwd: str) -> os.stat_result:
        """Under the caller's own spelling of the path, which programs read back and pass on.

        A link on that path could be swapped meanwhile. So it is done on a thread that Landlock keeps to the folder.
        """
        outcome: list[os.stat_result | OSError] = []
        confinement = self._ward.confinement

        def bind() -> None:
            try:
                if Layer.LANDLOCK not in confinement.missing:
                    landlock.allow_only_sockets_in(self._ward.scratch, confinement.landlock_abi)
                listener.bind(path)
                outcome.append(os.stat(path, follow_symlinks=False))
            except OSError as error:
                outcome.append(error)

        os.chdir(cwd)  # nothing else in the keeper uses a relative path
        try:
            thread = threading.Thread(target=bind)
            thread.start()
            thread.join()
        finally:
            os.chdir("/")
        if isinstance(outcome[0], OSError):
            raise outcome[0]
        return outcome[0]


def _path(address: bytes) -> bytes:
    """Empty for an abstract name, or none."""
    return address[_FAMILY_SIZE:].partition(b"\0")[0]


def _remember(known: dict[Any, None], key: object) -> None:
    known[key] = None
    if len(known) > _MAX_REMEMBERED:
        del known[next(iter(known))]
