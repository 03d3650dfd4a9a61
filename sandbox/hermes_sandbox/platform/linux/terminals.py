"""Pseudo-terminals, which the keeper opens for a sandbox. See pty(7).

Landlock could allow only all of /dev/pts, where the user's terminals are too, so it allows none. The keeper holds on to
each terminal that it made or was lent, and opens nothing but those, whatever path was asked for. A number can pass to
someone else's terminal, but the file that the keeper holds can't.
"""

import contextlib
import errno
import fcntl
import os
import stat
import struct

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import buffers, process_table
from hermes_sandbox.platform.linux.notification import Notification

MAX_TERMINALS = 32  # The whole machine usually has 4,096.

_CONTROLLING, _MULTIPLEXER = os.makedev(5, 0), os.makedev(5, 2)  # These are /dev/tty and /dev/ptmx.
_PTS_MAJOR = 136
_TIOCGPTN = 0x80045430
_KEPT_FLAGS = os.O_ACCMODE | os.O_NONBLOCK | os.O_APPEND


def is_terminal(file: os.stat_result) -> bool:
    """Whether it is a pseudo-terminal, or a device that leads to one."""
    is_known = file.st_rdev in (_CONTROLLING, _MULTIPLEXER) or os.major(file.st_rdev) == _PTS_MAJOR
    return is_known and stat.S_ISCHR(file.st_mode)


class Terminals:
    def __init__(self, confined: ConfinedWorker) -> None:
        self._may_make = confined.policy.subprocess
        self._own = {_identity(os.fstat(fd)): fd for fd in confined.lent_terminals}

    def give(self, call: Notification, file: os.stat_result, flags: int) -> bool:
        """Answers an open of `file`, or returns False if that is no terminal of this sandbox's. Raises OSError."""
        if not (is_terminal(file) and (self._may_make or self._own)) or flags & (os.O_EXCL | os.O_DIRECTORY):
            return False
        kept = flags & _KEPT_FLAGS | os.O_NOCTTY
        if file.st_rdev == _MULTIPLEXER and self._may_make:
            fd = self._make(kept)
        else:
            handle = self._controlling(call) if file.st_rdev == _CONTROLLING else self._own.get(_identity(file))
            if handle is None or not _is_open(handle):
                return False
            fd = os.open(f"/proc/self/fd/{handle}", kept)
        try:
            call.answer_with_descriptor(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
        finally:
            os.close(fd)
        return True

    def _make(self, flags: int) -> int:
        if len(self._own) >= MAX_TERMINALS:
            self._forget_unused()
        if len(self._own) >= MAX_TERMINALS:
            raise OSError(errno.ENOSPC, "too many terminals")  # The kernel gives this error past its own limit.
        master = os.open("/dev/ptmx", flags)
        try:
            [number] = struct.unpack("I", fcntl.ioctl(master, _TIOCGPTN, bytes(4)))
            handle = os.open(f"/dev/pts/{number}", os.O_PATH)
        except OSError:
            os.close(master)
            raise
        identity = _identity(os.fstat(handle))
        if identity in self._own:  # An earlier one had this number.
            os.close(self._own[identity])
        self._own[identity] = handle
        return master

    def _controlling(self, call: Notification) -> int:
        with open(f"/proc/{call.thread}/stat", "rb") as file:
            device = int(file.read().rpartition(b")")[2].split()[4])
        for handle in self._own.values():
            if os.fstat(handle).st_rdev == device:
                return handle
        raise OSError(errno.ENXIO, "no controlling terminal")

    def _forget_unused(self) -> None:
        """A terminal takes up its number until both of its sides are closed."""
        held = buffers.Buffers()
        for pid in processes.descendants(os.getpid()):
            with contextlib.suppress(ProcessLookupError):
                process_table.add_buffers(process_table.sample(pid), held, limit=2**63)
        for identity, handle in list(self._own.items()):
            if not (_is_open(handle) or identity in held.seen or held.has_descriptors_in_flight):
                os.close(self._own.pop(identity))


def _identity(file: os.stat_result) -> tuple[int, int]:
    return file.st_dev, file.st_ino


def _is_open(handle: int) -> bool:
    """The kernel removes a terminal's file when its master is closed."""
    return os.fstat(handle).st_nlink > 0
