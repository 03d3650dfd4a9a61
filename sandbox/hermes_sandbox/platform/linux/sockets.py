"""Gets hold of a caller's socket, so that the keeper can act on it with arguments that the caller can't change."""

import contextlib
import errno
import os
import socket

from hermes_sandbox.platform.linux import libc, pidfd
from hermes_sandbox.platform.linux.notification import Notification, proc_field

_PAIRING_TIMEOUT = 5.0


def copy(call: Notification) -> socket.socket | None:
    """The caller's own socket, which is its first argument. None where that is refused, as by Docker's profile."""
    try:
        process = pidfd.open_process(int(proc_field(f"/proc/{call.thread}/status", "Tgid")))
        try:
            call.confirm()
            fd = pidfd.copy_descriptor(process, call.integer(0))
        finally:
            os.close(process)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS):
            raise
        return None
    try:
        return socket.socket(fileno=fd)
    except OSError:
        os.close(fd)
        raise


def borrow(call: Notification, family: int) -> socket.socket:
    """The caller's own socket, with its options. Where that can't be had, the caller gets a new one."""
    if own := copy(call):
        return own
    with socket.socket(family, socket.SOCK_STREAM) as replacement:
        if family != socket.AF_UNIX:
            replacement.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # HTTP clients will have asked for this.
        put_in_place(call, replacement)
        return socket.socket(fileno=replacement.detach())


def connect(connection: socket.socket, address: bytes) -> None:
    """Connect, and give the kernel's own answer. For a socket that doesn't block, that may be EINPROGRESS."""
    libc.call("connect", connection.fileno(), address, len(address))


def tcp_pair() -> tuple[socket.socket, socket.socket]:
    """Two ends of one loopback connection. A Unix pair won't do: clients set TCP options, and raise if they can't."""
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as on_failure:
        listener.settimeout(_PAIRING_TIMEOUT)
        first = on_failure.enter_context(socket.socket())
        first.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        first.settimeout(_PAIRING_TIMEOUT)
        first.connect(listener.getsockname())
        while True:
            second, peer = listener.accept()
            if peer == first.getsockname():
                on_failure.pop_all()
                return first, second
            second.close()  # another program found the port in the moment that it was open


def put_in_place(call: Notification, replacement: socket.socket) -> None:
    """Put `replacement` in place of the descriptor that is the call's first argument."""
    fd = call.integer(0)
    flags = int(proc_field(f"/proc/{call.thread}/fdinfo/{fd}", "flags"), 8)
    os.set_blocking(replacement.fileno(), not flags & os.O_NONBLOCK)
    call.replace_descriptor(fd, replacement.fileno(), close_on_exec=bool(flags & os.O_CLOEXEC))
