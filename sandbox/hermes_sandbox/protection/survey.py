"""Finds what is protected though its name doesn't show it: where a protected link leads, and what git is told to run.

A sandbox can make none of these, so only the user's own changes outdate a survey. Nor may it hide one from the next
survey, so whatever is read on the way to one is marked too, and must stay in place and readable.
"""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from hermes_sandbox.policy import is_within
from hermes_sandbox.protection import git
from hermes_sandbox.protection.patterns import Pattern
from hermes_sandbox.protection.rules import Mark, Rules, by_name, may_be_protected
from hermes_sandbox.protection.tables import Protection
from hermes_sandbox.system import links

MAX_ENTRIES = 100_000  # The shallowest are looked at first.

_NEEDED = Mark(Protection.NONE, is_needed=True)

_Lead = tuple[str, Mark]


def survey(roots: Iterable[str], rules: Rules) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    for path, mark in _leads(roots, rules):
        route = links.follow(path)
        for spot, own in ((route.end, mark), *((link, Mark(Protection.READ_ONLY)) for link in route.links)):
            before = marks.get(spot, own)
            protection = max(before.protection, own.protection)
            marks[spot] = Mark(protection, before.pending | own.pending, before.is_needed or own.is_needed)
    return marks


def _leads(roots: Iterable[str], rules: Rules) -> Iterator[_Lead]:
    folders, room = deque(roots), MAX_ENTRIES
    git_rules = frozenset(each for each in rules.place("/x.git", is_folder=True).pending if each.group != "hide")
    bare: list[str] = []  # These repositories are known only by their HEAD.
    for root in folders:  # No number of other files can crowd these out, and a grant may be a part of a repository.
        for above in (root, *PurePath(root).parents):
            yield from _of_work_tree(str(above), git_rules, rules)
    while folders and room > 0:
        folder = folders.popleft()
        place, is_repository = rules.place(folder, is_folder=True), git.is_known_by_name(folder)
        if place.is_exempt or (place.is_public and not is_repository):
            continue
        entries: dict[str, os.DirEntry[str]] = {}
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry, _ in zip(listing, range(room), strict=False)}
        room -= len(entries)
        if "HEAD" in entries and not entries["HEAD"].is_dir() and _is_users_head(folder, bare):
            is_repository = True
            yield folder, Mark(Protection.NONE, git_rules)
            if "config" in entries:  # Otherwise it may be any file of that name.
                bare.append(folder)
                yield from ((f"{folder}/{name}", _NEEDED) for name in ("HEAD", "config"))
        if is_repository:
            yield from _named_by_config(folder, os.path.dirname(folder), rules)
        if ".git" in entries:
            yield from _of_work_tree(folder, git_rules, rules)
        for entry in entries.values():
            if entry.is_dir(follow_symlinks=False):
                if not (is_repository and git.holds_only_data(entry.path)):
                    folders.append(entry.path)
            elif entry.is_symlink() and (place.pending or place.protection or may_be_protected(entry.name)):
                linked = rules.unmarked(entry.path, is_folder=entry.is_dir())
                if linked.protection or not linked.may_be_link:
                    yield entry.path, Mark(linked.protection, linked.pending)


def _is_users_head(folder: str, bare: list[str]) -> bool:
    """Inside a repository's folder a sandbox may write a HEAD, so there one is no sign of another repository."""
    return not is_within(folder, bare) and by_name(f"{folder}/HEAD") >= Protection.GIT_POINTER


def _of_work_tree(folder: str, git_rules: frozenset[Pattern], rules: Rules) -> Iterator[_Lead]:
    """Its .git may be the repository's folder, a link to that, or a file that names it."""
    pointer = f"{folder}/.git"
    named = git.folder_named_by(pointer)
    if named is None:
        yield from _named_by_config(pointer, folder, rules)
        return
    git_folders = {named, git.common_folder(named)}
    leads = [lead for each in git_folders for lead in _named_by_config(each, folder, rules)]
    yield from leads
    yield from ((each, Mark(Protection.NONE, git_rules)) for each in git_folders)
    yield pointer, Mark(Protection.NONE)
    if any(mark.is_needed for _, mark in leads):
        yield from ((pointer, _NEEDED), (f"{named}/commondir", _NEEDED))


def _named_by_config(git_folder: str, work_tree: str, rules: Rules) -> Iterator[_Lead]:
    """The configuration can't move either, as a relative path in it would then lead somewhere else."""
    for config in (f"{git_folder}/config", f"{git_folder}/config.worktree"):
        for path, is_included in git.named_files(config, work_tree):
            route = links.follow(path)
            is_guarded = any(rules.place(spot, is_folder=False).is_guarded for spot in (route.end, *route.links))
            yield path, Mark(Protection.SECRET_WITH_TOKEN if is_included else Protection.READ_ONLY)
            yield config, Mark(Protection.NONE, is_needed=is_guarded)
