"""Follows a path through its links."""

import contextlib
import os
from typing import NamedTuple

_MAX_LINKS = 40


class ResolvedPath(NamedTuple):
    """Where a path leads, and through which links."""

    links: list[str]
    end: str


def follow(path: str) -> ResolvedPath:
    """One walk finds both, so a link that comes and goes can't move the end without being listed."""
    here, parts = "/", path.split("/")[::-1]
    links: list[str] = []
    while parts:
        here = os.path.normpath(os.path.join(here, parts.pop()))
        with contextlib.suppress(OSError):  # not a link
            if len(links) < _MAX_LINKS and (target := os.readlink(here)):
                links.append(here)
                here = "/" if target.startswith("/") else os.path.dirname(here)
                parts += target.split("/")[::-1]
    return ResolvedPath(links, here)
