"""Opens and replaces files for the file toolset. Paths start from the working folder, which is the workspace.

It is the kernel that keeps them in. Its refusals are left to rise, so that the runner can name the grant.
"""

import codecs
import contextlib
import errno
import io
import os
import stat
from collections.abc import Generator
from typing import BinaryIO, NamedTuple

from hermes_runner import __file__ as _runner_file
from hermes_sandbox.policy import is_within
from hermes_sandbox.system import system_paths
from tools._builtin import in_place

PIECE = 100_000  # characters. JSON can spell one in six bytes, and a result may have 1MB
_SNIFFED = 8192


class FileError(Exception):
    """The message is for the model."""


class OutsideError(FileError):
    pass


class NotTextError(FileError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(
            f"{path} is not UTF-8 text: {reason}. The file tools take only UTF-8, and have left it as it was. "
            "If it is text, convert it first, as with iconv."
        )
        self.reason = reason


class Piece(NamedTuple):
    """A line, or part of a very long one. Both numbers start at 1."""

    line: int
    column: int
    text: str


def resolve(path: str) -> str:
    """Resolve links in a workspace path.

    Every sandbox can read the code that it runs on, but that is no part of the workspace.
    """
    if path.partition("/")[0] == "~" and not os.path.lexists("~"):  # a folder of that name invites `rm -r ~`
        raise FileError(f"{path[:200]} starts with ~, which is not expanded. Give a path from the workspace.")
    try:
        real = os.path.realpath(path)
    except ValueError:
        raise FileError(f"{path[:200]!r} can't be a file's name.") from None
    own_code = (os.path.realpath(os.path.dirname(file)) for file in (_runner_file, os.path.dirname(__file__)))
    if not holds(real) and is_within(real, [*system_paths.readable(), *own_code]):
        raise OutsideError(f"{path} leads outside the workspace.")
    return real


def holds(real: str) -> bool:
    return is_within(real, [os.getcwd()])


def modes_forbid(path: str) -> bool:
    """Whether ordinary permissions in the workspace explain a refusal. Otherwise it may be a protected file."""
    real = resolve(path)
    nearest = real
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    wanted = os.R_OK | os.W_OK | (os.X_OK if os.path.isdir(nearest) else 0)
    return holds(real) and not os.access(nearest, wanted)


def open_bytes(path: str) -> io.BufferedReader:
    real = resolve(path)
    _require_ordinary(path, os.stat(real))  # opening a named pipe would wait for ever
    return open(real, "rb")


def open_text(path: str) -> BinaryIO:
    """Open a file as bytes, after checking that it looks like text."""
    file = open_bytes(path)
    if b"\0" in file.peek(_SNIFFED)[:_SNIFFED]:
        file.close()
        raise NotTextError(path, "it is binary, or UTF-16")
    return file


def pieces(path: str) -> Generator[Piece, None, None]:
    """Line ends and a byte order mark are kept as they are, so the pieces add up to the file."""
    line = column = 1
    with open_text(path) as file:
        try:
            for text in codecs.iterdecode(iter(lambda: file.readline(PIECE), b""), "utf-8"):
                if "\x1b$" in text:  # It passes for UTF-8, but spells its characters with ASCII's bytes.
                    raise NotTextError(path, "it has the escapes of ISO 2022")
                yield Piece(line, column, text)
                line, column = (line + 1, 1) if text.endswith("\n") else (line, column + len(text))
        except UnicodeDecodeError as error:
            raise NotTextError(path, f"line {line} has the byte 0x{error.object[error.start]:02X}") from None


def require_text(path: str) -> None:
    for _ in pieces(path):
        pass


def replace(path: str, data: bytes) -> None:
    """Changes nothing but the content. Where a new file can stand for the old, a reader sees one or the other."""
    real = resolve(path)
    if path.endswith("/"):
        raise FileError(f"{path} names a folder. Add the file's name.")
    try:
        _require_ordinary(path, os.stat(real))
    except FileNotFoundError:
        _create(real, data)
        return
    old = os.open(real, os.O_WRONLY)  # renaming alone would replace a read-only file
    try:
        if not _rename_into_place(real, data, old):
            in_place.overwrite(real, data)
    finally:
        os.close(old)


def _create(real: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(real), exist_ok=True)
    if not _rename_into_place(real, data, None):
        with open(real, "xb") as file:  # this denial names the file, and not the draft
            file.write(data)


def _rename_into_place(real: str, data: bytes, old: int | None) -> bool:
    """Whether it could. A grant of one file allows no draft beside it, and a mounted file can't be renamed over."""
    folder, name = os.path.split(real)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            try:
                if old is not None and not _make_alike(file.fileno(), old):
                    return False
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, real)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EBUSY):
            return False
        raise
    return True


def _make_alike(draft: int, old: int) -> bool:
    """Whether the draft now has all that the old file has, but for its content."""
    wanted, made = os.fstat(old), os.fstat(draft)
    if wanted.st_nlink > 1 or _may_have_attributes(old) or _may_have_attributes(draft):
        return False
    if (made.st_uid, made.st_gid) != (wanted.st_uid, wanted.st_gid):
        try:
            os.fchown(draft, wanted.st_uid, wanted.st_gid)
        except OSError:  # An owner from outside the user namespace gives EINVAL.
            return False
    os.fchmod(draft, stat.S_IMODE(wanted.st_mode))
    return os.fstat(draft).st_mode == wanted.st_mode


def _may_have_attributes(file: int) -> bool:
    """Whether it may have extended attributes, such as ACLs, which a sandbox can't copy. SELinux labels every file."""
    if not hasattr(os, "listxattr"):
        return True
    try:
        return any(name != "security.selinux" for name in os.listxattr(file))
    except OSError as error:
        return error.errno != errno.ENOTSUP


def _require_ordinary(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise FileError(f'{path} is a folder. To list it, use search_files with target "files" and pattern "*".')
    if not stat.S_ISREG(status.st_mode):
        raise FileError(f"{path} is not an ordinary file.")
