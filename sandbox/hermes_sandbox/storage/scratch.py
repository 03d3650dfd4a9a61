"""A worker's scratch folder, and removing one whatever a tool has made of it."""

import contextlib
import os
import stat
from typing import NamedTuple

from hermes_sandbox.storage import locks
from hermes_sandbox.system import native

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Scratch(NamedTuple):
    root: str

    @property
    def tmp(self) -> str:
        return f"{self.root}/tmp"

    @property
    def home(self) -> str:
        """The home of a sandbox that has no lasting one."""
        return f"{self.root}/home"

    @property
    def shared_memory(self) -> str:
        return f"{self.root}/shm"

    @property
    def pristine(self) -> str:
        """A template's copy of what its import wrote."""
        return f"{self.root}/pristine"

    def create(self) -> int:
        """Returns a descriptor. While that is open, no runner takes the folder for abandoned."""
        while True:
            os.makedirs(self.root, 0o700)
            held = locks.hold(self.root)
            if held is not None:
                return held

    def link_tmp(self, longest: int) -> None:
        """Give `tmp` a short name too, if its own is longer than this and /tmp can be written."""
        if len(os.fsencode(self.tmp)) > longest:
            with contextlib.suppress(OSError):
                os.symlink(self.tmp, self._link)

    def touch_link(self) -> None:
        """Keep the link fresh, since the system clears old files out of /tmp."""
        with contextlib.suppress(OSError):
            os.utime(self._link, follow_symlinks=False)

    def short_tmp(self) -> str:
        with contextlib.suppress(OSError):
            if os.lstat(self._link).st_uid == os.geteuid() and os.readlink(self._link) == self.tmp:
                return self._link
        return self.tmp

    @property
    def _link(self) -> str:
        return f"/tmp/hermes-{self.root[-12:]}"  # The end of the root's name is random.

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            if self.short_tmp() != self.tmp:
                os.unlink(self._link)
        with contextlib.suppress(OSError):
            empty(self.root)
            os.rmdir(self.root)


def remove_abandoned(folder: str) -> None:
    """Clear what was left where a runner and its keepers were all killed."""
    for path in locks.abandoned(folder):
        Scratch(path).remove()


def empty(folder: str) -> None:
    """Delete what is in a folder that nothing else is writing to.

    `shutil.rmtree` gives up on a folder with no permissions, and on deep nesting. This holds one descriptor at a time.
    """
    here = _open_folder(folder, None)
    above: list[tuple[str, list[str]]] = []
    try:
        left = _unlink_files(here)
        while left or above:
            if left:
                name = left.pop()
                above.append((name, left))
                here, previous = _open_folder(name, here), here
                native.close(previous)
                left = _unlink_files(here)
            else:
                name, left = above.pop()
                here, previous = os.open("..", _OPEN_FOLDER, dir_fd=here), here
                native.close(previous)
                os.rmdir(name, dir_fd=here)
    finally:
        native.close(here)


def _open_folder(name: str, parent: int | None) -> int:
    mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    return os.open(name, _OPEN_FOLDER, dir_fd=parent)


def _unlink_files(folder: int) -> list[str]:
    """Returns the names of the folders that remain."""
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                os.unlink(entry.name, dir_fd=folder)
    return folders
