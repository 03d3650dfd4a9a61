"""Landlock can't deny inside a folder that it allows. So a folder with a hidden file is allowed one entry at a time."""

import contextlib
import os
from collections.abc import Iterable


def around(hidden: Iterable[str], fixed: Iterable[str], readable: Iterable[str]) -> tuple[list[str], list[str]]:
    """What may be read, and the folders that may only be listed. What is made in those later can't be read.

    The `fixed` folders are among those, even if nothing in them is hidden yet.
    """
    closed = set(hidden)
    inner = (*closed, *(f"{folder}/" for folder in fixed))
    on_the_way = {path[:end] for path in inner for end, character in enumerate(path) if character == "/"}
    read, listed = [], []
    paths = list(readable)
    for path in paths:  # grows as it is walked
        if path not in on_the_way:
            read.append(path)
            continue
        listed.append(path)
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            # A rule for a link would open what it leads to.
            paths += [entry.path for entry in entries if entry.path not in closed and not entry.is_symlink()]
    return read, listed
