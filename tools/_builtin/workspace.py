"""Opens and replaces files for the file toolset. Paths start from the working folder, which is the workspace.

It is the kernel that keeps them in. Its refusals are left to rise, so that the runner can name the grant.
"""

import contextlib
import io
import os
import stat
from collections.abc import Generator
from typing import BinaryIO, NamedTuple

from hermes_runner import __file__ as _runner_file
from hermes_sandbox.policy import is_within
from hermes_sandbox.system import system_paths

PIECE = 100_000  # characters. JSON can spell one in six bytes, and a result may have 1MB
_SNIFFED = 8192


class FileError(Exception):
    """The message is for the model."""


class OutsideError(FileError):
    pass


class Piece(NamedTuple):
    """A line, or part of a very long one. Both numbers start at 1."""

    line: int
    column: int
    text: str


def resolve(path: str) -> str:
    """Without links. Every sandbox can read the code that it runs on, and that is no part of the workspace."""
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


def open_bytes(path: str) -> io.BufferedReader:
    real = resolve(path)
    _require_ordinary(path, os.stat(real))  # opening a named pipe would wait for ever
    return open(real, "rb")


def open_text(path: str) -> BinaryIO:
    """Still as bytes, having checked that it looks like text."""
    file = open_bytes(path)
    if b"\0" in file.peek(_SNIFFED)[:_SNIFFED]:
        file.close()
        raise FileError(f"{path} is not UTF-8 text: it is binary, or UTF-16.")
    return file


def pieces(file: BinaryIO) -> Generator[Piece, None, None]:
    """Line ends are kept as they are. Closes the file."""
    line = column = 1
    with io.TextIOWrapper(file, "utf-8", "replace", newline="\n") as reader:
        while text := reader.readline(PIECE):
            yield Piece(line, column, text)
            line, column = (line + 1, 1) if text.endswith("\n") else (line, column + len(text))


def replace(path: str, data: bytes) -> None:
    """A reader sees the old file or the new, never a part. A link is written through, and the mode is kept."""
    real = resolve(path)
    mode = None
    if path.endswith("/"):
        raise FileError(f"{path} names a folder. Add the file's name.")
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(real)
        _require_ordinary(path, status)
        mode = stat.S_IMODE(status.st_mode)
        os.close(os.open(real, os.O_WRONLY))  # renaming alone would replace a read-only file
    folder, name = os.path.split(real)
    os.makedirs(folder, exist_ok=True)
    try:
        _rename_into_place(os.path.join(folder, f".{name[:40]}.{os.urandom(4).hex()}.tmp"), real, data, mode)
    except PermissionError:
        if holds(real):
            raise
        # A grant of one file allows no draft beside it. With no grant, this denial names the file and not the draft.
        with open(real, "wb") as file:
            file.write(data)


def _rename_into_place(draft: str, real: str, data: bytes, mode: int | None) -> None:
    with open(draft, "xb") as file:
        try:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            os.replace(draft, real)
        except BaseException:
            os.unlink(draft)
            raise


def _require_ordinary(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise FileError(f'{path} is a folder. To list it, use search_files with target "files" and pattern "*".')
    if not stat.S_ISREG(status.st_mode):
        raise FileError(f"{path} is not an ordinary file.")
