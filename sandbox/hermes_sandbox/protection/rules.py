"""Judges a path by its names, from the root down. No I/O.

A `Place` is all that matters about a path, for itself and for whatever is or could be below it. So a folder can be
renamed without a look inside, if its old and new places are equal, and no rename ever changes how a file is judged.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hermes_sandbox.policy import Policy, Reach
from hermes_sandbox.protection import patterns, tables
from hermes_sandbox.protection.patterns import Pattern
from hermes_sandbox.protection.tables import Protection

_MAX_CACHED = 4096


class Place(NamedTuple):
    is_readable: bool = False  # A grant covers it, whatever protects it.
    is_writable: bool = False
    is_guarded: bool = False  # It is in a granted folder, where the worker can change nothing by itself.
    is_exempt: bool = False  # It is in the sandbox's own home, scratch folder or workspace.
    is_public: bool = False
    reading: Protection = Protection.NONE
    writing: Protection = Protection.NONE
    pending: frozenset[Pattern] = frozenset()  # These may match below it.
    holds_fixed_path: bool = False  # Something at or below it goes by its whole path, and so it must not move.
    is_needed: bool = False  # Without it, the next survey would miss something that is protected.
    marked_at: str = ""  # A mark there has added patterns. Files may be older than it, and may outlast it.

    @property
    def protection(self) -> Protection:
        return max(self.reading, self.writing)

    @property
    def may_be_link(self) -> bool:
        """A link would lead git, or an editor, to files that are judged by other names."""
        return not self.holds_fixed_path and not any(each.group != "hide" and each.protection for each in self.pending)


class Mark(NamedTuple):
    """What a path gets besides what its names give it."""

    protection: Protection
    pending: frozenset[Pattern] = frozenset()
    is_needed: bool = False


@functools.cache
def _builtin() -> tuple[list[Pattern], re.Pattern[str]]:
    """The tables' patterns, and a quick test for whether a name can start any of them."""
    groups = {"secrets": tables.SECRETS, "run unasked": tables.RUN_UNASKED, "public": tables.PUBLIC}
    made = [
        Pattern(patterns.compile_parts(text), group, order, entry.protection, entry.files_only, False, entry.everywhere)
        for group, table in groups.items()
        for order, entry in enumerate(table)
        for text in entry.patterns.split()
    ]
    firsts = dict.fromkeys(first.pattern for first, *_ in (each.parts for each in made) if first)
    return made, re.compile("|".join(firsts), re.IGNORECASE)


def prepare() -> None:
    """The launcher does this once, for every keeper."""
    _builtin()


@functools.lru_cache(_MAX_CACHED)
def may_be_protected(name: str) -> bool:
    return bool(_builtin()[1].match(name))


def by_name(path: str, hide: Iterable[str] = ()) -> Protection:
    """How a file would be protected if `/` were granted."""
    rules = Rules(Policy(read=("/",), guarded=("/",), hide=tuple(hide)), Reach(["/"], [], (), False, ()))
    return rules.place(path, is_folder=False).protection


class Rules:
    def __init__(self, policy: Policy, reach: Reach) -> None:
        self._hide = frozenset(patterns.from_gitignore(policy.hide))
        self._guarded = set(policy.guarded)
        self._readable, self._writable = set(reach.read), set(reach.write)
        self._exempt = self._writable - self._guarded
        self._named = {*policy.read, *policy.write}
        self._fixed = {path: Mark(Protection.READ_ONLY) for path in policy.read_only}
        for path in policy.secret:
            self._fixed[path] = Mark(Protection.DOTENV if path.endswith("/.env") else Protection.SECRET)
        self.mark({})

    def mark(self, found: dict[str, Mark]) -> None:
        """Replace the marks that a survey of the folders gave."""
        self._marks = {**found, **self._fixed}
        self._holders = {holder for path in (*self._marks, *self._named, *self._exempt) for holder in _down_to(path)}
        self._special = self._holders | self._readable | self._writable
        self._folders: dict[str, Place] = {}

    def place(self, path: str, is_folder: bool) -> Place:
        """The path is absolute, and holds no links."""
        if path == "/":
            return self._step(Place(), path, "", True)
        folder, _, name = path.rpartition("/")
        return self._step(self._folder(folder or "/"), path, name, is_folder)

    def unmarked(self, path: str, is_folder: bool) -> Place:
        """What its folder and its name give it. A survey would otherwise read back its own last mark."""
        folder, _, name = path.rpartition("/")
        return self._step(self._folder(folder or "/"), "", name, is_folder)

    def _folder(self, path: str) -> Place:
        place = self._folders.get(path)
        if place is None:
            if len(self._folders) > _MAX_CACHED:
                self._folders.clear()
            for each in _down_to(path):  # A path can have more names than there is stack for recursion.
                place = self._folders[each] = self._folders.get(each) or self.place(each, is_folder=True)
        assert place is not None
        return place

    def _step(self, above: Place, path: str, name: str, is_folder: bool) -> Place:
        place = above._replace(holds_fixed_path=False) if above.holds_fixed_path else above
        if above.is_exempt:
            return place
        starts_a_pattern = may_be_protected(name)
        if starts_a_pattern or above.pending:
            place = _matched(place, name, is_folder, starts_a_pattern)
        return self._granted(place, path) if path in self._special else place

    def _granted(self, place: Place, path: str) -> Place:
        if path in self._exempt:
            return Place(is_readable=True, is_writable=True, is_exempt=True)
        if mark := self._marks.get(path):
            place = _protected(place, mark.protection)
            place = place._replace(pending=place.pending | mark.pending, is_needed=mark.is_needed)
            if mark.pending:
                place = place._replace(marked_at=path)
        # A grant that names a protected path opens it, unless it is one of the project's own.
        if path in self._named and path not in self._fixed:
            place = place._replace(reading=Protection.NONE)
            if path in self._writable:
                place = place._replace(writing=Protection.NONE)
        if path in self._guarded:
            place = place._replace(is_guarded=True, is_public=False, pending=place.pending | self._hide)
        return place._replace(
            is_readable=place.is_readable or path in self._readable or path in self._writable,
            is_writable=place.is_writable or path in self._writable,
            holds_fixed_path=path in self._holders,
        )


def _matched(place: Place, name: str, is_folder: bool, starts_a_pattern: bool) -> Place:
    starting = [each for each in _builtin()[0] if each.everywhere or not place.is_public] if starts_a_pattern else []
    ended, below = patterns.advance([*starting, *place.pending], name)
    fitting = (each for each in ended if not (each.files_only if is_folder else each.folders_only))
    last_of_each = {each.group: each.protection for each in sorted(fitting, key=lambda each: each.order)}
    is_public = place.is_public or (is_folder and "public" in last_of_each)
    place = place._replace(pending=frozenset(below), is_public=is_public)
    return functools.reduce(_protected, last_of_each.values(), place)


def _protected(place: Place, protection: Protection) -> Place:
    """Reading and writing are kept apart, so that a read-only folder doesn't show the tokens of a repository in it."""
    if protection not in (Protection.GIT_POINTER, Protection.READ_ONLY):
        place = place._replace(reading=max(place.reading, protection))
    if protection is not Protection.GIT_LOG:
        place = place._replace(writing=max(place.writing, protection))
    return place


def _down_to(path: str) -> Iterator[str]:
    """The root, each folder on the way, and the path itself."""
    yield "/"
    yield from (path[:end] for end, character in enumerate(path) if character == "/" and end)
    if path != "/":
        yield path
