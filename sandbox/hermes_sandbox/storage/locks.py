"""Shows that a file or folder in the state folder has a live owner, by flock(2).

A pid can't show that: runners in two containers may share the folder, and see none of each other's processes.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from hermes_sandbox.platform import processes
from hermes_sandbox.system import descriptors


def owner_prefix() -> str:
    """How the names of this process's files start."""
    return f"{os.getpid()}-{processes.table.start_time(os.getpid())}"


def owner_is_visible(name: str) -> bool:
    """Whether the process that the name starts with lives, in this PID namespace."""
    pid, _, rest = name.partition("-")
    return pid.isdigit() and str(processes.table.start_time(int(pid))) == rest.partition("-")[0]


def hold(path: str) -> int | None:
    """Returns a descriptor, which holds the path for as long as it is open. None if it was removed meanwhile."""
    try:
        (fd,) = descriptors.adopt(os.open(path, os.O_RDONLY))
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):  # On a file system without locks, `abandoned` can't take one either.
        fcntl.flock(fd, fcntl.LOCK_SH)
    if descriptors.is_at(fd, path):
        return fd
    descriptors.close(fd)
    return None


def abandoned(folder: str) -> Iterator[str]:
    """The paths in the folder whose owners have ended. Each is locked until the next is asked for."""
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        if not name.partition("-")[0].isdigit() or owner_is_visible(name):
            continue
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            cleanup.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if descriptors.is_at(fd, path):
                yield path
