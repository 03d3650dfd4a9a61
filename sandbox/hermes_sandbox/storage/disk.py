"""Measures what a sandbox has stored, whatever it has made of its folders. What can't be measured raises."""

import contextlib
import itertools
import os
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from time import monotonic

from hermes_sandbox.platform import processes
from hermes_sandbox.system import native

_BLOCK = 512
_SMALLEST_ENTRY = 4096  # an empty file takes an inode, and those run out too
_FEW_ENTRIES = 100  # counted without a pause, since a paused count holds descriptors, and a busy machine pauses all
_SPOT_SLICE = 0.002
_SPOT_PAUSE = 1.0  # the pause after a count that took longer than its slice
_OPEN_PLACE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW  # needs no permission on the folder
_LIST_AND_ENTER = stat.S_IRUSR | stat.S_IXUSR


class DiskMeter:
    """Adds up folders a slice of time at a go, so that one large home holds nothing else up."""

    def __init__(self, folders: Sequence[str], limit: int) -> None:
        self._folders = folders
        self._limit = limit
        self._walk: Generator[int, None, None] | None = None
        self._total = 0
        self._entries = 0  # counted so far
        self.last_total = 0  # the total of the last finished count

    @property
    def unfinished(self) -> bool:
        return self._walk is not None

    def exceeded(self, pids: Sequence[int], seconds: float, mapped: Iterable[os.stat_result] = ()) -> bool:
        """Go on with the count for up to `seconds`. False also means not yet known. `mapped` are deleted files."""
        walk, self._walk = self._walk, None
        if walk is None:
            walk = self._sizes(pids, mapped)
            self._total = self._entries = 0
        pause = monotonic() + seconds
        for size in walk:
            self._total += size
            self._entries += 1
            if self._total > self._limit:
                walk.close()
                return True
            if self._entries > _FEW_ENTRIES and monotonic() > pause:
                self._walk = walk
                return False
        self.last_total = self._total
        return False

    def close(self) -> None:
        walk, self._walk = self._walk, None
        if walk:
            walk.close()

    def _sizes(self, pids: Sequence[int], mapped: Iterable[os.stat_result]) -> Generator[int, None, None]:
        counted: set[int] = set()
        held = itertools.chain(mapped, *map(processes.table.held_files, pids))
        deleted = (status for status in held if not status.st_nlink)
        for files in (deleted, *map(_entries_below, self._folders)):
            for status in files:
                if status.st_nlink != 1:
                    if status.st_ino in counted:
                        continue
                    counted.add(status.st_ino)
                yield max(status.st_blocks * _BLOCK, _SMALLEST_ENTRY)


class SpotCheck:
    """A count that is quick enough for the end of a call. One that is long, or fails, is left to the monitor."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._due = 0.0
        self._free: list[tuple[int, int]] = []  # blocks and inodes, at the last count that was within the limit

    def exceeded(self, folders: Sequence[str], insist: bool) -> bool:
        if not insist and monotonic() < self._due:
            return False
        try:
            free = [(status.f_bfree, status.f_ffree) for status in map(os.statvfs, folders)]
            if free == self._free and not insist:  # nothing has been stored since, by anyone
                return False
            with contextlib.closing(DiskMeter(folders, self._limit)) as meter:
                if meter.exceeded((), _SPOT_SLICE):
                    return True
                if meter.unfinished:
                    self._due = monotonic() + _SPOT_PAUSE
                else:
                    self._free = free
        except OSError:
            pass
        return False


def _entries_below(top: str) -> Iterator[os.stat_result]:
    try:
        cursor = _Cursor(top)
    except FileNotFoundError:
        return
    with contextlib.closing(cursor):
        pending: list[list[str]] = [[]]  # at each depth, the folders that are still to be entered
        yield from cursor.entries(pending[-1])
        while pending != [[]]:
            if not pending[-1]:
                del pending[cursor.leave() + 1 :]
            elif cursor.enter(pending[-1].pop()):
                pending.append([])
                yield from cursor.entries(pending[-1])


class _Cursor:
    """A place in a tree that a tool may be changing. It holds one descriptor and no path, so any depth will do."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._fd = os.open(top, _OPEN_PLACE)
        self._trail = [("", os.fstat(self._fd))]  # each folder from the top to here

    def entries(self, folders: list[str]) -> Iterator[os.stat_result]:
        """Adds the names of the folders among them to `folders`."""
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._access())
            readable = os.open(".", os.O_RDONLY, dir_fd=self._fd)
            cleanup.callback(native.close, readable)
            for entry in cleanup.enter_context(os.scandir(readable)):
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if stat.S_ISDIR(status.st_mode) and not self._is_closed_to_tool(entry.name, status):
                    folders.append(entry.name)
                yield status

    def enter(self, name: str) -> bool:
        """False if there is no such folder any more."""
        entered = self._move(name)
        if entered:
            self._trail.append((name, os.fstat(self._fd)))
        return entered

    def leave(self) -> int:
        """Go up, and return the new depth. If folders have been moved, that is as near as their old names lead."""
        self._trail.pop()
        if not (self._move("..") and os.path.samestat(os.fstat(self._fd), self._trail[-1][1])):
            names = [name for name, _ in self._trail[1:]]
            self._replace(os.open(self._top, _OPEN_PLACE))
            del self._trail[1:]
            all(map(self.enter, names))
        return len(self._trail) - 1

    def close(self) -> None:
        native.close(self._fd)

    def _move(self, name: str) -> bool:
        try:
            with self._access():
                fd = os.open(name, _OPEN_PLACE, dir_fd=self._fd)
        except (FileNotFoundError, NotADirectoryError):
            return False
        self._replace(fd)
        return True

    def _replace(self, fd: int) -> None:
        self._fd, previous = fd, self._fd
        native.close(previous)

    def _is_closed_to_tool(self, name: str, status: os.stat_result) -> bool:
        """Whether the tool can't enter this folder, such as lost+found where a home is a mount point."""
        return status.st_uid != os.geteuid() and not os.access(name, os.X_OK, dir_fd=self._fd)

    @contextlib.contextmanager
    def _access(self) -> Iterator[None]:
        """A tool can take away its user's right to list a folder. That user owns it, so borrow the right."""
        mode = stat.S_IMODE(os.fstat(self._fd).st_mode)
        handle = f"/proc/self/fd/{self._fd}"
        if mode & _LIST_AND_ENTER == _LIST_AND_ENTER or os.access(handle, os.R_OK | os.X_OK):
            yield
            return
        os.chmod(handle, mode | _LIST_AND_ENTER)
        try:
            yield
        finally:
            # A different mode means that the tool has changed it since.
            if stat.S_IMODE(os.fstat(self._fd).st_mode) == mode | _LIST_AND_ENTER:
                os.chmod(handle, mode)
