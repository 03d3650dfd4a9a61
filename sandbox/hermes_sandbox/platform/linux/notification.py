"""System calls that seccomp holds until the keeper answers, by seccomp_unotify(2)."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import re
import struct

from hermes_sandbox.platform.linux import libc, seccomp

_RECEIVE, _SEND, _ID_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1
_CONTINUE = 1
_AT_NUMBER, _AND_ANSWER = 1, 2
AT_FDCWD = -100
_PAGE = 4096
_PATH_MAX = 4096
_AT_EMPTY_PATH, _STATX_MNT_ID = 0x1000, 0x1000
_STATX = struct.Struct("I140xQ104x")  # These are stx_mask and stx_mnt_id.
_Statx = ctypes.c_char * _STATX.size


def stay_on_callers_core(listener: int) -> None:
    """The caller and the keeper take turns, and waking another core costs more than most answers."""
    with contextlib.suppress(OSError):  # It needs Linux 6.6.
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


class Notification:
    """One held call. Its caller may be killed at any moment, so any method may raise OSError."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, notification)
        fields: tuple[int, ...] = _NOTIFICATION.unpack(notification)
        self._id, self.thread, _, self.number = fields[:4]
        self.arguments = fields[6:]

    def integer(self, index: int) -> int:
        """An `int` argument as the kernel reads it: the low half of the register, signed."""
        return ((self.arguments[index] & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000

    def confirm(self) -> None:
        """Prove that the caller still waits, and so that what was opened under its pid was its own."""
        fcntl.ioctl(self._listener, _ID_VALID, struct.pack("Q", self._id))

    def read(self, address: int, size: int) -> bytes:
        """A copy of the caller's memory. Act on the copy alone: another thread can change the original."""
        memory = self._open_memory(os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError) as error:
            raise OSError(errno.EFAULT, "bad address") from error
        finally:
            os.close(memory)

    def read_path(self, address: int) -> bytes:
        path, end, _ = self.read(address, _PAGE - address % _PAGE).partition(b"\0")  # The next page may not be mapped.
        if not end:
            path, end, _ = (path + self.read(address + len(path), _PATH_MAX)).partition(b"\0")
        if not end or len(path) >= _PATH_MAX:
            raise OSError(errno.ENAMETOOLONG, "path too long")
        return path

    def locate(self, path: bytes, folder: int = AT_FDCWD) -> bytes:
        """How the keeper reaches what the caller means by this path, whatever its working folder and mounts."""
        caller = b"/proc/%d" % self.thread
        if path.startswith(b"/"):  # libc goes through /proc/self to change a mode without following a link
            return caller + b"/root" + re.sub(rb"^/proc/(thread-)?self(?=/)", caller, path)
        start = caller + (b"/cwd" if folder == AT_FDCWD else b"/fd/%d" % folder)
        return start + b"/" + path if path else start

    def path_of(self, target: int) -> str:
        """Where the keeper's descriptor leads, to compare with grants.

        Through /proc/PID/root a path can lead into a container or another sandbox, where the same name is another file.
        """
        mount = mount_id(target)
        if not (mount == _own_root() or _has_mount(str(self.thread), mount) or _has_mount("self", mount)):
            raise OSError(errno.EACCES, "in another mount namespace")
        return os.readlink(f"/proc/self/fd/{target}")

    def write(self, address: int, data: bytes) -> None:
        memory = self._open_memory(os.O_WRONLY)
        try:
            os.pwrite(memory, data, address)
        finally:
            os.close(memory)

    def _open_memory(self, mode: int) -> int:
        memory = os.open(f"/proc/{self.thread}/mem", mode)
        try:
            self.confirm()
        except OSError:
            os.close(memory)
            raise
        return memory

    def replace_descriptor(self, theirs: int, ours: int, close_on_exec: bool) -> None:
        flags = os.O_CLOEXEC if close_on_exec else 0
        fcntl.ioctl(self._listener, _ADD_FD, struct.pack("QIIII", self._id, _AT_NUMBER, ours, theirs, flags))

    def answering_errors(self) -> "_AnsweringErrors":
        """Make the call fail on any exception, since it would hang without an answer."""
        return _AnsweringErrors(self)

    def answer(self, error: int = 0) -> None:
        self._send(-error, 0)

    def answer_with_value(self, value: int) -> None:
        self._send(0, 0, value)

    def answer_with_descriptor(self, ours: int, close_on_exec: bool) -> None:
        flags = os.O_CLOEXEC if close_on_exec else 0
        try:
            fcntl.ioctl(self._listener, _ADD_FD, struct.pack("QIIII", self._id, _AND_ANSWER, ours, 0, flags))
        except OSError as error:
            if error.errno != errno.EINVAL:  # Linux 5.13 takes two steps.
                raise
            request = bytearray(struct.pack("QIIII", self._id, 0, ours, 0, flags))
            self.answer_with_value(fcntl.ioctl(self._listener, _ADD_FD, request))

    def proceed(self) -> None:
        """Let the kernel run the call. Safe only where the decision rested on registers, which can't change."""
        self._send(0, _CONTINUE)

    def _send(self, error: int, flags: int, value: int = 0) -> None:
        try:
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, value, error, flags))
        except FileNotFoundError:  # The caller died, or a signal interrupted it.
            return


class _AnsweringErrors:
    """Every held call goes through this, and `contextmanager` would take several times as long."""

    def __init__(self, call: Notification) -> None:
        self._call = call

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if isinstance(error, OSError):
            self._call.answer(error.errno if error.errno and error.errno > 0 else errno.EPERM)
        else:
            self._call.answer(errno.EINVAL if isinstance(error, ValueError | OverflowError) else errno.EIO)
        return True


def mount_id(fd: int, path: bytes = b"") -> int:
    status = _Statx()
    libc.call("syscall", seccomp.number("statx"), fd, path, _AT_EMPTY_PATH, _STATX_MNT_ID, status)
    known, mount = _STATX.unpack(status)
    if not known & _STATX_MNT_ID:
        raise OSError(errno.ENOSYS, "the kernel doesn't say which mount a file is on")
    return int(mount)


def mount_at(path: str) -> int:
    return mount_id(AT_FDCWD, path.encode())


@functools.cache
def _own_root() -> int:
    return mount_at("/")


def _has_mount(process: str, mount: int) -> bool:
    if mount_at(f"/proc/{process}/root") == mount:  # the usual case, and in a chroot it isn't listed
        return True
    with open(f"/proc/{process}/mountinfo", "rb") as mounts:
        return any(line.startswith(b"%d " % mount) for line in mounts)


def proc_field(path: str, name: str) -> bytes:
    """Most held calls need one of these, and `open` would take twice as long."""
    fd, text, label = os.open(path, os.O_RDONLY), b"\n", f"\n{name}:".encode()
    try:
        while chunk := os.read(fd, _PAGE):
            text += chunk
            value, end, _ = text.partition(label)[2].partition(b"\n")
            if end:
                return value
    finally:
        os.close(fd)
    return b""
