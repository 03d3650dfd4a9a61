"""Changes of mode, owner, times and length, which the keeper makes for the worker inside its writable folders.

The keeper opens the file, checks where that descriptor leads, and acts on the descriptor. Swapping a link or
rewriting the path in between changes nothing. It has no capabilities, so it can do no more than the worker's user.
"""

import errno
import os
import resource
import stat
from collections.abc import Callable
from typing import NamedTuple

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import libc
from hermes_sandbox.platform.linux.guarded_files import GuardedFiles
from hermes_sandbox.platform.linux.notification import AT_FDCWD, Notification, mount_at, mount_id
from hermes_sandbox.policy import is_within
from hermes_sandbox.system.system_paths import SHARED_MEMORY

_AT_SYMLINK_NOFOLLOW = 0x100
_AT_EMPTY_PATH = 0x1000
_TWO_TIMESPECS = 32


class Shape(NamedTuple):
    """Which argument holds what."""

    change: str
    value: int = 1
    fd: int | None = None
    path: int | None = None
    flags: int | None = None
    follows_links: bool = True


_SHAPES = {
    "chmod": Shape("mode", path=0),
    "fchmod": Shape("mode", fd=0),
    "fchmodat": Shape("mode", value=2, fd=0, path=1),
    "chown": Shape("owner", path=0),
    "lchown": Shape("owner", path=0, follows_links=False),
    "fchown": Shape("owner", fd=0),
    "fchownat": Shape("owner", value=2, fd=0, path=1, flags=4),
    "utimensat": Shape("times", value=2, fd=0, path=1, flags=3),
    "truncate": Shape("length", path=0),
    **{f"{verb}xattr": Shape("attribute", path=0) for verb in ("set", "remove")},
    **{f"l{verb}xattr": Shape("attribute", path=0, follows_links=False) for verb in ("set", "remove")},
    **{f"f{verb}xattr": Shape("attribute", fd=0) for verb in ("set", "remove")},
}


def perform(
    call: Notification,
    name: str,
    confined: ConfinedWorker,
    deny: Callable[[Denial], None],
    guarded: GuardedFiles | None,
) -> None:
    shape = _SHAPES[name]
    target = _open_target(call, shape)
    try:
        location = call.path_of(target)
        may_be_shared_memory = confined.confinement.private_shared_memory and location.startswith(SHARED_MEMORY)
        is_shared_memory = may_be_shared_memory and _in_callers_shared_memory(call, target)
        call.confirm()
        if not (is_shared_memory or is_within(location, confined.writable)):
            deny(Denial(Action.WRITE, location))
            raise OSError(errno.EPERM, "outside the writable folders")
        if guarded and not is_shared_memory:
            new_mode = call.arguments[shape.value] if shape.change == "mode" else None
            guarded.check_change(location, target, new_mode, is_length=shape.change == "length")
        _change(call, shape, f"/proc/self/fd/{target}")
    finally:
        os.close(target)
    call.answer()


def _in_callers_shared_memory(call: Notification, target: int) -> bool:
    """The host's /dev/shm and every other sandbox's have the same path, so go by the mount."""
    return mount_id(target) == mount_at(f"/proc/{call.thread}/root{SHARED_MEMORY}")


def _open_target(call: Notification, shape: Shape) -> int:
    fd = AT_FDCWD if shape.fd is None else call.integer(shape.fd)
    flags = 0 if shape.flags is None else call.integer(shape.flags)
    if shape.path is None or not call.arguments[shape.path]:
        if fd == AT_FDCWD:
            raise OSError(errno.EFAULT, "no path")
        return os.open(call.locate(b"", fd), os.O_PATH)
    path = call.read_path(call.arguments[shape.path])
    if not path and not flags & _AT_EMPTY_PATH:
        raise OSError(errno.ENOENT, "empty path")
    follows = not path or (shape.follows_links and not flags & _AT_SYMLINK_NOFOLLOW)
    return os.open(call.locate(path, fd), os.O_PATH | (0 if follows else os.O_NOFOLLOW))


def _change(call: Notification, shape: Shape, handle: str) -> None:
    value = call.arguments[shape.value]
    match shape.change:
        case "mode":
            os.chmod(handle, stat.S_IMODE(value & 0xFFFF) & ~(stat.S_ISUID | stat.S_ISGID))
        case "owner":
            os.chown(handle, call.integer(shape.value), call.integer(shape.value + 1))
        case "times":
            times = call.read(value, _TWO_TIMESPECS).ljust(_TWO_TIMESPECS, b"\0") if value else None
            libc.call("utimensat", AT_FDCWD, handle.encode(), times, 0)
        case "length":
            if value > resource.prlimit(call.thread, resource.RLIMIT_FSIZE)[0]:
                raise OSError(errno.EFBIG, "past the disk limit")
            os.truncate(handle, value)
        case _:  # programs that copy attributes take this to mean a file system without them
            raise OSError(errno.ENOTSUP, "no extended attributes")
