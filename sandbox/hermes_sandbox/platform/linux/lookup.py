"""Follows a held call's path as the kernel would for the caller, one name at a time.

The keeper can't hand the path to the kernel whole: /proc/self would be its own, and so would /dev/stdin, or any link
to either. What comes back is descriptors, so nothing that the caller does next can change what was found.
"""

import contextlib
import errno
import functools
import os
import re
import stat
import struct

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.linux import libc
from hermes_sandbox.platform.linux.notification import AT_FDCWD, Notification, proc_field

_STEP = os.O_PATH | os.O_NOFOLLOW
_MAX_LINKS = 40
_FEW_NAMES = 2
_OPENAT2, _RESOLVE_NO_SYMLINKS = 437, 4  # The number is the same on every architecture.
_FILE = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_FOLDER = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_PROCESS = re.compile(r"/proc/([0-9]+)(?:/|\Z)")

GivenPath = tuple[int, bytes]  # It is the caller's descriptor of the folder to start from, and the path.


class Found:
    """A name in a folder, and the file that has it, if any does. Close it afterwards."""

    status: os.stat_result

    def __init__(self, folder: int) -> None:
        self.folder = folder
        self.name = b"."  # It stays so for a file that was reached through /proc.
        self.file: int | None = None
        self.wants_folder = False  # The path ended with a slash.

    @property
    def path(self) -> str:
        """Where it is now, with no links. A pipe or a socket that has no name gives text that isn't absolute."""
        if self.name in (b".", b".."):
            return os.readlink(self.handle)
        return location(self.folder).rstrip("/") + "/" + os.fsdecode(self.name)

    @property
    def handle(self) -> str:
        """A path that stands for this very file. Raises FileNotFoundError if there is none."""
        if self.file is None:
            raise _error(errno.ENOENT)
        return f"/proc/self/fd/{self.file}"

    @property
    def spelt(self) -> bytes:
        """The name to give the kernel with `folder`, so that it has the same complaints as it would have had."""
        return self.name + b"/" * self.wants_folder

    @property
    def is_folder(self) -> bool:
        return self.file is not None and stat.S_ISDIR(self.status.st_mode)

    def hold(self, file: int | None) -> None:
        if self.file is not None:
            os.close(self.file)
        self.file = file
        if file is not None:
            self.status = os.fstat(file)

    def enter(self, folder: int) -> None:
        os.close(self.folder)
        self.folder = folder

    def close(self) -> None:
        self.hold(None)
        os.close(self.folder)

    def __enter__(self) -> "Found":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def find(call: Notification, given: GivenPath, follow: bool = False, follow_slash: bool = False) -> Found:
    """`follow` is for a link at the end, and `follow_slash` for one there that has a slash after it."""
    start, path = given
    if not path:
        raise _error(errno.ENOENT)
    found = Found(_starting_folder(call, start, path))
    try:
        _walk(call, found, path, follow, follow_slash)
        call.confirm()  # All that was opened under the caller's pid was the caller's.
    except BaseException:
        found.close()
        raise
    return found


def find_without_links(call: Notification, given: GivenPath) -> int:
    """An O_PATH descriptor for the file, found in one step. A link anywhere in the path gives ELOOP."""
    start, path = given
    folder = _starting_folder(call, start, path)
    try:
        return _open_without_links(folder, b"." + path if path.startswith(b"/") else path, _FILE)
    finally:
        os.close(folder)


def location(fd: int) -> str:
    return os.readlink(str(fd), dir_fd=_own_descriptors())


def reopen(fd: int, flags: int) -> int:
    return os.open(str(fd), flags, dir_fd=_own_descriptors())


@functools.cache
def _own_descriptors() -> int:
    """No worker inherits this, since a keeper has made its only fork before it answers a call."""
    return os.open("/proc/self/fd", os.O_PATH)


def belongs_to_sandbox(call: Notification, path: str) -> bool | None:
    """Whether a path in /proc is of one of the sandbox's own processes. It is None if it is of no process."""
    found = _PROCESS.match(path)
    if found is None:
        return None
    if int(found[1]) == call.thread:
        return True
    return any(os.path.exists(f"/proc/{pid}/task/{found[1]}") for pid in processes.descendants(os.getpid()))


def _starting_folder(call: Notification, start: int, path: bytes) -> int:
    where = "root" if path.startswith(b"/") else "cwd" if start == AT_FDCWD else f"fd/{start}"
    try:
        return os.open(f"/proc/{call.thread}/{where}", os.O_PATH | os.O_DIRECTORY)
    except FileNotFoundError:
        raise _error(errno.EBADF) from None


def _walk(call: Notification, found: Found, path: bytes, follow: bool, follow_slash: bool) -> None:
    names, links = _names(path), 0
    found.wants_folder = path.endswith(b"/")
    if len(names) > _FEW_NAMES:
        with contextlib.suppress(OSError):  # The walk will meet the same link or error, and deal with it.
            found.enter(_open_without_links(found.folder, b"/".join(reversed(names[1:])), _FOLDER))
            del names[1:]
    while True:
        name = names.pop()
        if names:
            try:
                found.enter(os.open(name, _STEP | os.O_DIRECTORY, dir_fd=found.folder))
                continue
            except NotADirectoryError:  # It may be a link.
                pass
        try:
            found.hold(os.open(name, _STEP, dir_fd=found.folder))
        except FileNotFoundError:
            if names:
                raise
        is_link = found.file is not None and stat.S_ISLNK(found.status.st_mode)
        if not names and not (is_link and (follow_slash if found.wants_folder else follow)):
            found.name = name
            return
        if not is_link:
            raise _error(errno.ENOTDIR)
        links += 1
        if links > _MAX_LINKS:
            raise _error(errno.ELOOP)
        target = _target(call, found, name)
        if target is None:
            if not names:
                found.hold(os.open(name, os.O_PATH, dir_fd=found.folder))
                return
            found.enter(os.open(name, os.O_PATH | os.O_DIRECTORY, dir_fd=found.folder))
        else:
            if target.startswith(b"/"):
                found.enter(_starting_folder(call, AT_FDCWD, target))
            found.wants_folder |= not names and target.endswith(b"/")
            names += _names(target)
        found.hold(None)


def _open_without_links(start: int, path: bytes, how: bytes) -> int:
    """A path that has no link in it means the same to the keeper as to the caller."""
    return libc.call("syscall", _OPENAT2, start, path, how, len(how))


def _names(path: bytes) -> list[bytes]:
    """The first comes last."""
    return [name for name in reversed(path.split(b"/")) if name] or [b"."]


def _target(call: Notification, link: Found, name: bytes) -> bytes | None:
    """What a link says. It is None for one of a process's in /proc, which only the kernel can follow."""
    if link.status.st_dev == os.stat("/proc").st_dev:
        folder = location(link.folder)
        if folder == "/proc" and name in (b"self", b"thread-self"):
            process = int(proc_field(f"/proc/{call.thread}/status", "Tgid"))
            return b"%d" % process if name == b"self" else b"%d/task/%d" % (process, call.thread)
        is_own = belongs_to_sandbox(call, folder)
        if is_own:
            return None
        if is_own is False:
            raise _error(errno.EACCES)
    return os.readlink(b"", dir_fd=link.file)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
