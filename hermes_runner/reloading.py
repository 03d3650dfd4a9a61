"""`--reload`: watches a project's files, and swaps in new sandboxes for those that changed."""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

from hermes_runner import discovery
from hermes_runner.config.settings import Settings
from hermes_runner.engine import Engine
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.sandboxes import Sandbox, Sandboxes

_PERIOD = 0.25  # a few hundred stats cost less than a millisecond, and work on every file system
_WATCHED = (".py", ".yaml", ".yml")

Stamps = dict[Path, tuple[int, int, int]]


class Reloader:
    def __init__(self, engine: Engine, read_settings: Callable[[], Settings]) -> None:
        self._engine = engine
        self._read_settings = read_settings
        self._applied = _stamps(engine.settings)
        self._stopping = threading.Event()

    def start(self) -> Callable[[], None]:
        """Returns the function that stops it."""
        threading.Thread(target=self._watch, name="hermes-runner reloader", daemon=True).start()
        return self._stopping.set

    def _watch(self) -> None:
        seen = tried = self._applied
        while not self._stopping.wait(_PERIOD):
            previous, seen = seen, _stamps(self._engine.settings)
            if seen == tried or seen != previous:  # an editor may be half-way through saving
                continue
            tried = seen
            try:
                self._reload({path for path, _ in seen.items() ^ self._applied.items()})
                self._applied = seen
            except RunnerError as error:
                self._warn(f"Not reloaded, so the tools stay as they were. {error}")

    def _reload(self, changed: set[Path]) -> None:
        engine, old = self._engine, self._engine.sandboxes
        new = engine.find_sandboxes(self._read_settings())
        kept = [sandbox for sandbox in list(old.tried.values()) if _untouched(sandbox, new, changed)] if old else []
        kept_names = {sandbox.name for sandbox in kept if new.carry_over(sandbox)}
        try:
            catalog = engine.survey(new)
            if fatal := [str(problem) for problem in catalog.problems if problem.stops_run]:
                raise ConfigError(" ".join(fatal))
        except RunnerError:
            for name in new.tried.keys() - kept_names:
                new.tried[name].workers.drain()
            raise
        known = engine.catalog.problems
        engine.adopt(new, catalog)
        self._warn(f"Reloaded after a change to {', '.join(sorted(path.name for path in changed)[:5])}.")
        for problem in catalog.problems:
            if problem.is_error or problem not in known:
                self._warn(str(problem))

    def _warn(self, message: str) -> None:
        if not self._stopping.is_set():
            self._engine.warn(message)


def _untouched(sandbox: Sandbox, new: Sandboxes, changed: set[Path]) -> bool:
    """Whether its workers, and so its state, can stay. Any library may be one that it imports."""
    if sandbox.source.origin is discovery.Origin.BUILTIN:
        return True
    for path in changed - {new.settings.file, new.settings.project / "toolsets.py", new.settings.project / ".env"}:
        owner = next((source for source in new.sources.values() if path.is_relative_to(source.code)), None)
        if owner is None or owner.name == sandbox.name or _mentions(sandbox.source.path, owner.name):
            return False
    return True


def _mentions(file: Path, name: str) -> bool:
    with contextlib.suppress(OSError):
        return any(b"import" in line and os.fsencode(name) in line for line in file.read_bytes().splitlines())
    return False


def _stamps(settings: Settings) -> Stamps:
    paths = [settings.file, settings.project / "toolsets.py", settings.project / ".env"]
    for top in (*discovery.user_tool_folders(settings), settings.project / "plugins"):
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
            paths += (Path(folder, name) for name in names if name.endswith(_WATCHED) and not name.startswith("."))
    stamps = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return stamps
