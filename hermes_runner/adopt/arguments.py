"""Takes an entry's command apart: the words that choose its code, and the values that it is given."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hermes_runner.adopt.entry import Entry, Value
from hermes_runner.errors import ConfigError
from hermes_runner.project import indexes
from hermes_runner.project.command import installers, program_files, uv_run
from hermes_runner.project.command.installers import CommandError, Packaged

POSITIONAL = "*"
CURRENT_PROJECT = re.compile(r"\$\{(workspaceFolder|(env:)?PWD|CLAUDE_PROJECT_DIR(:-\.)?)\}(?=/|$)")

_CONTAINERS = ("docker", "podman", "nerdctl", "docker-compose", "finch")
_ELSEWHERE = ("ssh", "kubectl", "sudo", "doas", "wsl", "flatpak-spawn")
_SHELLS = ("sh", "bash", "dash", "zsh", "fish", "env")
_PLACEHOLDER = re.compile(r"\$\{([^}]*)\}")
_FIXED = {"workspaceFolder", "workspaceFolderBasename", "userHome", "HOME", "env:HOME", "pathSeparator", "/"}
_OPTION = re.compile(r"-[A-Za-z]|--[A-Za-z][A-Za-z_-]{0,40}[0-9]?")
_CHOSEN_BY_VARIABLE = "A variable chooses the code that it runs. Write that out, and adopt again."
_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|bearer|credential|header|cookie|\bpat\b|\A-[ahkpt]\Z", re.I)


class UnadoptableError(Exception):
    """The message says why, and quotes nothing that may be a token."""


@dataclass(frozen=True)
class Given:
    """An argument of the server's own, or a variable."""

    name: str  # This is the variable, the option that it follows, or POSITIONAL.
    value: Value
    place: int | None = None  # An argument has its index in the command.
    lead: str = ""  # In a word such as --port=80, this is all before the value.

    @property
    def has_secret_name(self) -> bool:
        return bool(_SECRET_NAME.search(self.name.replace("_", " ")))

    @property
    def called(self) -> str:
        return f"argument {self.place}" if self.name == POSITIONAL else self.name


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...] = field(repr=False)
    package: Packaged | None = field(repr=False)
    own: int  # The server's own arguments start at this index.
    script: int | None  # This is the index of the file that an interpreter runs.
    arguments: tuple[Given, ...]

    @property
    def interpreter_words(self) -> int:
        """How many words at its start lead to its code, as `deno run` and `python -u -m server` do."""
        name = self.package.program if self.package else os.path.basename(self.words[0])
        if self.script is None and re.fullmatch(r"(python|pypy)[\d.]*t?", name) and "-m" in self.words:
            return self.words.index("-m") + 2
        return self.script or 1

    def has(self, option: str) -> bool:
        return any(word.partition("=")[0] == option for word in self.words[self.own :])


def without_uv_run(entry: Entry) -> Entry:
    """`uv run` installs at every start, which a sandbox can't. Raises UnadoptableError."""
    given = list(map(settled, entry.command))
    try:
        found = uv_run.replacement([value.written for value in given], str(entry.cwd or entry.folder or ""))
    except CommandError as error:
        raise UnadoptableError(f"`uv run` installs at every start, which a sandbox can't. {error}.") from None
    if found is None:
        return entry
    start, count, cwd = found
    own = len(given) - count
    if start[0] == "uvx" and _has_own_indexes(Path(cwd or entry.folder or Path.cwd())):
        raise UnadoptableError(
            "`uv run` follows that project's indexes, and the uvx that would replace it doesn't. "
            "Install its packages in that project's .venv, and name its program."
        )
    if any(value.has_placeholder for value in given[:own]):
        raise UnadoptableError(_CHOSEN_BY_VARIABLE)
    return replace(entry, command=(*map(Value.plain, start), *given[own:]), cwd=Path(cwd) if cwd else None)


def _has_own_indexes(folder: Path) -> bool:
    try:
        own, usual = indexes.of_project(folder), indexes.of_project(Path("/"))
    except ConfigError:
        return True
    return (own.settings, own.sources) != (usual.settings, usual.sources)


def on_own_path(entry: Entry) -> Entry:
    """The client looks for the program on the entry's PATH."""
    program, *rest = entry.command
    found = "/" not in program.written and entry.search_path and shutil.which(program.written, path=entry.search_path)
    return replace(entry, command=(Value.plain(found), *rest)) if found else entry


def parse(entry: Entry) -> Command:
    """Raises UnadoptableError."""
    given = list(map(settled, entry.command))
    words = [value.written for value in given]
    texts = (text or "" for value in (*given, *entry.env.values()) for text in (value.written, value.resolved))
    if any(re.search("[\0\ud800-\udfff]", text) for text in texts):
        raise UnadoptableError("It has a character that no program can be given.")
    _require_own_process(words)
    try:
        package = installers.packaged(words)
    except CommandError as error:
        raise UnadoptableError(f"It can't be installed: {re.sub(r'[^ ]*://[^ ]*', 'its URL', str(error))}.") from None
    own = len(words) - len(package.arguments) if package else 1
    script_word = _script_of_package(package) if package else program_files.script_word(words)
    script = words.index(script_word, own) if script_word else None
    if any(value.has_placeholder for value in (*given[:own], given[script or 0])):
        raise UnadoptableError(_CHOSEN_BY_VARIABLE)
    if any(re.search(r"://.*\?|://[^/]*:[^/]*@|https?://[^/]*@", word) for word in (*words[:own], script_word)):
        raise UnadoptableError("The URL of its code may hold a token. Install it yourself, and name its program.")
    if package and not re.fullmatch(r"[a-z]*[@-]?[0-9.,<>=~! ]*", package.python):
        raise UnadoptableError("Its --python names a program, which would run unconfined. Give a version instead.")
    arguments = (each for each in _arguments(given, own) if each.place != script)
    return Command(tuple(words), package, own, script, tuple(arguments))


def _script_of_package(package: Packaged) -> str:
    match package.program, *package.arguments:
        case "mcp" | "fastmcp", "run", file, *_ if re.search(r"\.py(:[\w.]+)?$", file):
            return file
        case "python", *_:
            return program_files.script_word(["python", *package.arguments])
    return ""


def settled(value: Value) -> Value:
    """Fill in the placeholders for folders, which are neither secret nor different another day."""
    is_fixed = value.resolved is not None and _FIXED.issuperset(_PLACEHOLDER.findall(value.written))
    return Value.plain(value.resolved or "") if is_fixed else value


def placeholders(value: Value) -> list[str]:
    """Their names, less any default."""
    found = _PLACEHOLDER.findall(value.written) if value.has_placeholder else []
    return [inside.partition(":-")[0] for inside in found]


def _require_own_process(words: Sequence[str]) -> None:
    name = os.path.basename(words[0])
    is_ours = name in ("hermes", "hermes-runner") or "hermes_runner" in words[1:4] or "hermes-runner" in words[1:4]
    if is_ours and {"serve", "exec"} & set(words) and words[1] != "mcp":  # `hermes mcp serve` is Hermes Agent's.
        raise UnadoptableError("It is confined already.")
    if name in _CONTAINERS:
        raise UnadoptableError(f"It runs in a container, under {name.partition('-')[0].title()}.")
    if name in _ELSEWHERE:
        raise UnadoptableError(f"It is started by {name}, so it would run outside its sandbox.")
    if name in _SHELLS and (name == "env" or any(re.fullmatch(r"-[a-z]*c", word) for word in words[1:])):
        raise UnadoptableError(
            f"It is started through {name}. Give its program, args and env directly, and adopt again."
        )
    if re.search(r"\s", words[0]) and not os.path.exists(words[0]):
        raise UnadoptableError("Its command has several words. Put all but the first in args, and adopt again.")


def _arguments(given: Sequence[Value], start: int) -> Iterator[Given]:
    name = POSITIONAL
    for place, value in enumerate(given[start:], start):
        option, has_value, rest = value.written.partition("=")
        if not _OPTION.fullmatch(option):
            yield Given(name, value, place)
        elif has_value:
            lead = f"{option}="
            yield Given(option, Value(rest, value.resolved and value.resolved.removeprefix(lead)), place, lead)
        name = option if _OPTION.fullmatch(value.written) else POSITIONAL
