"""`--reload`: watches a project's files, and swaps in new sandboxes for those that changed."""

import contextlib
import re
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project import code_files, discovery, lock_file, python_path
from hermes_runner.project.discovery import Origin, Source
from hermes_runner.runtime.dispatcher import Dispatcher
from hermes_runner.runtime.loading import Loader
from hermes_sandbox.faults import describe

_PERIOD = 0.25  # a few hundred stats cost less than a millisecond, and work on every file system
# `tools.x`, `from .x`, and `from tools import a, x`, which brackets may spread over lines.
_IMPORTED = re.compile(r"\btools\.([\w-]+)|\bfrom\s+\.+(\w+)|\bfrom\s+(?:tools|\.+)\s+import\s*(\([^)]*|.*)")

Stamps = dict[Path, tuple[int, int, int]]


class Reloader:
    def __init__(self, dispatcher: Dispatcher, read_settings: Callable[[], Settings]) -> None:
        self._dispatcher = dispatcher
        self._read_settings = read_settings
        self._applied = self._stamps()
        self._stopping = threading.Event()

    def start(self) -> Callable[[], None]:
        """Returns the function that stops it."""
        threading.Thread(target=self._watch, name="hermes-runner reloader", daemon=True).start()
        return self._stopping.set

    def _watch(self) -> None:
        seen = tried = self._applied
        while not self._stopping.wait(_PERIOD):
            try:
                previous, seen = seen, self._stamps()
                if seen == tried or seen != previous:  # an editor may be half-way through saving
                    continue
                tried = seen
                self._reload({path for path, _ in seen.items() ^ self._applied.items()})
                self._applied = seen
            except Exception as error:  # a grant that is taken back later must still take effect
                reason = error if isinstance(error, RunnerError) else describe(error)
                self._warn(f"Not reloaded, so the tools stay as they were. {reason}")

    def _reload(self, changed: set[Path]) -> None:
        dispatcher = self._dispatcher
        old = dispatcher.catalog
        loader = dispatcher.new_loader(self._read_settings(), lazy=True)
        kept = self._carry_over(old, loader, changed)
        try:
            catalog = loader.catalog()
            excused = Kind.UNPROTECTED if _exposes_nothing_new(old, catalog) else None  # as when a tool is deleted
            fatal = [str(problem) for problem in catalog.problems if problem.stops_run and problem.kind is not excused]
            if fatal:
                raise ConfigError(" ".join(fatal))
        except Exception:
            for name in loader.loaded.keys() - kept:
                loader.loaded[name].pool.drain()
            raise
        dispatcher.current.adopt(catalog)
        self._warn(f"Reloaded after a change to {', '.join(sorted({self._shown(path) for path in changed})[:5])}.")
        for problem in catalog.problems:
            if problem.is_error or problem not in old.problems:
                self._warn(str(problem))

    def _carry_over(self, old: Catalog, loader: Loader, changed: set[Path]) -> set[str]:
        """Keep the workers, and so the state, of the sandboxes that the change can't have touched."""
        new = loader.builder
        synced = {path for path in changed if self._is_synced(path)}
        scripts = [*_server_scripts(old.settings), *_server_scripts(new.settings)]
        only_scripts = {path for _, path in scripts} - set(_code_files(new.settings))
        code = changed - synced - only_scripts - set(_settings_files(new.settings))
        stale = _touched_by(code, [*new.sources.values(), *old.sources.values()], list(_code_files(new.settings)))
        stale |= {path.parent.name for path in synced} | {name for name, path in scripts if path in changed}
        return {name for name, sandbox in old.sandboxes.items() if name not in stale and loader.carry_over(sandbox)}

    def _stamps(self) -> Stamps:
        settings, stamps = self._dispatcher.catalog.settings, {}
        pattern = self._dispatcher.state.packages(settings.project, "*")
        synced = pattern.parent.parent.glob(f"*/{pattern.name}")
        venv = filter(None, [discovery.project_packages(settings.project)])
        scripts = (path for _, path in _server_scripts(settings))
        for path in (*_settings_files(settings), *_code_files(settings), *scripts, *synced, *venv):
            with contextlib.suppress(OSError):
                status = path.stat()
                stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)  # `cp -p` keeps mtime
        return stamps

    def _is_synced(self, path: Path) -> bool:
        return path == self._dispatcher.state.packages(self._dispatcher.catalog.settings.project, path.parent.name)

    def _shown(self, path: Path) -> str:
        return f"the packages of {path.parent.name}" if self._is_synced(path) else path.name

    def _warn(self, message: str) -> None:
        if not self._stopping.is_set():
            with contextlib.suppress(Exception):  # the host's code
                self._dispatcher.warn(message)


def _exposes_nothing_new(old: Catalog, new: Catalog) -> bool:
    def protections(catalog: Catalog) -> set[tuple[str, bool, bool]]:
        return {(name, tool.needs_approval, tool.sandbox.granted.per_session) for name, tool in catalog.tools.items()}

    return protections(new) <= protections(old)


def _touched_by(changed: set[Path], sources: list[Source], files: list[Path]) -> set[str]:
    """The sandboxes that own one of these files, or import one that does. Any of them may import any library."""
    own = [source for source in sources if source.origin is not Origin.BUILTIN]
    imports = {file: _imported_names(file) for file in files} if changed else {}
    stale: set[str] = set()
    while changed:
        owners = {_owner(path, own) for path in changed}
        if None in owners:
            return {source.name for source in own}
        newly = set(filter(None, owners)) - stale
        stale |= newly
        changed = {file for file, names in imports.items() if names & newly}
    return stale


def _owner(path: Path, sources: Collection[Source]) -> str | None:
    return next((source.name for source in sources if source.code and path.is_relative_to(source.code)), None)


def _imported_names(file: Path) -> set[str]:
    """May have too many, which costs only a restart."""
    try:
        found = _IMPORTED.findall(file.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return set()
    return {name for groups in found for name in re.findall(r"[\w-]+", " ".join(groups))}


def _settings_files(settings: Settings) -> list[Path]:
    return [settings.file, *(settings.project / name for name in ("toolsets.py", ".env", lock_file.NAME))]


def _server_scripts(settings: Settings) -> Iterator[tuple[str, Path]]:
    """Each with its sandbox."""
    for name, section in settings.sandboxes.items():
        yield from ((name, path) for path in code_files.of_command(section.get("command", ()), settings.project))


def _code_files(settings: Settings) -> Iterator[Path]:
    folders = (*discovery.user_tool_folders(settings), settings.project / "plugins")
    entries = [entry for folder in folders for entry in code_files.entries(folder)]
    for path in (*map(Path, python_path.of_every_sandbox(settings).code), *entries):
        yield from code_files.at(path)
