"""Keeps the names of a session's variables in its home, so that the next process can say which were lost."""

import contextlib
import os
from collections.abc import Iterable

_FILE = ".notebook-variables-1"  # It has one name on each line.
_MOST_NAMED = 30
_LARGEST = 4096


class VariableNames:
    def __init__(self) -> None:
        self._path = os.path.join(os.environ.get("HERMES_HOME", ""), _FILE)
        self._is_kept = "HERMES_HOME" in os.environ  # Without isolation there is no home.
        self._keys: list[object] | None = None
        self._names: list[str] = []
        self._lost: list[str] = []
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            self._names = self._lost = file.read(_LARGEST).decode(errors="replace").split()

    def update(self, namespace: Iterable[object]) -> str:
        """Note the names as they are now. The first time, returns a sentence about any that an earlier process had."""
        keys = list(namespace)
        if keys == self._keys:
            return ""
        self._keys, names = keys, [name for name in keys if isinstance(name, str) and not name.startswith("_")]
        if self._is_kept and names[: _MOST_NAMED + 1] != self._names:
            self._names = names[: _MOST_NAMED + 1]
            with contextlib.suppress(OSError), open(self._path, "wb") as file:
                file.write("\n".join(self._names).encode(errors="replace"))
        lost, self._lost = self._lost, []
        if not lost:
            return ""
        shown = ", ".join(lost[:_MOST_NAMED]) + (" and more" if len(lost) > _MOST_NAMED else "")
        return f"Python was restarted before this cell, so its earlier variables and imports are lost: {shown}."
