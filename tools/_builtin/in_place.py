"""Overwrites a file that a new one can't stand for, such as one with hard links, and undoes a write that is cut short.

The kernel has no atomic way to do that. So a journal in the sandbox's home has both contents until the write is whole.
It is a line of JSON, then the new content, then as much of the old as that covers.
"""

import contextlib
import fcntl
import glob
import json
import os
import tempfile

_JOURNALS = "~/.unfinished-writes-v1"
_BLOCK = 4096


def overwrite(path: str, new: bytes) -> None:
    """If this raises, the file is whole, or its journal is kept for the next `repair`."""
    try:
        with open(path, "r+b", buffering=0) as file:
            _overwrite(path, file.fileno(), new)
    except BaseException:
        repair()
        raise


def _overwrite(path: str, file: int, new: bytes) -> None:
    size = os.fstat(file).st_size
    old = _start_of(file, len(new))
    folder = os.path.expanduser(_JOURNALS)
    os.makedirs(folder, 0o700, exist_ok=True)
    journal, name = tempfile.mkstemp(dir=folder)
    try:
        fcntl.flock(journal, fcntl.LOCK_EX)
        header = json.dumps({"path": path, "old_size": size, "new_size": len(new)}).encode() + b"\n"
        for part, offset in ((header, 0), (new, len(header)), (old, len(header) + len(new))):
            _write_at(journal, part, offset)
        os.fsync(journal)
        _sync_folder(folder)
        # The end goes first, so that a full disk stops it before any old byte has changed.
        _write_at(file, new[len(old) :], len(old))
        _write_at(file, new[: len(old)], 0)
        os.fsync(file)  # A late error must come while the old end is still there.
        os.ftruncate(file, len(new))
        os.fsync(file)
        os.unlink(name)
    finally:
        os.close(journal)


def repair() -> None:
    """Undo each write that an error or a kill has cut short. One that can't be undone yet keeps its journal."""
    for name in glob.glob("*", root_dir=(folder := os.path.expanduser(_JOURNALS))):
        with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It fails while another worker is still writing.
            header, _, contents = journal.read().partition(b"\n")
            # Another worker may be about to lock an empty one, or may just have finished with this one.
            if header and os.path.exists(journal.name) and (not contents or _undo(contents, **json.loads(header))):
                os.unlink(journal.name)


def _undo(contents: bytes, path: str, old_size: int, new_size: int) -> bool:
    """Whether the file is now whole. One that somebody else has changed since is left as it is."""
    new, old = contents[:new_size], contents[new_size:]
    if len(new) < new_size or len(old) < min(old_size, new_size):  # The file was never touched.
        return True
    with open(path, "r+b", buffering=0) as opened:
        file = opened.fileno()
        size, found = os.fstat(file).st_size, _start_of(file, new_size)
        if size == new_size and found == new:
            return True
        if not old_size <= size <= max(old_size, new_size):
            return False
        if not (_is_mixture(found, old, new) and new.startswith(found[len(old) :], len(old))):
            return False
        os.ftruncate(file, old_size)
        if not found.startswith(old):
            _write_at(file, old, 0)
        os.fsync(file)
    return True


def _is_mixture(found: bytes, old: bytes, new: bytes) -> bool:
    """Whether each byte is the old one or the new. After a power cut, any of the blocks may be new."""
    for start in range(0, len(old), _BLOCK):
        block, *either = (each[start : min(start + _BLOCK, len(old))] for each in (found, old, new))
        if block not in either and not all(byte in pair for byte, *pair in zip(block, *either, strict=True)):
            return False
    return True


def _start_of(file: int, size: int) -> bytes:
    with open(file, "rb", closefd=False) as reader:
        return reader.read(size)


def _write_at(file: int, data: bytes, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(file, rest, offset)
        rest, offset = rest[written:], offset + written


def _sync_folder(path: str) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
