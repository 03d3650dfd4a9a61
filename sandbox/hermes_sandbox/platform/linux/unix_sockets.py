"""Unix sockets: a sandbox may listen in its scratch folder, and connect to its own sockets and to granted ones.

The keeper binds, listens and connects for it, since the worker could change a path or swap a descriptor after a check.
Abstract names are refused: every process on the machine shares them.
"""

import contextlib
import errno
import os
import socket
import stat
import threading
from collections.abc import Callable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import landlock, sockets
from hermes_sandbox.platform.linux.backlog import ListenBacklog
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.policy import Layer, is_within

_FAMILY_SIZE = 2
_MAX_UNLISTENED = 64  # sockets that are bound, which the keeper holds until they listen
_MAX_FILES = 256
_MAX_LISTENING = 4096
_NAME_CACHE = "/nscd/socket"  # glibc tries it before each look-up, and does as well without

LISTEN_ELSEWHERE = Denial(Action.SYSTEM_CALL, "listen for connections, other than on a Unix socket in its TMPDIR")


class UnixSockets:
    def __init__(self, confined: ConfinedWorker, deny: Callable[[Denial], None]) -> None:
        self._confined = confined
        self._deny = deny
        # Each socket file that it made, by device and inode. The descriptor keeps that number from being reused.
        self._files: dict[tuple[int, int], int] = {}
        self._bound: dict[int, socket.socket] = {}  # by the socket's own inode
        self._listening: dict[int, None] = {}
        self._backlog = ListenBacklog(confined.policy.limits.memory)

    def connect(self, call: Notification, address: bytes) -> None:
        """Blocks while the listener's queue is full."""
        path = _path(address)
        if not path:
            self._deny(Denial(Action.SYSTEM_CALL, "connect to an abstract Unix socket"))
            raise OSError(errno.EACCES, "an abstract name")
        target = os.open(call.locate(path), os.O_PATH)
        try:
            handle = f"/proc/self/fd/{target}"
            self._check(call.path_of(target), os.fstat(target))
            with sockets.borrow(call, socket.AF_UNIX) as connection:
                sockets.connect(connection, address[:_FAMILY_SIZE] + handle.encode() + b"\0")
        finally:
            os.close(target)

    def _check(self, location: str, status: os.stat_result) -> None:
        # A folder with another's socket in it could have been moved into the scratch folder.
        is_own = (status.st_dev, status.st_ino) in self._files and is_within(location, [self._confined.scratch])
        if not is_own and location not in self._confined.policy.sockets:
            if not location.endswith(_NAME_CACHE):
                self._deny(Denial(Action.SOCKET, location))
            raise OSError(errno.EACCES, "not granted")
        if is_own:
            self._backlog.admit(self._listening)

    def bind(self, call: Notification, address: bytes) -> None:
        path = _path(address)
        with contextlib.ExitStack() as cleanup:
            folder = os.open(call.locate(os.path.dirname(path) or b"."), os.O_PATH | os.O_DIRECTORY)
            cleanup.callback(os.close, folder)
            if not path or not is_within(call.path_of(folder), [self._confined.scratch]):
                self._deny(LISTEN_ELSEWHERE)
                raise OSError(errno.EACCES, "outside the scratch folder")
            # Only the keeper can make or move a socket file, so one that is new in this folder is the one it made.
            name = os.path.basename(path)
            if os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                raise OSError(errno.EADDRINUSE, "the name is taken")
            with sockets.borrow(call, socket.AF_UNIX) as borrowed:
                if borrowed.family != socket.AF_UNIX:
                    raise OSError(errno.EAFNOSUPPORT, "not a Unix socket")
                self._bind_in_scratch(borrowed, path, f"/proc/{call.thread}/cwd")
                self._keep(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
                listener = socket.socket(fileno=borrowed.detach())
        self._bound[os.fstat(listener.fileno()).st_ino] = listener
        if len(self._bound) > _MAX_UNLISTENED:
            self._bound.pop(next(iter(self._bound))).close()

    def listen(self, call: Notification) -> None:
        """Allow listening only on a socket that was bound here. On any other, listen(2) would choose an address."""
        inode = os.stat(f"/proc/{call.thread}/fd/{call.integer(0)}").st_ino
        if inode in self._bound:
            with self._bound.pop(inode) as listener:
                listener.listen(call.integer(1) if call.integer(1) >= 0 else socket.SOMAXCONN)
            self._listening[inode] = None
            if len(self._listening) > _MAX_LISTENING:
                del self._listening[next(iter(self._listening))]
        elif inode not in self._listening:
            self._deny(LISTEN_ELSEWHERE)
            raise OSError(errno.EACCES, "not bound in the scratch folder")

    def _keep(self, file: int) -> None:
        status = os.fstat(file)
        if not stat.S_ISSOCK(status.st_mode) or (status.st_dev, status.st_ino) in self._files:
            os.close(file)
            raise OSError(errno.ENOENT, "the path changed meanwhile")
        self._files[status.st_dev, status.st_ino] = file
        if len(self._files) > _MAX_FILES:  # Forget a deleted file if there is one, and otherwise the oldest.
            forgotten = min(self._files, key=lambda key: os.fstat(self._files[key]).st_nlink)
            os.close(self._files.pop(forgotten))

    def _bind_in_scratch(self, listener: socket.socket, path: bytes, cwd: str) -> None:
        """Under the caller's own spelling of the path, which programs read back and pass on.

        A link on that path could be swapped meanwhile. So it is done on a thread that Landlock keeps to the folder.
        """
        errors: list[OSError] = []
        confinement = self._confined.confinement

        def bind() -> None:
            try:
                if Layer.LANDLOCK not in confinement.missing:
                    landlock.allow_only_sockets_in(self._confined.scratch, confinement.landlock_abi)
                listener.bind(path)
            except OSError as error:
                errors.append(error)

        os.chdir(cwd)  # nothing else in the keeper uses a relative path
        try:
            thread = threading.Thread(target=bind)
            thread.start()
            thread.join()
        finally:
            os.chdir("/")
        if errors:
            raise errors[0]


def _path(address: bytes) -> bytes:
    """Empty for an abstract name, or none."""
    return address[_FAMILY_SIZE:].partition(b"\0")[0]
