"""Says what to write in place of `uv run`, which installs packages each time that it starts."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hermes_runner.errors import program
from hermes_runner.project.command import installers
from hermes_runner.project.command.installers import CommandError

_FOLDERS = ("--directory", "--project")
_HARMLESS = ("--frozen", "--locked", "--no-sync", "--offline", "--quiet", "-q")
_WITH = ("--with", "-w")
_PYTHON = ("--python", "-p")
_FOR_SYNC = (*_PYTHON, "--extra", "--group", "--package")
_TAKE_VALUES = (
    *(*_FOLDERS, *_WITH, *_FOR_SYNC, "--with-editable", "--with-requirements", "--env-file", "--color"),
    *("--cache-dir", "--config-file", "--index", "--default-index", "--index-url", "--link-mode", "--prerelease"),
)


def advice(command: Sequence[str], project: Path) -> str:
    """It is empty for any other command. The server's arguments aren't quoted, since they may hold a secret."""
    options, words = _split(command[1:])
    if os.path.basename(command[0]) != "uv" or words[:1] != ["run"]:
        return ""
    more, words = _split(words[1:])
    options += more
    if not words:
        return "`uv run` is given nothing to run. Add the server's program"
    given = dict(options)
    cwd = given.get("--directory", "")
    folder = os.path.normpath(os.path.join(cwd, given.get("--project", "")))
    start = _start(words, is_module=bool({"-m", "--module"} & given.keys()))
    lines = [f"cwd = {json.dumps(cwd)}"] if cwd else []
    roots = [os.path.normpath(f"{folder}/src") if (project / folder / "src").is_dir() else folder]

    packages = [value for option, value in options if option in _WITH]
    if packages and not (project / folder / "pyproject.toml").is_file():
        start = [*_as_uvx(options, packages), *start]
        roots = [os.path.dirname(os.path.join(cwd, word)) or "." for word in words if word.endswith(".py")][:1]
        steps = f"Write this, and run `{program()} tools sync`"
    else:
        start[0] = os.path.join("" if folder == "." else folder, ".venv/bin", start[0])
        chosen = [word for option, value in options if option in _FOR_SYNC for word in (option, value)]
        where = [] if folder == "." else ["--directory", folder]
        commands = [["uv", "sync", *where, *chosen]]
        commands += [["uv", "pip", "install", *where, *packages]] if packages else []
        steps = f"Run `{' && '.join(map(shlex.join, commands))}` yourself, and write this"
    lines += [f"python_path = {json.dumps(roots)}"] if roots else []
    has_arguments = len(words) > 1
    return (
        f"`uv run` installs packages and starts other programs, which this sandbox can't. {steps}"
        f"{', with the arguments that follow ' + words[0] + ' added to command' if has_arguments else ''}: "
        f"{', '.join([f'command = {json.dumps(start)}', *lines])}"
    )


def replacement(command: Sequence[str], cwd: str) -> tuple[list[str], int, str] | None:
    """What starts the same code as `uv run`: a program in its project's .venv, or with no project `uvx`.

    It returns the first words of that, the number of the server's own arguments, and the folder that it starts in.
    That and `cwd` are empty if they are unknown. Any other command gives None. Raises CommandError, with what to do.
    """
    options, words = _split(command[1:])
    if os.path.basename(command[0]) != "uv" or words[:1] != ["run"]:
        return None
    more, words = _split(words[1:])
    options += more
    given = dict(options)
    if not words or given.keys() - {*_FOLDERS, *_HARMLESS, *_WITH, *_PYTHON, "--no-project", "-m", "--module"}:
        raise CommandError("Install the server yourself, give its program as the command, and adopt again")
    if "--directory" in given:
        cwd = os.path.normpath(os.path.join(cwd, os.path.expanduser(given["--directory"])))
    project = Path(os.path.normpath(os.path.join(cwd, os.path.expanduser(given.get("--project", "")))))
    if given.keys() & set(_FOLDERS) and not project.is_absolute():
        raise CommandError("Write all of its project's path, from /, and adopt again")
    folders = (project, *project.parents) if project.is_absolute() and "--no-project" not in given else ()
    root = next((folder for folder in folders if os.path.isfile(folder / "pyproject.toml")), None)
    start = _start(words, is_module=bool({"-m", "--module"} & given.keys()))
    packages = [package for option, value in options if option in _WITH for package in installers.listed(value)]
    if packages and root:
        raise CommandError(f"Run `uv add` in {root} for the packages of --with, remove that option, and adopt again")
    if packages:
        return [*_as_uvx(options, packages), *start], len(words) - 1, cwd
    start[0] = os.path.normpath(os.path.join(root or project, ".venv/bin", start[0]))
    if folders and os.path.isfile(start[0]):
        return start, len(words) - 1, cwd
    if root:
        raise CommandError(f"Run `uv sync` in {root}, and adopt again")
    raise CommandError("Name its project with --directory, or its packages with --with, and adopt again")


def _as_uvx(options: Sequence[tuple[str, str]], packages: Sequence[str]) -> list[str]:
    python = [word for option, value in options if option in _PYTHON for word in (option, value)]
    others = [word for package in packages[1:] for word in ("--with", package)]
    return ["uvx", *python, "--from", packages[0], *others]


def _start(words: list[str], is_module: bool) -> list[str]:
    if is_module:
        return ["python", "-m", words[0]]
    return ["python", words[0]] if words[0].endswith(".py") else [words[0]]


def _split(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The options at the start, and the words after them."""
    options: list[tuple[str, str]] = []
    rest = iter(words)
    for word in rest:
        option, has_value, value = word.partition("=")
        if not word.startswith("-"):
            return options, [word, *rest]
        options.append((option, next(rest, "") if option in _TAKE_VALUES and not has_value else value))
    return options, []
