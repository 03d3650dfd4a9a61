"""Landlock: which files a process may open, by landlock(7)."""

import os
import stat
import struct

from hermes_sandbox.platform.linux import libc

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_SOCK, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_FIRST_RIGHTS = (1 << 13) - 1
_REFER, _TRUNCATE, _IOCTL_DEV = 1 << 13, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_TCP_BIND_AND_CONNECT = 0b11
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

READ = _EXECUTE | _READ_FILE | _READ_DIR  # seccomp decides whether anything may be executed
LIST = _READ_DIR
WRITE = (_FIRST_RIGHTS | _REFER | _TRUNCATE) & ~(_MAKE_CHAR | _MAKE_BLOCK | _MAKE_SOCK)

TRUNCATE_ABI = 3
SIGNALS_ABI = 6


def abi() -> int:
    """The version that this kernel offers, or 0."""
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


class Ruleset:
    """Refuses all that its version can refuse, less what `allow` adds."""

    def __init__(self, version: int, close_tcp: bool) -> None:
        if not version:
            raise OSError(0, "the kernel doesn't offer it")
        added = ((2, _REFER), (TRUNCATE_ABI, _TRUNCATE), (5, _IOCTL_DEV))
        self._handled = _FIRST_RIGHTS | sum(right for since, right in added if version >= since)
        network = _TCP_BIND_AND_CONNECT if close_tcp and version >= 4 else 0
        scopes = _SCOPE_SOCKETS_AND_SIGNALS if version >= SIGNALS_ABI else 0
        # An older kernel accepts the longer structure as long as the fields that it doesn't know are zero.
        attributes = struct.pack("QQQ", self._handled, network, scopes)
        self._fd = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, fd: int, rights: int) -> None:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FILE_RIGHTS
        libc.call("syscall", _ADD_RULE, self._fd, _PATH_BENEATH, struct.pack("=Qi", rights & self._handled, fd), 0)

    def enforce(self) -> None:
        libc.call("syscall", _RESTRICT_SELF, self._fd, 0)
        os.close(self._fd)


def allow_only_sockets_in(folder: str, version: int) -> None:
    """Confine the calling thread, and no other, to making sockets below this folder."""
    ruleset = Ruleset(version, close_tcp=True)
    fd = os.open(folder, os.O_PATH | os.O_NOFOLLOW)
    try:
        ruleset.allow(fd, _MAKE_SOCK)
    finally:
        os.close(fd)
    ruleset.enforce()
