"""Patterns as in .gitignore, matched one name at a time, so that what a folder's path decides can be kept."""

import fnmatch
import re
from collections.abc import Iterable
from typing import NamedTuple

from hermes_sandbox.protection.tables import Protection

ANY_DEPTH = None


class Pattern(NamedTuple):
    """What is left of a pattern to match."""

    parts: tuple[re.Pattern[str] | None, ...]
    group: str  # Among the patterns of one group that match a name, the last decides.
    order: int
    protection: Protection
    files_only: bool = False
    folders_only: bool = False
    everywhere: bool = True


def compile_parts(text: str) -> tuple[re.Pattern[str] | None, ...]:
    """Case is ignored, as some file systems ignore it. Only git's HEAD is too common a word for that."""
    names = text.split("/")
    if names[-1] == "**":
        names[-1] = "*"
    return tuple(ANY_DEPTH if name == "**" else _compile_name(name) for name in names)


def _compile_name(name: str) -> re.Pattern[str]:
    literal = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], name)
    return re.compile(fnmatch.translate(literal.replace("[^", "[!")), 0 if name == "HEAD" else re.IGNORECASE)


def from_gitignore(lines: Iterable[str]) -> list[Pattern]:
    """The patterns of `hide`, which start from a granted folder."""
    patterns = []
    for order, line in enumerate(lines):
        protection = Protection.NONE if line.startswith("!") else Protection.SECRET
        text = line.removeprefix("!").rstrip("/")
        anchored = text.removeprefix("./").lstrip("/") if "/" in text else f"**/{text}"
        patterns.append(Pattern(compile_parts(anchored), "hide", order, protection, folders_only=line.endswith("/")))
    return patterns


def advance(patterns: Iterable[Pattern], name: str) -> tuple[list[Pattern], set[Pattern]]:
    """Returns the patterns that end at this name, and what is left of those that go on below it."""
    ended, below = [], set()
    for pattern in patterns:
        parts = pattern.parts
        if parts[0] is ANY_DEPTH:
            below.add(pattern)
        while (first := parts[0]) is ANY_DEPTH:
            parts = parts[1:]
        if first is not None and first.match(name):
            if len(parts) == 1:
                ended.append(pattern)
            else:
                below.add(pattern._replace(parts=parts[1:]))
    return ended, below
