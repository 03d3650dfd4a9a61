"""Lists the files whose change could change a tool."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hermes_runner.project import layout

_ENDINGS = (".py", ".yaml", ".yml")
_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")
_SKIPPED_FOLDERS = (".", "__pycache__", "node_modules")


def entries(folder: Path) -> list[Path]:
    """The files and folders that can be imported from a tools folder, or from plugins/."""
    try:
        names = [name for name in os.listdir(folder) if layout.is_sandbox_name(name.removesuffix(".py"))]
    except OSError:
        return []
    return [folder / name for name in names]


def at(path: Path) -> Iterator[Path]:
    """A Python file itself, or those below a folder."""
    if path.suffix == ".py":
        yield path
        return
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(_SKIPPED_FOLDERS)]
        yield from (Path(folder, name) for name in names if name.endswith(_ENDINGS) and not name.startswith("."))


def of_command(command: Sequence[str], project: Path) -> Iterator[Path]:
    """A server's program and scripts, if they are the project's. Its other arguments may be data that it changes."""
    for word in (*command[:1], *(word for word in command[1:] if word.endswith(_SCRIPT_ENDINGS))):
        path = project / os.path.expanduser(word)
        if path.is_relative_to(project) and os.path.isfile(path):
            yield path
