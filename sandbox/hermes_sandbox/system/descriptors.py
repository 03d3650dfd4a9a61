"""The parent's descriptors: kept clear of the standard streams, and out of the host program's forks."""

import _socket  # `socket` itself takes longer to import than a worker takes to start
import contextlib
import fcntl
import os
import sys
import termios

from hermes_sandbox.system import native

# Where a peer has gone, an error and no SIGPIPE, whose default action the host may have restored.
SEND_FLAGS = getattr(_socket, "MSG_NOSIGNAL", 0) | _socket.MSG_DONTWAIT

_F_SETPIPE_SZ = 1031  # A Python built against an old glibc has no name for this.

_open: set[int] = set()


def adopt(*fds: int) -> list[int]:
    """Take ownership of new descriptors. In a host that closed 0, 1 or 2, a stray print would land in ours."""
    owned = list(fds)
    try:
        for index, fd in enumerate(fds):
            if fd <= 2:
                owned[index] = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
                native.close(fd)
    except OSError:
        for fd in owned:
            native.close(fd)
        raise
    _open.update(owned)
    return owned


def pipe() -> list[int]:
    return adopt(*os.pipe())


def socket_pair() -> list[int]:
    return adopt(*(end.detach() for end in _socket.socketpair()))


def require_spare(fd: int, count: int) -> None:
    """Raises OSError unless this many more descriptors can be opened. `fd` is any that is open."""
    with contextlib.ExitStack() as cleanup:
        for _ in range(count):
            cleanup.callback(native.close, os.dup(fd))


def close(*fds: int) -> None:
    for fd in fds:
        if fd in _open:
            _open.remove(fd)
            native.close(fd)


def send(fd: int, data: bytes, passing: tuple[int, ...] = ()) -> int:
    """Send what fits on the socket `fd`, with copies of the descriptors in `passing`."""
    rights = b"".join(passed.to_bytes(4, sys.byteorder) for passed in passing)
    borrowed = _socket.socket(fileno=fd)
    try:
        borrowed.setblocking(False)
        return borrowed.sendmsg(
            [data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else [], SEND_FLAGS
        )
    finally:
        borrowed.detach()


def is_at(fd: int, path: str | os.PathLike[str]) -> bool:
    """Whether the path still names the open file."""
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def unread(fd: int) -> int:
    """How many bytes sit in a pipe."""
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def widen(fd: int, size: int) -> None:
    """Let a pipe hold more. The kernel rations this by user, and only speed depends on it."""
    with contextlib.suppress(OSError):
        fcntl.fcntl(fd, _F_SETPIPE_SZ, size)


def _close_in_fork() -> None:
    # A fork that kept these would keep the original's workers alive, and could take their replies.
    with contextlib.suppress(OSError):
        close(*_open)
    _open.clear()


os.register_at_fork(after_in_child=_close_in_fork)
