"""A project's log: one JSON object a line, capped in size, shared by all of its runners.

Every record has `v` (the format's version), `time` (Unix seconds), `pid`, `event` and `sandbox`. See docs/operating.md.
"""

import contextlib
import errno
import itertools
import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from hermes_sandbox.policy import MB
from hermes_sandbox.system import descriptors

VERSION = 1
MAX_SIZE = 4 * MB  # The previous file holds as much again.
_FOLLOW_PERIOD = 0.2

Record = dict[str, Any]


def record(event: str, sandbox: str, **details: Any) -> Record:
    head = {"v": VERSION, "time": round(time.time(), 3), "pid": os.getpid(), "event": event, "sandbox": sandbox}
    return head | {key: value for key, value in details.items() if value != ""}


def append(path: Path, text: str, sync: bool = False) -> None:
    """Append with one write, so that the lines of several runners never mix. Raises OSError."""
    data = text.encode()
    if len(data) > MAX_SIZE:
        data = data[data.find(b"\n", -MAX_SIZE) + 1 :]
    with contextlib.suppress(FileNotFoundError):
        if path.stat().st_size + len(data) > MAX_SIZE:
            path.replace(_previous(path))
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # A full disk may have cut the last line short.
        whole = not (size := file.tell()) or os.pread(file.fileno(), 1, size - 1) == b"\n"
        if file.write(data if whole else b"\n" + data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if sync:
            os.fsync(file.fileno())


def latest(paths: list[Path], count: int, wanted: Callable[[Record], bool]) -> list[Record]:
    """The last `count` records that are wanted, oldest first."""
    found: list[Record] = []
    for path in paths:
        kept: deque[Record] = deque()
        for file in (path, _previous(path)):
            with contextlib.suppress(OSError):
                for record in filter(wanted, _parse(file.read_bytes().splitlines()[::-1])):
                    if len(kept) >= count:
                        break
                    kept.appendleft(record)
        found += kept
    return sorted(found, key=lambda record: record["time"])[-count:] if count else []


def follow(paths: list[Path], count: int, wanted: Callable[[Record], bool]) -> Iterator[Record]:
    """The latest records, and then those that are written to the first path from now on, across rotations."""
    file = _open(paths[0])  # Open this first, so that no record falls between the two files.
    if file:
        file.seek(0, os.SEEK_END)
    past = latest(paths, count, wanted)
    in_past = set(map(repr, past))
    coming = (record for record in _follow_from(paths[0], file) if wanted(record) and repr(record) not in in_past)
    return itertools.chain(past, coming)


def _follow_from(path: Path, file: BinaryIO | None) -> Iterator[Record]:
    """The file stays open, since otherwise a later one could be given its inode and be taken for it."""
    try:
        while True:
            newer = _open_newer(path, file)
            if file:
                yield from _read_whole_lines(file)
            if not newer:
                time.sleep(_FOLLOW_PERIOD)
                continue
            if file:
                file.close()
            file = newer
    finally:
        if file:
            file.close()


def _open_newer(path: Path, file: BinaryIO | None) -> BinaryIO | None:
    """The file to read after this one, if it has been rotated."""
    if file is None:
        return _open(path)
    if descriptors.is_at(file.fileno(), path):
        return None
    if descriptors.is_at(file.fileno(), _previous(path)):
        return _open(path)
    return _open(_previous(path)) or _open(path)


def _open(path: Path) -> BinaryIO | None:
    try:
        return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError):
        return None


def _read_whole_lines(file: BinaryIO) -> Iterator[Record]:
    whole, _, unfinished = file.read().rpartition(b"\n")
    file.seek(-len(unfinished), os.SEEK_CUR)
    return _parse(whole.splitlines())


def _previous(path: Path) -> Path:
    return path.with_suffix(".1.jsonl")


def _parse(lines: list[bytes]) -> Iterator[Record]:
    for text in lines:
        with contextlib.suppress(ValueError):
            record = json.loads(text)
            if isinstance(record, dict) and isinstance(record.get("time"), int | float) and "event" in record:
                yield record
