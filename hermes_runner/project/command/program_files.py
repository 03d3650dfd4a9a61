"""Follows a program to its interpreter, and lists what the two must read. Nothing is run.

A script may come from a stranger's package, so what it names is taken only if that is a program too.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hermes_runner.project.command.installers import CommandError, MissingProgramError

_LONGEST_CHAIN = 5
_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|bun|deno|ruby|perl|php|java|sh|bash|dash)[\d.]*t?")
_JAVASCRIPT = ("node", "nodejs", "bun", "deno")
_NO_SCRIPT = ("-m", "-e", "--eval")
_TAKE_VALUES = ("-X", "-W", "-r", "--require", "--import", "--loader", "--env-file", "--env-file-if-exists")
# What pip and uv write where the interpreter's path is too long for a first line, or has a space in it
_PYTHON_BEHIND_SH = re.compile(r"""#!/bin/sh\n'''exec' (.+) "\$0" "\$@"\n""")
_OWN_FOLDER = '"$(dirname -- "$(realpath -- "$0")")"'
_REGISTRY_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml")
_BESIDE_PROGRAM = ("ssl/cacert.pem", "ssl/openssl.cnf", "share/zoneinfo")  # in a conda environment


def find(name: str, folder: Path, search_path: str) -> str:
    """Links are kept, since Python finds its environment by the path that it was started with."""
    if "/" in name:
        path = os.path.join(folder, os.path.expanduser(name))
        if not os.path.isfile(path):
            raise MissingProgramError(f"there is no file {os.path.normpath(path)}")
        return path
    found = shutil.which(name, path=search_path)
    if not found and " " in name:
        raise MissingProgramError(f"no program is named {name!r}. Give each word by itself: {shlex.split(name)}")
    if not found:
        raise MissingProgramError(f"{name} is not in the project's .venv or on the PATH. Install it, or give its path")
    return os.path.abspath(found)


def with_interpreters(command: Sequence[str], folder: Path, search_path: str) -> tuple[list[str], list[str]]:
    """The command as the kernel would run it, less any `env`, and the programs and scripts that it starts with."""
    words, files = list(command), [command[0]]
    while first_line := _interpreter_of(words[0]):
        if len(files) > _LONGEST_CHAIN:
            raise CommandError(f"the #! lines from {command[0]} lead through more than {_LONGEST_CHAIN} scripts")
        interpreter = find(first_line[0], folder, search_path)
        _require_executable(interpreter)
        words = [interpreter, *first_line[1:], *words]
        files.append(interpreter)
    _require_executable(words[0])
    return words, files


def _require_executable(path: str) -> None:
    if not os.access(path, os.X_OK):
        raise CommandError(f"{path} is not executable. Put its interpreter first in the command, or use chmod +x")


def _interpreter_of(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            start = os.fsdecode(file.read(4096)).removeprefix("\ufeff")
    except OSError as error:
        raise CommandError(f"{path} can't be read: {error.strerror}") from None
    if not start.startswith("#!"):
        return []
    line = start[2:].partition("\n")[0].partition("\0")[0].strip()
    try:
        if behind := _PYTHON_BEHIND_SH.match(start):
            return shlex.split(behind[1].replace(_OWN_FOLDER, shlex.quote(os.path.dirname(os.path.realpath(path)))))
        words = line.split(maxsplit=1)
        if len(words) == 2 and os.path.basename(words[0]) == "env":
            return shlex.split(words[1].removeprefix("-S"))
    except ValueError as error:
        raise CommandError(f"the #! line of {path} can't be read: {error}") from None
    return words


def script_of(command: Sequence[str], folder: Path) -> str | None:
    """The file that an interpreter is told to run. Another program's arguments are data, which needs a grant."""
    word = script_word(command)
    return os.path.join(folder, word) if word and os.path.isfile(os.path.join(folder, word)) else None


def script_word(command: Sequence[str]) -> str:
    if not _INTERPRETER.fullmatch(os.path.basename(command[0])):
        return ""
    words = iter(command[1:])
    for word in words:
        if word in _NO_SCRIPT or re.fullmatch(r"-[a-z]*c", word):
            break
        if word in _TAKE_VALUES:
            next(words, None)
        elif not word.startswith("-") and word != "run":
            return word
    return ""


def is_javascript(program: str) -> bool:
    return os.path.basename(program) in _JAVASCRIPT


def is_javascript_program(path: str) -> bool:
    """Whether its #! line names such an interpreter."""
    with contextlib.suppress(CommandError):
        return any(map(is_javascript, _interpreter_of(path)[:1]))
    return False


def installation(program: str) -> Iterator[str]:
    """The libraries of a program at PREFIX/bin/NAME, and Python's if it is that."""
    real = Path(os.path.realpath(program))
    if real.parent.name != "bin":
        return
    prefix = real.parent.parent
    library = prefix / "lib"
    found = [*library.glob("*.so"), *library.glob("*.so.*"), *(prefix / name for name in _BESIDE_PROGRAM)]
    if real.name.startswith(("python", "pypy")):
        found += [path.parent for path in library.glob("py*/os.py")]
    yield from (str(path) for path in found if path.exists() and not path.is_symlink())


def python_environment(venv: Path) -> Iterator[str]:
    """Yield a virtual environment's paths, less its activation scripts, where people put keys."""
    if not (venv / "pyvenv.cfg").is_file():
        return
    listed = () if (venv / "bin").is_symlink() else (venv / "bin").glob("*")
    programs = (path for path in listed if path.is_file() and os.access(path, os.X_OK))
    yield from (str(path) for path in (*programs, venv / "pyvenv.cfg", venv / "lib") if not path.is_symlink())
    python = os.path.realpath(venv / "bin/python")
    if os.path.basename(python).startswith(("python", "pypy")):
        yield python
        yield from installation(python)


def node_package(script: str, project: Path) -> Iterator[str]:
    """Its package's folder, and the node_modules that Node looks in. The project and the home are never a package."""
    folders = Path(os.path.realpath(script)).parents
    yield from _true_to_name(folder / "node_modules" for folder in folders if (folder / "node_modules").is_dir())
    package = next((folder for folder in folders if (folder / "package.json").is_file()), None)
    if package is not None:
        yield from _true_to_name([package / "package.json"])
        if not any(own.is_relative_to(package) for own in (project.resolve(), Path("~").expanduser().resolve())):
            yield from _without_registry_settings(package)


def _true_to_name(paths: Iterable[Path]) -> Iterator[str]:
    """In a cloned repository, a link with such a name could lead to any of the user's files."""
    return (str(path) for path in paths if path.resolve().name == path.name)


def _without_registry_settings(package: Path) -> list[str]:
    """The package's paths without registry settings, which hold tokens.

    Landlock can't deny a file inside an allowed folder.
    """
    if not any(os.path.lexists(package / name) for name in _REGISTRY_SETTINGS):
        return [str(package)]
    return [str(path) for path in package.iterdir() if path.name not in _REGISTRY_SETTINGS and not path.is_symlink()]
