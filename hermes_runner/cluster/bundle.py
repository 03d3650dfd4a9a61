"""What travels to the nodes: a project's tool files and its parsed settings. No .env, no data and no packages."""

import dataclasses
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hermes_runner.config.settings import ModelSettings, Settings
from hermes_runner.config.values import show_size
from hermes_runner.errors import ConfigError
from hermes_runner.project import layout, python_path
from hermes_runner.sources.source import Source
from hermes_sandbox.policy import MB, is_within

CODE = ("tools", "plugins", "toolsets.py", "hermes.lock")
MAX_SIZE = 100 * MB
_LEFT_BEHIND = (".env", ".git", ".venv", "__pycache__")


@dataclasses.dataclass(frozen=True)
class Bundle:
    """Paths are the driver's, absolute. A node lays them out below one folder, so that links between them hold."""

    id: str
    settings: Settings
    folders: list[str]
    files: dict[str, tuple[bytes, int]]  # the content and the mode
    links: dict[str, str]


def pack(settings: Settings, sources: Iterable[Source]) -> Bundle:
    tool_dirs = tuple(os.path.realpath(settings.path(folder)) for folder in settings.runner.tool_dirs)
    ca_bundle = settings.runner.ca_bundle and os.path.realpath(settings.path(settings.runner.ca_bundle))
    # A new Settings also leaves behind what the old one has read from .env.
    runner = dataclasses.replace(settings.runner, tool_dirs=tool_dirs, ca_bundle=ca_bundle)
    sandboxes = {name: _with_relative_imports(settings, section) for name, section in settings.sandboxes.items()}
    originals = tuple(map(settings.path, filter(None, [*settings.runner.tool_dirs, settings.runner.ca_bundle])))
    sent = dataclasses.replace(settings, runner=runner, sandboxes=sandboxes, originals=originals, model=ModelSettings())
    packer = _Packer(sent)
    own = [] if settings.project == layout.BUILTIN_PROJECT else [settings.project / name for name in CODE]
    for path in own:
        packer.add(str(path))
    # Only these links are followed, as only these lead a sandbox to something that it may read.
    code = filter(None, (source.travelling_code for source in sources))
    for path in (*own, *map(Path, tool_dirs), *code):
        packer.add(os.path.realpath(path))
    for imported in python_path.of_every_sandbox(settings).code:
        packer.add(imported)
    if ca_bundle:
        from hermes_runner.project import egress

        packer.bundle.files[ca_bundle] = (egress.authorities(settings).encode(), 0o600)
    return packer.bundle


def _with_relative_imports(settings: Settings, section: Mapping[str, Any]) -> Mapping[str, Any]:
    """An absolute path, or one through a link, would lead to the node's own folder and not to the copy."""
    if "python_path" not in section:
        return section
    folders = (os.path.realpath(settings.path(entry)) for entry in section["python_path"])
    return {**section, "python_path": tuple(os.path.relpath(folder, settings.project) for folder in folders)}


class _Packer:
    def __init__(self, settings: Settings) -> None:
        self.bundle = Bundle(os.urandom(6).hex(), settings, [], {}, {})
        self._seen: set[str] = set()
        self._size = 0

    def add(self, path: str) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                self.bundle.links[path] = os.path.realpath(path)
            elif stat.S_ISDIR(status.st_mode):
                self.bundle.folders.append(path)
                for name in filter(_travels, os.listdir(path)):
                    self.add(os.path.join(path, name))
            elif stat.S_ISREG(status.st_mode):
                self._count(path, status.st_size)
                self.bundle.files[path] = (Path(path).read_bytes(), status.st_mode & 0o777)
        except (FileNotFoundError, PermissionError):
            pass  # no tool could read it here either

    def _count(self, path: str, size: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise ConfigError(
                f"With {path} ({show_size(size)}), the tool files come to over {show_size(MAX_SIZE)}, which is too "
                "much to send to each node. Put large data on the nodes, outside the tools' folders, and grant read."
            )


def _travels(name: str) -> bool:
    return name not in _LEFT_BEHIND and not name.startswith(".env.")


def unpack(bundle: Bundle, root: str) -> None:
    """A link to something that didn't travel leads to the node's own path of that name."""
    for folder in (str(bundle.settings.project), *bundle.folders, *map(os.path.dirname, bundle.files)):
        os.makedirs(root + folder, exist_ok=True)
    for path, (content, mode) in bundle.files.items():
        Path(root + path).write_bytes(content)
        os.chmod(root + path, mode | stat.S_IRUSR)
    for path, target in bundle.links.items():
        travelled = target in bundle.files or is_within(target, bundle.folders)
        os.symlink(root + target if travelled else target, root + path)
