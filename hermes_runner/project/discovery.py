"""Finds a project's sources of tools. Each is one sandbox, and none is run here."""

import os
import re
import sys
from collections.abc import Container, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from hermes_runner.coexistence import BUILTIN_FOLDER
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, did_you_mean
from hermes_runner.project.scan import Claims, scan, scan_package, scan_plugin

PACKAGE = Path(__file__).resolve().parents[1]
BUILTIN_PROJECT = PACKAGE / BUILTIN_FOLDER if (PACKAGE / BUILTIN_FOLDER).is_dir() else PACKAGE.parent  # a checkout
BUILTIN_TOOLS = BUILTIN_PROJECT / "tools"
ENTRY_POINT_GROUP = "hermes_agent.plugins"
_FREE_THREADED = "t" if "t" in sys.abiflags else ""
PYTHON_VERSION = "{}.{}".format(*sys.version_info) + _FREE_THREADED  # as a .venv's folders have it

# Not `.#x.py`, `x.py~`, `x.orig.py`, `x copy.py` or `x (1).py`, as editors and file managers leave them.
_MODULE_NAME = re.compile(r"[\w-][\w -]*")
_COPY = re.compile(
    r"(?i:.* (- )?copy( \d+)?|copy of .*)|.*副本( \d+)?"  # file managers
    r"|.*_(BACKUP|BASE|LOCAL|REMOTE)_\d+|flycheck_.*|.*_flymake"  # git mergetool, Emacs
)
_CONFIGURED_NAME = re.compile(r"[\w-]{1,64}")
_RESERVED = ("registry", "__init__", "__pycache__")


class Origin(StrEnum):
    BUILTIN = "built-in"
    PROJECT = "project"
    TOOL_DIRS = "tool_dirs"
    PLUGIN = "plugin"
    INSTALLED_PLUGIN = "installed plugin"
    COMMAND = "command"
    IMPORT = "import"


# The module in `in_worker.loaders` for each that isn't a tool file.
_LOADERS = {
    Origin.PLUGIN: "plugin",
    Origin.INSTALLED_PLUGIN: "plugin",
    Origin.COMMAND: "command",
    Origin.IMPORT: "imported",
}


@dataclass(frozen=True)
class Source:
    name: str  # the sandbox's
    origin: Origin
    path: Path  # the file to import, a plugin's folder, or the configuration file that has its section
    claims: Claims
    entry_point: str = ""  # `package` or `package:register`

    @property
    def is_plugin(self) -> bool:
        return self.origin in (Origin.PLUGIN, Origin.INSTALLED_PLUGIN)

    @property
    def is_configured(self) -> bool:
        """Whether a section of hermes.toml is all there is of it. Such a source is a toolset too."""
        return self.origin in (Origin.COMMAND, Origin.IMPORT)

    @property
    def is_tool_file(self) -> bool:
        return self.origin not in _LOADERS

    @property
    def is_package(self) -> bool:
        return self.is_tool_file and self.path.stem != self.name

    @property
    def loader(self) -> str:
        return _LOADERS.get(self.origin, "tool_file")

    @property
    def code(self) -> Path | None:
        """The file, or the folder that holds all of its files."""
        if self.is_configured:
            return None
        return self.path.parent if self.is_package else self.path

    def shown(self, project: Path) -> str:
        if self.origin is Origin.BUILTIN:
            return f"the built-in tools/{self.path.name}"
        if self.origin is Origin.INSTALLED_PLUGIN:
            return f"the installed plugin {self.name}"
        if self.is_configured:
            return f"the {self.origin} of [sandbox.{self.name}]"
        return str(self.path).removeprefix(f"{project}/")


def user_tool_folders(settings: Settings) -> list[Path]:
    own = [] if settings.project == BUILTIN_PROJECT else [settings.project / "tools"]
    return [*own, *(Path(os.path.realpath(settings.path(folder))) for folder in settings.runner.tool_dirs)]


def find_sources(settings: Settings, unscanned: Container[str] = ()) -> dict[str, Source]:
    """A user's tool file whose name is in `unscanned` isn't read, and has no claims."""
    builtin = {source.name: source for source in _tool_files(BUILTIN_TOOLS, Origin.BUILTIN)}
    found: dict[str, Source] = {}
    complaints = []
    for source in _user_sources(settings, unscanned):
        rival = found.get(source.name) or (builtin.get(source.name) if source.origin is not Origin.PROJECT else None)
        if rival:
            complaints.append(
                f"{rival.shown(settings.project)} and {source.shown(settings.project)} would both be the sandbox "
                f"{source.name!r}, and so share its grants. Rename one"
                + (
                    ", or copy it into the project's own tools/ to replace the built-in."
                    if rival.name in builtin and not source.is_configured
                    else "."
                )
            )
        found[source.name] = source
    if complaints:
        raise ConfigError("\n".join(complaints))
    return builtin | found


def _user_sources(settings: Settings, unscanned: Container[str]) -> Iterator[Source]:
    for folder in dict.fromkeys(user_tool_folders(settings)):
        own = folder == settings.project / "tools"
        if not own and not folder.is_dir():
            raise ConfigError(f"{settings.file}: tool_dirs in [runner] names {folder}, which is not a folder.")
        yield from _tool_files(folder, Origin.PROJECT if own else Origin.TOOL_DIRS, unscanned)
    for folder in _listing(settings.project / "plugins"):
        if (folder / "__init__.py").is_file() or any(folder.glob("plugin.y*ml")):
            yield Source(folder.name, Origin.PLUGIN, folder, scan_plugin(folder))
    if settings.runner.plugins:
        yield from _installed_plugins(settings)
    yield from _configured(settings)


def _configured(settings: Settings) -> Iterator[Source]:
    for name, section in settings.sandboxes.items():
        for origin in (Origin.COMMAND, Origin.IMPORT):
            if origin not in section:
                continue
            if not _CONFIGURED_NAME.fullmatch(name) or name == "all":
                raise ConfigError(
                    f"{settings.file}: {name!r} can't name a sandbox with {origin}, which is a toolset too. "
                    'Use up to 64 letters, digits, _ and -, other than "all".'
                )
            yield Source(name, origin, settings.file, Claims())


def _listing(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ConfigError(f"{folder} can't be listed: {error.strerror}.") from None
    return [folder / name for name in names if is_sandbox_name(name.removesuffix(".py"))]


def is_sandbox_name(stem: str) -> bool:
    """Whether a file or folder with this name is looked at, and not taken for a leftover."""
    stem = re.sub("[\udc80-\udcff]", "_", stem)  # bytes that the locale can't decode
    return stem not in _RESERVED and bool(_MODULE_NAME.fullmatch(stem)) and not _COPY.fullmatch(stem)


def _tool_files(folder: Path, origin: Origin, unscanned: Container[str] = ()) -> Iterator[Source]:
    for path in _listing(folder):
        if path.suffix == ".py":
            if path.is_file() and (claims := Claims() if path.stem in unscanned else scan(path)):
                yield Source(path.stem, origin, path, claims)
        elif (main := path / "tool.py").is_file():
            yield Source(path.name, origin, main, Claims() if path.name in unscanned else scan_package(path))


def project_packages(project: Path) -> Path | None:
    """The site-packages of the project's .venv, if that was made for this Python."""
    folder = f"{project}/.venv/lib/python{PYTHON_VERSION}/site-packages"
    return Path(folder).resolve() if os.path.isdir(folder) else None


def _installed_plugins(settings: Settings) -> Iterator[Source]:
    from importlib import machinery, metadata, util

    own = project_packages(settings.project)
    search_path = [*([str(own)] if own else []), *sys.path]
    entry_points = {
        entry_point.name: entry_point
        for distribution in reversed(list(metadata.distributions(path=search_path)))
        for entry_point in distribution.entry_points.select(group=ENTRY_POINT_GROUP)
    }
    for name in dict.fromkeys(settings.runner.plugins):
        if name not in entry_points or "/" in name or name.startswith("."):
            installed = f"Installed: {', '.join(entry_points)}." if entry_points else "Install it, or remove the name."
            advice = did_you_mean(name, entry_points, otherwise=installed)
            raise ConfigError(f"{settings.file}: plugins in [runner] names {name!r}, which is not installed. {advice}")
        top = entry_points[name].module.partition(".")[0]
        # Finding a top-level module runs none of it. The second way finds an editable installation.
        spec = machinery.PathFinder.find_spec(top, search_path) or util.find_spec(top)
        location = next(iter(spec.submodule_search_locations or [spec.origin or ""]), None) if spec else None
        if not location:
            raise ConfigError(f"The plugin {name!r} is installed without its module {top}. Install it again.")
        path = Path(location).resolve()
        yield Source(name, Origin.INSTALLED_PLUGIN, path, scan_plugin(path), entry_points[name].value)
