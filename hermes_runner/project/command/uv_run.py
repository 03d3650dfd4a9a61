"""Says what to write in place of `uv run`, which installs packages each time that it starts."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hermes_runner.errors import program

_FOLDERS = ("--directory", "--project")
_HARMLESS = ("--frozen", "--locked", "--no-sync", "--offline", "--quiet", "-q")
_WITH = ("--with", "-w")
_FOR_SYNC = ("--python", "-p", "--extra", "--group", "--package")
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
        python = [word for option, value in options if option in ("--python", "-p") for word in (option, value)]
        others = [word for package in packages[1:] for word in ("--with", package)]
        start = ["uvx", *python, "--from", packages[0], *others, *start]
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


def in_environment(command: Sequence[str], cwd: str) -> tuple[list[str], int, str] | None:
    """What a plain `uv run` starts in its project's .venv, if that has been made. `cwd` may be unknown, and so empty.

    It returns the first words of that, the number of the server's own arguments, and the folder that it starts in.
    """
    options, words = _split(command[1:])
    if os.path.basename(command[0]) != "uv" or words[:1] != ["run"]:
        return None
    more, words = _split(words[1:])
    given = dict([*options, *more])
    if not words or given.keys() - {*_FOLDERS, *_HARMLESS, "-m", "--module"}:
        return None
    cwd = os.path.normpath(os.path.join(cwd, os.path.expanduser(given.get("--directory", ""))))
    start = _start(words, is_module=bool({"-m", "--module"} & given.keys()))
    start[0] = os.path.normpath(os.path.join(cwd, given.get("--project", ""), ".venv/bin", start[0]))
    return (start, len(words) - 1, cwd) if os.path.isabs(cwd) and os.path.isfile(start[0]) else None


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
