"""Reads `uvx` and `npx` commands. Neither program is ever run: sync installs what they name, and that is started."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from hermes_runner.project.layout import PYTHON_VERSION

_NPM_PACKAGE = re.compile(r"(?P<name>(@\w[\w.-]*/)?\w[\w.-]*)(@(?!\.)[\w.^~<>=*+| -]+)?", re.ASCII)
_NPM_ARCHIVE = re.compile(r"\.(tgz|tar|tar\.gz)$", re.IGNORECASE)
_PYTHON_NAME = re.compile(r"[\w.-]*", re.ASCII)


class CommandError(Exception):
    """A command can't be started. The message is a sentence about why."""


class MissingProgramError(CommandError):
    """There is no such program."""


class Installer(StrEnum):
    UVX = "uvx"
    NPX = "npx"


_IGNORED = {
    Installer.UVX: ("-q", "--quiet", "--isolated", "--no-progress", "--offline", "--refresh", "--no-cache"),
    Installer.NPX: ("-y", "--yes", "-q", "--quiet", "--silent", "--offline", "--prefer-offline"),
}
_TAKE_VALUES = {Installer.UVX: ("--from", "--with", "-w"), Installer.NPX: ("--package", "-p")}


@dataclass(frozen=True)
class Packaged:
    """A server that is published as a package."""

    installer: Installer
    packages: tuple[str, ...]  # the server's own is first
    program: str  # its name, or with npx "" for the package's own
    arguments: tuple[str, ...]

    @property
    def record(self) -> tuple[str, ...]:
        """What a sandbox's packages folder was filled for."""
        return (f"[{self.installer}]", *self.packages)


def packaged(command: Sequence[str]) -> Packaged | None:
    """The package that a `uvx` or `npx` command runs, or None for any other command. Raises CommandError."""
    match [os.path.basename(command[0]), *command[1:]]:
        case ["uvx", *words] | ["uv", "tool", "run", *words]:
            return _uvx(words)
        case ["npx", *words]:
            return _npx(words)
    return None


def site_packages(folder: Path) -> Path:
    """The site-packages folder of the environment that sync makes for `uvx`."""
    return folder / "lib" / f"python{PYTHON_VERSION}" / "site-packages"


def npm_name(package: str) -> str:
    found = _NPM_PACKAGE.fullmatch(package)
    if not found or _NPM_ARCHIVE.search(package):
        raise CommandError(
            f'{package[:100]!r} is not a name and a version, such as "server@1.2.0". URLs, repositories and paths are '
            "refused, since installing them can run code outside a sandbox"
        )
    return found["name"]


def _uvx(words: list[str]) -> Packaged:
    options, target, arguments = _split(Installer.UVX, words)
    origins = [value for option, value in options if option == "--from"]
    others = [value for option, value in options if option != "--from"]
    name = _PYTHON_NAME.match(target)
    assert name is not None, "it matches nothing too"
    own = re.sub(r"@(?=\d)", "==", (origins[-1] if origins else target).removesuffix("@latest"))
    return Packaged(Installer.UVX, (own, *others), name[0], arguments)


def _npx(words: list[str]) -> Packaged:
    options, target, arguments = _split(Installer.NPX, words)
    packages = tuple(value for _, value in options) or (target,)
    for package in packages:
        npm_name(package)
    return Packaged(Installer.NPX, packages, target if options else "", arguments)


def _split(installer: Installer, words: list[str]) -> tuple[list[tuple[str, str]], str, tuple[str, ...]]:
    """The installer's options, what it is to run, and the arguments for that."""
    options: list[tuple[str, str]] = []
    rest = iter(words)
    for word in rest:
        option, has_value, value = word.partition("=")
        if not word.startswith("-"):
            return options, word, tuple(rest)
        if option in _TAKE_VALUES[installer]:
            options.append((option, value if has_value else next(rest, "")))
        elif word != "--" and word not in _IGNORED[installer]:
            known = ", ".join(_TAKE_VALUES[installer])
            raise CommandError(
                f"{installer}'s option {option[:100]} is not supported, and {known} are. Remove it, or install the "
                "server yourself and name its program"
            )
    raise CommandError(f"{installer} is given no package. Add the server's name")
