"""What a sandbox's `python_path` and the project's .venv come to on the disk."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hermes_runner.config.settings import Settings
from hermes_runner.project import layout
from hermes_sandbox.system import system_paths

_RESERVED = sys.stdlib_module_names | {"tools", "toolsets", "plugins", "hermes_runner", "hermes_sandbox"}


class PythonPath(NamedTuple):
    folders: list[str]
    modules: dict[str, str]  # those at the project's root, each with the file to import. That folder stays closed.

    @property
    def code(self) -> list[str]:
        """The files and folders that are imported from."""
        return [*self.folders, *self.root_code]

    @property
    def root_code(self) -> list[str]:
        return [path.removesuffix("/__init__.py") for path in self.modules.values()]


def resolve(settings: Settings, written: Iterable[str]) -> PythonPath:
    folders, modules = [], {}
    for path in (os.path.realpath(settings.path(entry)) for entry in written):
        if path == os.path.realpath(settings.project):
            modules = root_modules(settings)
        else:
            folders.append(path)
    return PythonPath(folders, modules)


def of_every_sandbox(settings: Settings) -> PythonPath:
    return resolve(
        settings, {entry for section in settings.sandboxes.values() for entry in section.get("python_path", ())}
    )


def root_modules(settings: Settings) -> dict[str, str]:
    """The project's .py files, and its folders that have an __init__.py.

    Not a link, which could lead anywhere, nor what a sandbox can write, since a tool could put an __init__.py there.
    """
    writable = {os.path.realpath(settings.path(written)) for written in written_to(settings)}
    paths = (path for path in settings.project.resolve().iterdir() if str(path) not in writable)
    modules = {}
    for path in sorted(paths, key=Path.is_dir):  # as in Python, a package wins over a file
        name = path.name.removesuffix(".py")
        file = path if path.suffix == ".py" else path / "__init__.py"
        if name.isidentifier() and name not in _RESERVED and os.path.isfile(file) and not path.is_symlink():
            modules[name] = str(file)
    return modules


def written_to(settings: Settings) -> Iterator[str]:
    yield settings.runner.workspace
    for section in settings.sandboxes.values():
        yield from section.get("write", ())
        if section.get("home"):
            yield section["home"]


def environment(project: Path) -> Path | None:
    """The project's .venv, if it was made for this Python."""
    return (project / ".venv").resolve() if layout.project_packages(project) else None


def programs(venv: Path) -> list[str]:
    """What a child must read to run the environment's commands."""
    files = map(Path, system_paths.commands_in(str(venv / "bin")))
    found = [*files, *(path for path in (venv / "pyvenv.cfg", venv / "lib") if not path.is_symlink())]
    python = (venv / "bin/python").resolve()
    library = python.parent.parent / "lib"
    if python.name.startswith("python") and (library / f"python{layout.PYTHON_VERSION}/os.py").is_file():
        found += [python, library.resolve()]  # the interpreter that it was made from
    return [str(path) for path in found if path.is_file() or path.name == "lib"]
