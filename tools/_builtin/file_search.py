"""`search_files`."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterator
from time import monotonic
from typing import Any

from tools._builtin import workspace
from tools._builtin.workspace import FileError

_SKIPPED_FOLDERS = frozenset({".git", ".hg", ".svn", ".venv", "__pycache__", "node_modules"})
_SHOWN = 300  # characters of a matching line
_ROOM = 120_000  # characters of paths and lines in one result
_WINDOW, _OVERLAP = 1_000_000, 10_000  # characters of one line that are searched at once, and then again
_MOST_NAMED = 50  # how many unsearchable files are named
_PATIENCE = 45  # seconds, which leaves time to answer within the sandbox's 60

Match = dict[str, Any]


class _Unread:
    """What couldn't be searched, so that no match isn't taken for proof that there is none."""

    def __init__(self) -> None:
        self._named: list[dict[str, str]] = []
        self._more = 0

    def add(self, path: str, error: FileError | OSError) -> None:
        if isinstance(error, workspace.NotTextError):
            reason = f"It is not UTF-8 text: {error.reason}."
        else:
            reason = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        if len(self._named) < _MOST_NAMED:
            self._named.append({"path": path[:_SHOWN], "reason": reason[-_SHOWN:]})
        else:
            self._more += 1

    def fields(self) -> dict[str, Any]:
        fields = {"not_searched": self._named, "more_not_searched": self._more}
        return {name: value for name, value in fields.items() if value}


def search(pattern: str, target: str, path: str, file_glob: str, limit: int, offset: int) -> dict[str, Any]:
    unread = _Unread()
    deadline = monotonic() + _PATIENCE
    files = itertools.takewhile(lambda _: monotonic() < deadline, _files(path, unread, as_text=target == "content"))
    files_wanted = (
        file for file, within in files if _fits(within, file_glob) and (target == "content" or _fits(within, pattern))
    )
    if target == "content":
        found = _lines(files_wanted, _compile(pattern), unread)
    else:
        found = ({"path": file} for file in files_wanted)
    matches: list[Match] = []
    room = _ROOM
    for match in itertools.islice(found, offset, None):
        room -= len(match["path"]) + len(match.get("text", ""))
        if len(matches) == limit or room < 0:
            return {"matches": matches, "next_offset": offset + len(matches), **unread.fields()}
        matches.append(match)
    if monotonic() >= deadline:
        stopped = f"The search stopped after {_PATIENCE}s. Narrow path or file_glob."
        return {"matches": matches, "error": stopped, **unread.fields()}
    return {"matches": matches, **unread.fields()}


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        advice = 'Put \\ before special characters, or to match file names set target to "files".'
        raise FileError(f"pattern is not a regular expression: {error}. {advice}") from None


def _files(path: str, unread: _Unread, as_text: bool) -> Iterator[tuple[str, str]]:
    """Yield each file's path as `read_file` takes it, and as it is below `path`.

    The order is steady, so that pages follow on.
    """
    root = workspace.resolve(path)
    shown = os.path.relpath(root) if workspace.holds(root) else root
    if not os.path.isdir(root):
        # A file that was asked for by name isn't passed over in silence.
        (workspace.open_text if as_text else workspace.open_bytes)(path).close()
        yield shown, os.path.basename(root)
        return
    os.scandir(root).close()  # Raise for an unreadable folder, which `walk` would pass over.

    def as_shown(real: str) -> str:
        return os.path.normpath(os.path.join(shown, os.path.relpath(real, root)))

    for folder, folders, names in os.walk(root, onerror=lambda error: unread.add(as_shown(error.filename), error)):
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        for name in sorted(names):
            within = os.path.relpath(os.path.join(folder, name), root)
            yield os.path.normpath(os.path.join(shown, within)), within


def _fits(within: str, glob: str) -> bool:
    """A glob with no slash is for the name alone. `**/` may stand for no folder at all."""
    if braces := re.search(r"\{([^{}]*,[^{}]*)\}", glob):
        return any(_fits(within, glob.replace(braces[0], choice, 1)) for choice in braces[1].split(","))
    subject = within if "/" in glob else os.path.basename(within)
    return any(fnmatch.fnmatchcase(subject, form) for form in (glob, glob.removeprefix("./").replace("**/", "")))


def _lines(files: Iterator[str], pattern: re.Pattern[str], unread: _Unread) -> Iterator[Match]:
    for path in files:
        try:
            yield from _lines_of(path, pattern)
        except (FileError, OSError) as error:
            unread.add(path, error)


def _lines_of(path: str, pattern: re.Pattern[str]) -> Iterator[Match]:
    is_found = False
    for line, text, is_first, is_last in _windows(path):
        if is_first:
            text, is_found = text.removeprefix("\ufeff"), False  # Joined files have a mark on later lines too.
        hit = None if is_found else pattern.search(text, 0 if is_first else 1)  # From 1, ^ can't match.
        # Where a window cuts the line, $ would match. The next window has that part with what follows it.
        if hit and (is_last or hit.start() <= len(text) - _OVERLAP):
            is_found = True
            start = max(min(hit.start() - _SHOWN // 3, len(text) - _SHOWN), 0)
            yield {"path": path, "line": line, "text": text[start : start + _SHOWN]}


def _windows(path: str) -> Iterator[tuple[int, str, bool, bool]]:
    """Each line, or overlapping parts of a very long one, and whether that starts the line and ends it.

    A lone CR ends a line too, as in old Mac files, but the numbers are those of `read_file`.
    """
    line, text, is_first = 0, "", True
    for line, _, piece in workspace.pieces(path):
        *ends, rest = piece.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        for end in ends:
            yield line, text + end, is_first, True
            text, is_first = "", True
        text += rest
        if len(text) > _WINDOW:
            yield line, text, is_first, False
            text, is_first = text[-_OVERLAP:], False
    if text:
        yield line, text, is_first, True
