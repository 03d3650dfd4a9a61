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
    with contextlib.closing(workspace.pieces(workspace.open_text(path))) as pieces:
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
    content = "".join(page)
    note = {"note": "Bytes that are not UTF-8 are shown as \ufffd."} if "\ufffd" in content else {}
    return {"content": content, **onward, **note}


def write(path: str, content: str) -> dict[str, Any]:
    data = _encode(content)
    workspace.replace(path, data)
    return {"path": path, "bytes_written": len(data)}


def patch(path: str, old_string: str, new_string: str, replace_all: bool) -> dict[str, Any]:
    """Works on bytes, so that the rest of the file stays exactly as it was."""
    with workspace.open_text(path) as file:
        data = file.read(_LARGEST_PATCHED + 1)
    if len(data) > _LARGEST_PATCHED:
        raise FileError(f"{path} is over {_LARGEST_PATCHED >> 20}MB, which is too large to patch.")
    old, new = _encode(old_string), _encode(new_string)
    if data.count(b"\r\n") == data.count(b"\n") > 0:  # models write \n whatever the file has
        old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
    count = data.count(old)
    if not count:
        raise FileError(f"old_string is not in {path}. Read the file, and copy the text exactly, with its whitespace.")
    if not replace_all and data.find(old) != data.rfind(old):
        raise FileError(
            f"old_string is in {path} more than once, so nothing was changed. Include more of the text around it, or "
            "set replace_all."
        )
    if not new.isascii() and not _is_utf8(data):
        raise FileError(f"{path} is not UTF-8, and new_string would mix two encodings in it. Convert the file first.")
    workspace.replace(path, data.replace(old, new))
    return {"path": path, "replacements": count}


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise FileError(f"The text has a lone surrogate at character {error.start}. Nothing was written.") from None


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
