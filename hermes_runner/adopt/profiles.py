"""The profiles of well-known servers, and which command earns one."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hermes_runner.project import indexes
from hermes_runner.project.command.installers import Installer, Packaged

# Only a name and a version are matched. An alias, a URL or an extra would bring other code under the same name.
_NPM = re.compile(r"(?P<name>(@[a-z0-9-]+/)?[a-z0-9.-]+)(@(latest|[\^~]?[0-9][0-9A-Za-z.-]*))?")
_PYPI = re.compile(r"(?P<name>[A-Za-z0-9._-]+)((==|~=|[<>]=?)[0-9][0-9a-z.*]*,?)*")
_SDK = "mcp"  # People hold it to a version with --with, and every server has it anyway.


class Api(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A service that a server calls. Here and below, an entry's value is named by its variable or its option."""

    hosts: tuple[str, ...] = ()
    url: tuple[str, ...] = ()  # If the entry has one of these, its host takes the place of `hosts`.
    also: tuple[str, ...] = ()  # These hosts are then added. {host} stands for that one.
    tokens: tuple[str, ...] = ()  # These become secrets for those hosts.

    def hosts_beside(self, named: Sequence[str]) -> list[str]:
        """The hosts that it needs, besides any that the entry names."""
        usual = self.hosts if set(named) <= set(self.hosts) else ()
        return [
            *usual,
            *(rule.format(host=host) for rule in self.also for host in named if host[0].isalpha() or "{" not in rule),
        ]


class Store(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A file that a server keeps in its own package, unless a variable names another."""

    variable: str
    in_package: tuple[str, ...]


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    ci: bool  # CI adopts the real package, and calls it.
    npm: str = ""
    pypi: str = ""
    program: str = ""  # Users install it themselves.
    constraints: tuple[str, ...] = ()  # Its package lacks these, and doesn't start without them.
    section: Mapping[str, Any] = {}  # These are keys of hermes.toml. {data} is a folder for what the server keeps.
    apis: tuple[Api, ...] = ()
    folders: tuple[str, ...] = ()  # These name folders that it changes. "*" is an argument that follows no option.
    needs_folder: bool = True  # If the entry names none of those, it works on the current project.
    databases: tuple[str, ...] = ()  # These name files beside which it writes journals or drafts.
    programs: tuple[str, ...] = ()  # These name programs that it starts, which read the folders that they are in.
    settings: tuple[str, ...] = ()  # These options' values, and these bare words, are no tokens, and choose no code.
    store: Store | None = None
    if_there: tuple[str, ...] = ()  # It reads those of these paths that exist.
    files: Mapping[str, str] = {}  # These are made in {data}.
    git_identity: str = ""  # This file is made there too, with only the name and address that the user commits under.
    unconfinable: tuple[str, ...] = ()  # With one of these it would start, and then not work.
    note: str = ""


@functools.cache
def every() -> tuple[Profile, ...]:
    tables = msgspec.toml.decode(Path(__file__).with_name("profiles.toml").read_bytes())
    return tuple(msgspec.convert({"name": name, **table}, Profile) for name, table in tables.items())


def of_package(server: Packaged, words: Sequence[str]) -> Profile | None:
    """`words` are the installer's, up to the server's own arguments."""
    if any(word.partition("=")[0] in ("--from", "--package") for word in words):
        return None
    if server.installer is Installer.NPX:
        found = _NPM.fullmatch(server.packages[0])
        name = found["name"] if found and not server.program else None
        return next((profile for profile in every() if profile.npm == name), None)
    name, *others = map(_pypi_name, server.packages)
    if set(others) - {_SDK} or indexes.normalized(server.program) != name:
        return None
    return next((profile for profile in every() if profile.pypi == name), None)


def of_program(name: str) -> Profile | None:
    return next((profile for profile in every() if profile.program and profile.program == name), None)


def _pypi_name(requirement: str) -> str | None:
    found = _PYPI.fullmatch(requirement)
    return indexes.normalized(found["name"]) if found else None
