"""A sandbox while it is being worked out from an entry."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from hermes_runner.adopt import targets
from hermes_runner.adopt.arguments import Command, Given, UnadoptableError
from hermes_runner.adopt.entry import Entry
from hermes_runner.adopt.profiles import Profile
from hermes_runner.config import values
from hermes_runner.protocol import expansion
from hermes_sandbox.policy import is_within


class Draft:
    def __init__(self, entry: Entry, command: Command, variables: list[Given], profile: Profile | None) -> None:
        self.entry, self.command, self.variables, self.profile = entry, command, variables, profile
        self.given = [*command.arguments, *variables]
        self.start = entry.cwd or entry.folder  # It is None where that depends on the project that is open.
        self.words = list(map(expansion.literal, command.words))
        self.section: dict[str, Any] = {}
        self.code: list[str] = []  # These are its program and script, where it names them by path.
        self.paths: set[int] = set()  # These arguments are paths, and so no tokens.
        self.workspace = ""
        self.subfolders: list[str] = []  # It works on these parts of the open project, where "." is all of it.
        self.asks_for_network = profile is None
        self.notes: list[str] = []
        self.files: dict[Path, bytes] = {}

    def add(self, key: str, entries: Iterable[str]) -> None:
        self.section[key] = list(dict.fromkeys([*self.section.get(key, ()), *entries]))

    def set(self, variables: Mapping[str, str]) -> None:
        self.section["set_env"] = {**self.section.get("set_env", {}), **variables}

    def named(self, names: Collection[str]) -> list[Given]:
        return [given for given in self.given if given.name in names]

    def absolute(self, text: str) -> str | None:
        path = os.path.join(self.start or "", os.path.expanduser(text))
        return path if os.path.isabs(path) and "\0" not in path else None

    def objection(self, path: str) -> str:
        is_own = self.entry.folder and is_within(path, [os.path.realpath(self.entry.folder)])
        return targets.objection(path, self.entry.is_shared and not is_own)

    def spelt(self, path: str) -> str:
        try:
            return values.path(path)
        except ValueError:
            raise UnadoptableError(f"hermes.toml can't spell the path {path}.") from None
