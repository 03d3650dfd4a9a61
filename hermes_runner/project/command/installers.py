"""Reads `uvx` and `npx` commands. Neither program is ever run: sync installs what they name, and that is started."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from hermes_runner.project.layout import PYTHON_VERSION
from hermes_runner.protocol import expansion

_NPM_PACKAGE = re.compile(r"(?P<name>(@\w[\w.-]*/)?\w[\w.-]*)(@(?!\.)[\w.^~<>=*+| -]+)?", re.ASCII)
_NPM_ARCHIVE = re.compile(r"\.(tgz|tar|tar\.gz)$", re.IGNORECASE)
_NPM_HOSTS = {"github": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org"}
_NPM_HOSTED = re.compile(
    r"((?P<host>github|gitlab|bitbucket):|https://github\.com/)?(?P<path>\w[\w-]*/\w[\w.-]*)(?P<ref>#.*)?", re.ASCII
)
_NPM_REPOSITORY = re.compile(r"(?P<name>)(git\+|(?=git://))(?P<url>\w+://[^#\s]+)(?P<rest>#\S+)?")
_PYTHON_REPOSITORY = re.compile(
    r"((?P<name>[\w.-]+(\[[\w.,\s-]*\])?)\s*@\s*)?git\+(?P<url>\w+://[^/\s]*/[^@#\s]+)(?P<rest>[@#]\S+)?", re.ASCII
)
_PYTHON_NAME = re.compile(r"[\w.-]*", re.ASCII)
_BETWEEN_PACKAGES = re.compile(r",\s*(?=[A-Za-z0-9])(?![^\[]*\])")  # A comma can also part versions, or extras.


class CommandError(Exception):
    """A command can't be started. The message is a sentence about why."""


class MissingProgramError(CommandError):
    """There is no such program."""


class Installer(StrEnum):
    UVX = "uvx"
    NPX = "npx"


class _Use(Enum):
    IGNORED = auto()  # It changes only what the installer prints, asks or caches.
    PASSED_ON = auto()
    ORIGIN = auto()
    WITH = auto()
    PYTHON = auto()


# An option that ends in = takes a value.
_OPTIONS = {
    Installer.UVX: {
        _Use.IGNORED: (
            "-q -qq --quiet -v -vv --verbose --no-progress --color= --isolated --offline -n --no-cache --cache-dir= "
            "--link-mode= --refresh --refresh-package= --reinstall --reinstall-package= -U --upgrade --no-env-file"
        ),
        _Use.PASSED_ON: "--prerelease= --resolution= --exclude-newer= --native-tls --system-certs",
        _Use.ORIGIN: "--from=",
        _Use.WITH: "--with= -w=",
        _Use.PYTHON: "--python= -p=",
    },
    Installer.NPX: {
        _Use.IGNORED: (
            "-y --yes -q --quiet -s --silent -d --verbose --loglevel= --no-progress --no-color --no-audit --no-fund "
            "--no-update-notifier --offline --prefer-offline --prefer-online --ignore-existing --cache="
        ),
        _Use.PASSED_ON: "--legacy-peer-deps --ignore-scripts",
        _Use.ORIGIN: "--package= -p=",
    },
}
_ELSEWHERE = {
    "--registry": "Name the registry in the project's .npmrc",
    "--node-options": "Put those in set_env, as NODE_OPTIONS",
    "--env-file": "Put its variables in the project's .env, and list their names in env",
    **dict.fromkeys(
        ("--index", "--default-index", "--index-url", "-i", "--extra-index-url", "--find-links", "-f"),
        "Name the index in the project's uv.toml",
    ),
}


@dataclass(frozen=True)
class Packaged:
    """A server that is published as a package."""

    installer: Installer
    packages: tuple[str, ...]  # the server's own is first
    program: str  # its name, or "" for the package's own
    arguments: tuple[str, ...]
    python: str = ""  # as uv's --python takes it
    options: tuple[str, ...] = ()  # Sync passes these on.

    @property
    def record(self) -> tuple[str, ...]:
        """What a sandbox's packages folder was filled for."""
        python = [f"--python={self.python}"] if self.python else []
        return (f"[{self.installer}]", *self.packages, *python, *self.options)


class Repository(NamedTuple):
    """A package that comes from git."""

    url: str
    name: str  # If it is given, it comes with any extras.
    rest: str  # This names a commit or a folder, as the installer spells that after the URL.


def with_home(command: Sequence[str]) -> list[str]:
    return [expansion.with_home(word) for word in command]


def require_plain(word: str) -> None:
    """What runs is checked before any session has given its values. Raises CommandError."""
    if found := re.search(r"(?<!\$)\$\{(\w+)", word):
        raise CommandError(f"${{{found[1]}}} would choose the code that runs, which a variable can't. Write it out")


def packaged(command: Sequence[str]) -> Packaged | None:
    """The package that a `uvx` or `npx` command runs, or None for any other command. Raises CommandError."""
    match [os.path.basename(command[0]), *command[1:]]:
        case ["uvx", *words] | ["uv", "tool", "run", *words]:
            return _uvx(words)
        case ["npx", *words]:
            return _npx(words)
    return None


def repository(installer: Installer, package: str) -> Repository | None:
    """Raises CommandError."""
    hosted = _NPM_HOSTED.fullmatch(package) if installer is Installer.NPX else None
    if hosted and not _NPM_ARCHIVE.search(package):
        return Repository(f"https://{_NPM_HOSTS[hosted['host'] or 'github']}/{hosted['path']}", "", hosted["ref"] or "")
    found = (_NPM_REPOSITORY if installer is Installer.NPX else _PYTHON_REPOSITORY).fullmatch(package)
    if not found:
        return None
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", found["url"]):
        raise CommandError(
            "a repository's URL can't hold a password or a token, since the sandbox can read it. Give that to git's "
            "credential helper"
        )
    url = re.sub(r"\A(ssh://[^/:]+):(?![0-9]+/)", r"\1/", found["url"])  # npm also takes a colon before the path.
    return Repository(url, found["name"] or "", found["rest"] or "")


def site_packages(folder: Path) -> Path:
    """The site-packages folder of the environment that sync makes for `uvx`, which may be another Python's."""
    return next(folder.glob("lib/*/site-packages"), folder / "lib" / f"python{PYTHON_VERSION}" / "site-packages")


def listed(packages: str) -> list[str]:
    """The packages in one value of uv's --with."""
    return _BETWEEN_PACKAGES.split(packages)


def npm_name(package: str) -> str:
    found = _NPM_PACKAGE.fullmatch(package)
    if not found or _NPM_ARCHIVE.search(package):
        raise CommandError(
            f'{package[:100]!r} is not a name and a version, such as "server@1.2.0", or a git repository. Install an '
            "archive or a folder yourself, and name its program"
        )
    return found["name"]


def _uvx(words: list[str]) -> Packaged:
    options, target, arguments = _split(Installer.UVX, words)
    name = _PYTHON_NAME.match(target)
    assert name is not None, "it matches nothing too"
    own = options[_Use.ORIGIN][-1:] or ([] if target == "python" else [target])
    others = [package for value in options[_Use.WITH] for package in listed(value)]
    if not own and not others:
        raise CommandError("uvx is given no package. Name one with --from")
    packages = tuple(map(_python_requirement, (*own, *others)))
    program = "" if repository(Installer.UVX, target) else name[0]
    python = "".join(options[_Use.PYTHON][-1:])
    return Packaged(Installer.UVX, packages, program, arguments, python, tuple(options[_Use.PASSED_ON]))


def _python_requirement(package: str) -> str:
    if repository(Installer.UVX, package):
        return package
    return re.sub(r"@(?=v?\d)", "==", package.removesuffix("@latest"))


def _npx(words: list[str]) -> Packaged:
    options, target, arguments = _split(Installer.NPX, words)
    packages = tuple(options[_Use.ORIGIN]) or (target,)
    for package in packages:
        if not repository(Installer.NPX, package):
            npm_name(package)
    program = target if options[_Use.ORIGIN] else ""
    return Packaged(Installer.NPX, packages, program, arguments, options=tuple(options[_Use.PASSED_ON]))


def _split(installer: Installer, words: list[str]) -> tuple[dict[_Use, list[str]], str, tuple[str, ...]]:
    """The installer's options, what it is to run, and the arguments for that."""
    uses = {option: use for use, names in _OPTIONS[installer].items() for option in names.split()}
    options: dict[_Use, list[str]] = {use: [] for use in _Use}
    rest = iter(words)
    for word in rest:
        require_plain(word)
        option, has_value, value = word.partition("=")
        if not word.startswith("-"):
            return options, word, tuple(rest)
        if use := uses.get(f"{option}="):
            value = value if has_value else next(rest, "")
            require_plain(value)
            options[use].append(f"{option}={value}" if use is _Use.PASSED_ON else value)
        elif option in uses and value in ("", "true"):
            options[uses[option]].append(option)
        elif word != "--":
            advice = _ELSEWHERE.get(option, "Remove it, or install the server yourself and name its program")
            raise CommandError(f"{installer}'s option {option[:100]} is not supported. {advice}")
    raise CommandError(f"{installer} is given no package. Add the server's name")
