"""The clients: where each keeps its servers, and what its placeholders mean."""

import hashlib
import io
import itertools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from hermes_runner.adopt.document import Document
from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.adopt.syntaxes import JSON, TOML, YAML, Keys, Syntax, at
from hermes_runner.config import env_file
from hermes_runner.errors import ConfigError
from hermes_runner.text import textfiles

_PLACEHOLDER = re.compile(r"\$\{([^}]+)\}")
_ASSIGNMENT = re.compile(r"\s*(export\s+)?[\w.-]+\s*[=:][^=]")
_LONGEST = 400 * 3600  # hermes.toml takes no time that is much longer.
_OUR_SHORT_COMMANDS = (["hermes", "serve"], ["hermes", "exec"])
_APPLICATIONS = "~/Library/Application Support" if sys.platform == "darwin" else "~/.config"
# Where each of these variables points when it isn't set.
_FOLDERS = {
    "CLAUDE_CONFIG_DIR": "~",
    "CODEX_HOME": "~/.codex",
    "HERMES_HOME": "~/.hermes",
    "HOME": "~",
    "XDG_CONFIG_HOME": _APPLICATIONS,
}


def _no_placeholders(inside: str, server: "Server") -> str | None:
    return f"${{{inside}}}"


def _as_a_shell(inside: str, server: "Server") -> str | None:
    name, has_default, default = inside.partition(":-")
    return os.environ.get(name, default if has_default else None)


def _as_an_editor(inside: str, server: "Server") -> str | None:
    if inside.startswith("env:"):
        return os.environ.get(inside.removeprefix("env:"))
    known = {"userHome": str(Path.home()), "pathSeparator": "/", "/": "/"}
    if folder := server.folder:
        known |= {"workspaceFolder": str(folder), "workspaceFolderBasename": folder.name}
    return known.get(inside)


def _as_hermes_agent(inside: str, server: "Server") -> str | None:
    name = inside.removeprefix("env:")
    return env_file.read(server.file.path.with_name(".env")).get(name) or os.environ.get(name)


@dataclass(frozen=True)
class Client:
    name: str
    syntax: Syntax
    table: str  # This key holds the servers.
    resolve: Callable[[str, "Server"], str | None]  # It is given what is inside ${...}.
    user_file: str  # It starts from one of _FOLDERS.
    project_file: str | None = None
    starts_in_project: bool = True
    options: tuple[str, ...] = ()  # It needs these of `serve`.
    # These keys of an entry are times. Each has our name for that limit, and its unit in seconds.
    timeouts: Mapping[str, tuple[str, float]] = field(default_factory=dict, compare=False)


CLAUDE_CODE = Client(
    "Claude Code",
    JSON,
    "mcpServers",
    _as_a_shell,
    "CLAUDE_CONFIG_DIR/.claude.json",
    ".mcp.json",
    timeouts={"timeout": ("timeout", 0.001)},
)
CLAUDE_DESKTOP = Client(
    "Claude Desktop",
    JSON,
    "mcpServers",
    _no_placeholders,
    "XDG_CONFIG_HOME/Claude/claude_desktop_config.json",
    starts_in_project=False,
)
CURSOR = Client("Cursor", JSON, "mcpServers", _as_an_editor, "HOME/.cursor/mcp.json", ".cursor/mcp.json")
VS_CODE = Client("VS Code", JSON, "servers", _as_an_editor, "XDG_CONFIG_HOME/Code/User/mcp.json", ".vscode/mcp.json")
CODEX = Client(
    "Codex",
    TOML,
    "mcp_servers",
    _no_placeholders,
    "CODEX_HOME/config.toml",
    ".codex/config.toml",
    timeouts={
        "tool_timeout_sec": ("timeout", 1),
        "startup_timeout_ms": ("load_timeout", 0.001),
        "startup_timeout_sec": ("load_timeout", 1),
    },
)
# Hermes Agent blocks a whole server after three errors in a row.
HERMES_AGENT = Client(
    "Hermes Agent",
    YAML,
    "mcp_servers",
    _as_hermes_agent,
    "HERMES_HOME/config.yaml",
    options=("--soft-errors",),
    timeouts={"timeout": ("timeout", 1), "connect_timeout": ("load_timeout", 1)},
)
CLIENTS = (CLAUDE_CODE, CLAUDE_DESKTOP, CURSOR, VS_CODE, CODEX, HERMES_AGENT)


@dataclass(frozen=True)
class ClientFile:
    path: Path  # It is absolute, and may be a link.
    client: Client
    folder: Path | None = None  # This is the project that holds it.

    def open(self) -> Document:
        """Raises ConfigError."""
        return Document(self.path, self.client.syntax)

    def servers(self, document: Document) -> Iterator["Server"]:
        tables: dict[Keys, Path | None] = {(self.client.table,): self.folder}
        projects = document.data.get("projects")
        if self.client is CLAUDE_CODE and not self.folder and isinstance(projects, dict):
            tables |= {("projects", folder, self.client.table): Path(folder) for folder in projects}
        for keys, folder in tables.items():
            table = at(document.data, keys) or {}
            if not isinstance(table, dict):
                raise ConfigError(f"In {self.path}, {keys[-1]} should have each server under its name.")
            yield from (Server(self, (*keys, name), fields, folder) for name, fields in table.items())


def usual_files(here: Path) -> list[ClientFile]:
    """Those that exist, of the user and of the project in this folder."""
    paths = [_user_file(client) for client in CLIENTS]
    paths += [here / client.project_file for client in CLIENTS if client.project_file]
    by_target = {os.path.realpath(path): path for path in reversed(paths) if os.path.exists(path)}
    return [identify(path) for path in reversed(by_target.values())]


def identify(path: Path) -> ClientFile:
    """Tell whose file it is by its place, or else by its name, or else by what it holds."""
    for client in CLIENTS:
        if os.path.realpath(path) == os.path.realpath(_user_file(client)):
            return ClientFile(path, client)
    for client in CLIENTS:
        if client.project_file and path.match(client.project_file):
            return ClientFile(path, client, path.parents[client.project_file.count("/")].resolve())
    if path.name == _user_file(CLAUDE_DESKTOP).name:
        return ClientFile(path, CLAUDE_DESKTOP)
    if by_suffix := {".toml": CODEX, ".yaml": HERMES_AGENT, ".yml": HERMES_AGENT}.get(path.suffix.lower()):
        return ClientFile(path, by_suffix)
    try:
        return ClientFile(path, VS_CODE if VS_CODE.table in Document(path, JSON).data else CLAUDE_CODE)
    except ConfigError:  # Whoever opens it is told why.
        return ClientFile(path, CLAUDE_CODE)


def _user_file(client: Client) -> Path:
    variable, _, rest = client.user_file.partition("/")
    return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or _FOLDERS[variable])), rest)


class LeftAloneError(Exception):
    """A server can't be adopted. The message says why, and quotes none of its values."""


@dataclass(frozen=True)
class Server:
    """One entry of a client's file, as it is written."""

    file: ClientFile
    keys: Keys
    fields: Any
    folder: Path | None

    def __repr__(self) -> str:
        return f"Server({self.name!r})"

    @property
    def name(self) -> str:
        return str(self.keys[-1])

    def starts_us(self) -> bool:
        words = [os.path.basename(word) for word in self._words()]
        return bool({"hermes-runner", "hermes_runner"} & {*words[:4]}) or words[:2] in _OUR_SHORT_COMMANDS

    def starts(self) -> tuple[str, str] | None:
        """The project and the toolset that it has us serve."""
        after = dict(itertools.pairwise(self._words()))
        is_ours = self.starts_us() and after.keys() >= {"serve", "--project", "--toolset"}
        return (after["--project"], after["--toolset"]) if is_ours else None

    def option(self, name: str) -> str:
        return dict(itertools.pairwise(self._words())).get(name, "")

    def has_program(self) -> bool:
        return shutil.which(self._words()[0]) is not None

    def command_digest(self) -> str:
        return hashlib.sha256(ascii(self._words()).encode()).hexdigest()

    def _words(self) -> list[str]:
        arguments = at(self.fields, ("args",))
        return [
            str(word) for word in (at(self.fields, ("command",)), *(arguments if isinstance(arguments, list) else ()))
        ]

    def entry(self, sandbox: str) -> Entry:
        """Raises LeftAloneError."""
        self._check()
        fields = self.fields
        try:
            return Entry(
                self.name,
                sandbox,
                command=tuple(map(self.value, (fields["command"], *(fields.get("args") or ())))),
                env={name: self.value(given) for name, given in (fields.get("env") or {}).items() if given is not None},
                passed={**self._forwarded(), **self._from_env_file()},
                env_file=self.env_file(),
                timeouts=self._timeouts(),
                cwd=self._path("cwd"),
                folder=self.folder,
                is_shared=self.file.folder is not None,
                starts_in_project=self.file.client.starts_in_project,
            )
        except ConfigError as error:
            raise LeftAloneError(str(error)) from None

    def value(self, given: object) -> Value:
        written = str(given).lower() if isinstance(given, bool) else str(given)
        meanings = {inside: self.file.client.resolve(inside, self) for inside in _PLACEHOLDER.findall(written)}
        if None in meanings.values():
            return Value(written, None)
        return Value(written, _PLACEHOLDER.sub(lambda found: meanings[found[1]] or "", written))

    def env_file(self) -> Path | None:
        path = self._path("envFile")
        if self.fields.get("envFile") and not (path and path.is_file()):
            raise LeftAloneError("Its envFile can't be found, so what it sets is unknown.")
        return path

    def _from_env_file(self) -> dict[str, str | None]:
        """Each client has its own parser, and one might find a variable in a line that this reads otherwise."""
        path = self.env_file()
        variables: dict[str, str | None] = {}
        for name, value, (written, line), is_malformed in parse_stream(
            io.StringIO(textfiles.read(path) if path else "")
        ):
            if is_malformed or any(map(_ASSIGNMENT.match, written.strip().splitlines()[1:])):
                raise LeftAloneError(f"Line {line} of {path} isn't a plain NAME=value, so what it sets is unknown.")
            if name and value is not None:
                variables[name] = value
        return variables

    def _timeouts(self) -> dict[str, float]:
        given = ((self.fields.get(key), *meaning) for key, meaning in self.file.client.timeouts.items())
        return {limit: min(time, _LONGEST / unit) * unit for time, limit, unit in given if type(time) in (int, float)}

    def _forwarded(self) -> dict[str, str | None]:
        listed = (each.get("name") if isinstance(each, dict) else each for each in self.fields.get("env_vars") or ())
        return {name: os.environ.get(name) for name in listed if isinstance(name, str)}

    def _path(self, key: str) -> Path | None:
        resolved = self.value(self.fields.get(key) or "").resolved
        if not resolved:
            return None
        path = Path(self.folder or "", os.path.expanduser(resolved))
        return Path(os.path.normpath(path)) if path.is_absolute() else None

    def _check(self) -> None:
        fields = self.fields
        if not isinstance(self.keys[-1], str):
            raise LeftAloneError("Its name should be in quotes.")
        if not isinstance(fields, dict):
            raise LeftAloneError("It should have a command, with any args and env.")
        if fields.keys() & {"url", "serverUrl"} or fields.get("type") not in (None, "stdio", "local"):
            raise LeftAloneError("It is a remote server, so none of it runs on this machine.")
        if fields.get("enabled") is False or fields.get("disabled") is True:
            raise LeftAloneError("It is turned off. Turn it on, and adopt again.")
        if not (isinstance(fields.get("command"), str) and fields["command"].strip()):
            raise LeftAloneError("It has no command.")
        words, variables = fields.get("args") or [], fields.get("env") or {}
        if not (isinstance(words, list) and all(isinstance(word, str | int | float) for word in words)):
            raise LeftAloneError("Its args should be a list of strings.")
        if not isinstance(variables, dict) or not all(
            isinstance(name, str) and isinstance(given, str | int | float | None) for name, given in variables.items()
        ):
            raise LeftAloneError("Its env should have a string under each name.")
        if not all(re.fullmatch(r"[\w.-]+", name) for name in variables):  # With = or ${...}, it could become any.
            raise LeftAloneError("Its env has a name that no variable can have.")
        if not isinstance(fields.get("env_vars") or [], list):
            raise LeftAloneError("Its env_vars should be a list of names.")
        if self.folder and not os.path.isdir(self.folder):
            raise LeftAloneError("Its project's folder is gone.")
