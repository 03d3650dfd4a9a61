"""Finds what is protected though its name doesn't show it: where a protected link leads, and what git is told to run.

A sandbox can make none of these, so only the user's own changes outdate a survey. Nor may it hide one from the next
survey, so whatever is read on the way to one is marked too, and must stay in place and readable.
"""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from hermes_sandbox.protection import git
from hermes_sandbox.protection.rules import Mark, Rules, may_be_protected
from hermes_sandbox.protection.tables import Protection
from hermes_sandbox.system import links

MAX_ENTRIES = 100_000  # The shallowest are looked at first.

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
    for root in folders:  # No number of other files can crowd these out.
        for above in map(str, (root, *PurePath(root).parents)):  # A grant may be a part of a repository.
            yield from _named_by_config(f"{above}/.git", above, rules)
    while folders and room > 0:
        folder = folders.popleft()
        place, is_known = rules.place(folder, is_folder=True), git.is_known_by_name(folder)
        if place.is_exempt or (place.is_public and not is_known):
            continue
        entries: list[os.DirEntry[str]] = []
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry, _ in zip(listing, range(room), strict=False)]
        room -= len(entries)
        # A sandbox can take HEAD out of a folder that is known by its name, and put it back later.
        is_repository = is_known or any(entry.name == "HEAD" and not entry.is_dir() for entry in entries)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if not (is_repository and git.holds_only_data(entry.path)):
                    folders.append(entry.path)
            elif entry.is_symlink() and (place.pending or place.protection or may_be_protected(entry.name)):
                linked = rules.unmarked(entry.path, is_folder=entry.is_dir())
                if linked.protection or not linked.may_be_link:
                    yield entry.path, Mark(linked.protection, linked.pending)
            elif entry.name == ".git" and (named := git.folder_named_by(entry.path)):
                yield from ((entry.path, Mark(Protection.NONE)), (named, Mark(Protection.NONE, git_rules)))
                for git_folder in {named, git.common_folder(named)}:
                    yield from _named_by_config(git_folder, folder, rules)
        if is_repository:
            yield from _named_by_config(folder, os.path.dirname(folder), rules)
        if is_repository and not is_known:  # It is bare, or a .git file names it.
            yield folder, Mark(Protection.NONE, git_rules)
            if git.may_have_secrets(folder):
                yield from ((f"{folder}/{name}", Mark(Protection.NONE, is_needed=True)) for name in ("HEAD", "config"))


def _named_by_config(git_folder: str, work_tree: str, rules: Rules) -> Iterator[_Lead]:
    """The configuration can't move either, as a relative path in it would then lead somewhere else."""
    for config in (f"{git_folder}/config", f"{git_folder}/config.worktree"):
        for path, is_included in git.named_files(config, work_tree):
            route = links.follow(path)
            is_guarded = any(rules.place(spot, is_folder=False).is_guarded for spot in (route.end, *route.links))
            yield path, Mark(Protection.SECRET_WITH_TOKEN if is_included else Protection.READ_ONLY)
            yield config, Mark(Protection.NONE, is_needed=is_guarded)
