"""`read_file`, `write_file` and `patch`."""

import contextlib
from typing import Any

from tools._builtin import workspace
from tools._builtin.workspace import FileError

_LARGEST_PATCHED = 64 * 1024 * 1024  # it is held in memory a few times over


def read_page(path: str, offset: int, limit: int, column: int) -> dict[str, Any]:
    """A page ends at the end of a line, unless one line is more than a page."""
    page: list[str] = []
    room = workspace.PIECE
    last_line = 0
    onward = {}
    with contextlib.closing(workspace.pieces(path)) as pieces:
        for piece in pieces:
            last_line = piece.line
            skipped = max(column - piece.column, 0) if piece.line == offset else 0
            text = piece.text[skipped:]
            if piece.line < offset or not text:
                continue
            if piece.line >= offset + limit or len(text) > room:
                onward = {"next_offset": piece.line} | ({"next_column": piece.column} if piece.column > 1 else {})
                break
            page.append(text)
            room -= len(text)
    if offset > max(last_line, 1):
        raise FileError(f"{path} ends at line {last_line}, before the offset of {offset}.")
    return {"content": "".join(page), **onward}


def write(path: str, content: str) -> dict[str, Any]:
    data = _encode(content)
    if "\ufffd" in content:  # the mark of a lossy reading, such as the terminal's, that is being written back
        with contextlib.suppress(FileNotFoundError):
            workspace.require_text(path)
    workspace.replace(path, data)
    return {"path": path, "bytes_written": len(data)}


def patch(path: str, old_string: str, new_string: str, replace_all: bool) -> dict[str, Any]:
    """Works on bytes, which take less memory. In UTF-8, one character's bytes never match a part of another's."""
    with workspace.open_text(path) as file:
        data = file.read(_LARGEST_PATCHED + 1)
    if len(data) > _LARGEST_PATCHED:
        raise FileError(f"{path} is over {_LARGEST_PATCHED >> 20}MB, which is too large to patch.")
    workspace.require_text(path)
    old, new = _with_line_ends_of(data, _encode(old_string), _encode(new_string))
    count = data.count(old)
    if not count:
        ends = " The file has \\r\\n at the end of some lines, or all." if b"\r\n" in data and b"\n" in old else ""
        raise FileError(
            f"old_string is not in {path}. Read the file, and copy the text exactly, with its whitespace.{ends}"
        )
    if not replace_all and data.find(old) != data.rfind(old):
        raise FileError(
            f"old_string is in {path} more than once, so nothing was changed. Include more of the text around it, or "
            "set replace_all."
        )
    if old == new:
        raise FileError(f"{path} already has new_string in place of old_string, so nothing was changed.")
    if old.startswith(b"\n") and not new.startswith(b"\n") and b"\r" + old in data:
        raise FileError(f"old_string starts inside a \\r\\n line end in {path}, so nothing was changed. Add the \\r.")
    workspace.replace(path, data.replace(old, new))
    return {"path": path, "replacements": count}


def _with_line_ends_of(data: bytes, old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Models write LF whatever the file has. One that spells out a CR to replace means its line ends as they are."""
    if b"\r" not in old and data.count(b"\r\n") == data.count(b"\n") > 0:
        return old.replace(b"\n", b"\r\n"), new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return old, new


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise FileError(f"The text has a lone surrogate at character {error.start}. Nothing was written.") from None
