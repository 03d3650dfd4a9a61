"""Lists the files whose change could change a tool."""

import os
from collections.abc import Iterator
from pathlib import Path

from hermes_runner.project import discovery

_ENDINGS = (".py", ".yaml", ".yml")
_SKIPPED_FOLDERS = (".", "__pycache__", "node_modules")


def entries(folder: Path) -> list[Path]:
    """The files and folders that can be imported from a tools folder, or from plugins/."""
    try:
        names = [name for name in os.listdir(folder) if discovery.is_sandbox_name(name.removesuffix(".py"))]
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
