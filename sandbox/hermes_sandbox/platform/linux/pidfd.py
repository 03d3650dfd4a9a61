"""Process descriptors, by pidfd_open(2). A Python that was built against an old glibc has no wrappers for them."""

from hermes_sandbox.platform.linux import libc

# The same numbers on every architecture.
_SEND_SIGNAL, _OPEN, _GET_FD = 424, 434, 438


def open_process(pid: int) -> int:
    return libc.call("syscall", _OPEN, pid, 0)


def send_signal(pidfd: int, number: int) -> None:
    libc.call("syscall", _SEND_SIGNAL, pidfd, number, None, 0)


def copy_descriptor(pidfd: int, fd: int) -> int:
    return libc.call("syscall", _GET_FD, pidfd, fd, 0)
