"""What a sandbox's `python_path` and the project's .venv come to on the disk."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hermes_runner.config.settings import Settings
from hermes_runner.project import discovery

_RESERVED = sys.stdlib_module_names | {"tools", "toolsets", "plugins", "hermes_runner", "hermes_sandbox"}


class PythonPath(NamedTuple):
    folders: list[str]
    modules: dict[str, str]  # those at the project's root, each with the file to import. That folder stays closed.

    @property
    def code(self) -> list[str]:
        """The files and folders that are imported from."""
        return [*self.folders, *(path.removesuffix("/__init__.py") for path in self.modules.values())]


def resolve(settings: Settings, written: Iterable[str]) -> PythonPath:
    folders, modules = [], {}
    for path in (os.path.realpath(settings.path(entry)) for entry in written):
        if path == os.path.realpath(settings.project):
            modules = root_modules(Path(path))
        else:
            folders.append(path)
    return PythonPath(folders, modules)


def of_every_sandbox(settings: Settings) -> PythonPath:
    return resolve(
        settings, {entry for section in settings.sandboxes.values() for entry in section.get("python_path", ())}
    )


def root_modules(project: Path) -> dict[str, str]:
    """Its .py files, and its folders that have an __init__.py. A link could lead anywhere, so none is followed."""
    modules = {}
    for path in sorted(project.iterdir(), key=Path.is_dir):  # as in Python, a package wins over a file
        name = path.name.removesuffix(".py")
        file = path if path.suffix == ".py" else path / "__init__.py"
        if name.isidentifier() and name not in _RESERVED and os.path.isfile(file) and not path.is_symlink():
            modules[name] = str(file)
    return modules


def environment(project: Path) -> Path | None:
    """The project's .venv, if it was made for this Python."""
    return (project / ".venv").resolve() if discovery.project_packages(project) else None


def programs(venv: Path) -> list[str]:
    """What a child must read to run the environment's commands. Not its activation scripts, where people put keys."""
    files = [path for path in (venv / "bin").glob("*") if not path.is_symlink() and os.access(path, os.X_OK)]
    found = [*files, *(path for path in (venv / "pyvenv.cfg", venv / "lib") if not path.is_symlink())]
    python = (venv / "bin/python").resolve()
    library = python.parent.parent / "lib"
    if python.name.startswith("python") and (library / f"python{discovery.PYTHON_VERSION}/os.py").is_file():
        found += [python, library.resolve()]  # the interpreter that it was made from
    return [str(path) for path in found if path.is_file() or path.name == "lib"]
