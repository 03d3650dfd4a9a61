"""The host's access to a session's workspace, which hostile code may be changing meanwhile.

Each name is opened through the descriptor of the folder that holds it, and no link is followed. So there is no moment
at which a path has been checked and can still come to mean something else.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from hermes_runner.errors import RunnerError

MAX_DEPTH = 64
MAX_ENTRIES = 1_000_000  # It bounds a listing of a tree that grows as fast as it is read.

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe, or a file on which a tool holds a lease, would wait.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# This is a folder's slash, a NUL, or a surrogate that stands for no byte.
_NO_FILES_NAME = re.compile("/\\Z|[\0\ud800-\udc7f\udd00-\udfff]")
_NOT_ORDINARY = "it is a folder, a link or a special file"


class Workspace:
    """Each method raises FileNotFoundError for a file that isn't there, and RunnerError for any other trouble."""

    def __init__(self, folder: str) -> None:
        """The folder's path has no links in it. It is made when a file is first written."""
        self._folder = folder

    def write_file(self, path: str, pieces: Iterable[bytes]) -> None:
        """A tool sees the old file or the new one, and never a part. Nothing is written through an existing name."""
        *folders, name = _parts(path)
        draft = f".upload-{os.urandom(8).hex()}"
        with _explained("written", path), self._opened(folders, create=True) as folder:
            old = _status_of_old(name, folder)
            try:
                with open(os.open(draft, _NEW_FILE, 0o666, dir_fd=folder), "wb") as file:
                    if old:
                        _make_alike(file.fileno(), old)
                    file.writelines(pieces)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def read_file(self, path: str) -> bytes:
        *folders, name = _parts(path)
        with _explained("read", path), self._opened(folders) as folder:
            _require_ordinary(os.lstat(name, dir_fd=folder))  # Merely opening a device can have effects.
            with open(name, "rb", opener=lambda *_: os.open(name, _FILE, dir_fd=folder)) as file:
                status = os.fstat(file.fileno())
                _require_ordinary(status)
                return file.read(status.st_size)  # A file that keeps growing has no end.

    def list_files(self) -> list[str]:
        """Only ordinary files are listed, since only they can be read."""
        files = []
        with _explained("listed", "."), contextlib.suppress(FileNotFoundError), self._opened([]) as root:
            for count, (path, is_file) in enumerate(_walk(root, "")):
                if count == MAX_ENTRIES:
                    raise OSError(errno.E2BIG, f"it has over {MAX_ENTRIES:,} files and folders")
                if is_file:
                    files.append(path)
        return sorted(files)

    @contextlib.contextmanager
    def _opened(self, folders: list[str], create: bool = False) -> Iterator[int]:
        if create and not os.path.lexists(self._folder) and os.path.realpath(self._folder) == self._folder:
            os.makedirs(self._folder, 0o700, exist_ok=True)
        if os.path.realpath(self._folder) != self._folder:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        folder = os.open(self._folder, _FOLDER)
        try:
            for name in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                outer, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
                os.close(outer)
            yield folder
        finally:
            os.close(folder)


def _parts(path: str) -> list[str]:
    parsed = PurePosixPath(path)
    if parsed.is_absolute() or not parsed.parts or ".." in parsed.parts or _NO_FILES_NAME.search(path):
        raise RunnerError(f"{path[:200]!r} doesn't name a file in the workspace. Give a relative path with no '..'.")
    if len(parsed.parts) > MAX_DEPTH:
        raise RunnerError(f"{path[:200]!r} is over {MAX_DEPTH} folders deep.")
    return list(parsed.parts)


def _require_ordinary(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, _NOT_ORDINARY)


def _status_of_old(name: str, folder: int) -> os.stat_result | None:
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    _require_ordinary(status)
    return status


def _make_alike(file: int, old: os.stat_result) -> None:
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):  # Only root may give a file away, or to a group that it isn't in.
            os.fchown(file, owner, group)
    os.fchmod(file, old.st_mode & 0o777)


def _walk(folder: int, prefix: str) -> Iterator[tuple[str, bool]]:
    """Yields each entry's path, and whether it is an ordinary file."""
    subfolders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            yield prefix + entry.name, entry.is_file(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.name)
    if subfolders and prefix.count("/") == MAX_DEPTH - 1:
        raise OSError(errno.E2BIG, f"{prefix[:200]!r} is over {MAX_DEPTH} folders deep")
    for name in subfolders:
        try:
            inner = os.open(name, _FOLDER, dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # It has just been removed or replaced.
                continue
            raise
        try:
            yield from _walk(inner, f"{prefix}{name}/")
        finally:
            os.close(inner)


@contextlib.contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "The session's workspace has no such file", path) from None
    except OSError as error:
        is_astray = error.errno in (errno.ELOOP, errno.ENOTDIR)
        reason = "it leads through a link or a file" if is_astray else error.strerror or str(error)
        raise RunnerError(f"{path[:200]!r} in the session's workspace can't be {verb}: {reason}.") from None
