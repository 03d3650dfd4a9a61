"""Finds the files that a cell wrote in the workspace.

The top of the workspace is compared before and after, which shows what C code wrote too. A whole repository would take
too long, so further down only Python's own writing is noticed.
"""

import contextlib
import os
import stat
import sys
import time
from typing import Any, NamedTuple

_MOST_COMPARED = 1000
_MOST_NAMED = 100
_PASSED_OVER = ("__pycache__", "node_modules")
_CLOCK_TICK = 50_000_000  # nanoseconds in which a folder can change again and keep its time


class _Listing(NamedTuple):
    changed: int
    paths: list[str]


class MadeFiles:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._listings: dict[str, _Listing] = {}
        self._before: dict[str, object] = {}
        self._written: set[str] = set()
        sys.addaudithook(self._notice)

    def begin(self) -> None:
        self._before, self._written = self._survey(), set()

    def end(self) -> list[str]:
        after = self._survey()
        made = {path for path, state in after.items() if self._before.get(path) != state}
        made.update(path for path in list(self._written) if path not in after and os.path.isfile(path))
        if not made:
            return []
        names = sorted(os.path.relpath(path, self._workspace) for path in made)
        more = len(names) - _MOST_NAMED
        return [*names[:_MOST_NAMED], f"[and {more} more]"] if more > 0 else names

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            path = arguments[0]
        elif event == "os.rename":
            path = arguments[1]
        else:
            return
        with contextlib.suppress(TypeError, OSError):  # It may be a descriptor.
            path = os.path.abspath(os.fsdecode(path))
            if path.startswith(f"{self._workspace}/") and len(self._written) < _MOST_COMPARED:
                self._written.add(path)

    def _survey(self) -> dict[str, object]:
        """The nearest files, each with what changes when it is written."""
        files: dict[str, object] = {}
        paths, listings = [self._workspace], {}
        for path in paths:  # grows as it is walked
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode):
                    files[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
                elif stat.S_ISDIR(status.st_mode) and len(paths) < _MOST_COMPARED:
                    listings[path] = self._list(path, status.st_ctime_ns)
                    paths += listings[path].paths
        self._listings = listings
        return files

    def _list(self, folder: str, changed: int) -> _Listing:
        known = self._listings.get(folder)
        if known and known.changed == changed:
            return known
        is_settled = time.time_ns() - changed > _CLOCK_TICK
        names = sorted(name for name in os.listdir(folder) if name[0] != "." and name not in _PASSED_OVER)
        return _Listing(changed if is_settled else 0, [f"{folder}/{name}" for name in names])
