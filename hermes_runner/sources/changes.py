"""Notices edits to a project's files, and works out whose code they may have changed."""

import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hermes_runner.config.settings import Settings
from hermes_runner.project import code_files, layout, lock_file, python_path
from hermes_runner.project.state import StateFolder
from hermes_runner.sources.source import Source
from hermes_sandbox.system import private_files

# `tools.x`, `from .x`, and `from tools import a, x`, which brackets may spread over lines.
_IMPORTED = re.compile(r"\btools\.([\w-]+)|\bfrom\s+\.+(\w+)|\bfrom\s+(?:tools|\.+)\s+import\s*(\([^)]*|.*)")

Stamps = dict[Path, tuple[int, int, int]]


def stamps(settings: Settings, state: StateFolder) -> Stamps:
    """A file's stamp changes whenever the file does."""
    pattern = state.packages(settings.project, "*")
    synced = pattern.parent.parent.glob(f"*/{pattern.name}")
    venv = filter(None, [layout.project_packages(settings.project)])
    scripts = (path for _, path in _server_scripts(settings))
    found = dict.fromkeys(_credentials(settings), (0, 0, 0))  # It matters only whether these exist.
    for path in (*_settings_files(settings), *_code_files(settings), *scripts, *synced, *venv):
        with contextlib.suppress(OSError):
            status = path.stat()
            found[path] = (status.st_ino, status.st_size, status.st_ctime_ns)  # `cp -p` keeps mtime.
    return found


def stale_sandboxes(changed: set[Path], settings: Settings, sources: list[Source], state: StateFolder) -> set[str]:
    """The sandboxes whose code or packages may be among the changed files."""
    synced = {path for path in changed if _is_synced(path, settings, state)}
    scripts = list(_server_scripts(settings))
    files = list(_code_files(settings))
    only_scripts = {path for _, path in scripts} - set(files)
    # A credential changes the policy of those who must not read it, and that is what replaces their workers.
    credentials = {path for path in changed if private_files.is_credential(path.name)} - set(files)
    code = changed - synced - only_scripts - credentials - set(_settings_files(settings))
    stale = _touched_by(code, sources, files)
    return stale | {path.parent.name for path in synced} | {name for name, path in scripts if path in changed}


def describe(changed: set[Path], settings: Settings, state: StateFolder) -> str:
    names = {
        f"the packages of {path.parent.name}" if _is_synced(path, settings, state) else path.name for path in changed
    }
    return ", ".join(sorted(names)[:5])


def _is_synced(path: Path, settings: Settings, state: StateFolder) -> bool:
    return path == state.packages(settings.project, path.parent.name)


def _touched_by(changed: set[Path], sources: list[Source], files: list[Path]) -> set[str]:
    """The sandboxes that own one of these files, or import one that does. Any of them may import any library."""
    own = [source for source in sources if not source.is_builtin]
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
    """The set may have too many names, which costs only a restart."""
    try:
        found = _IMPORTED.findall(file.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return set()
    return {name for groups in found for name in re.findall(r"[\w-]+", " ".join(groups))}


def _settings_files(settings: Settings) -> list[Path]:
    files = [settings.file, *(settings.project / name for name in ("toolsets.py", ".env", lock_file.NAME))]
    if settings.runner.ca_bundle:
        files.append(Path(settings.path(settings.runner.ca_bundle)))
    return files


def _credentials(settings: Settings) -> Iterator[Path]:
    folders = (*layout.user_tool_folders(settings), *python_path.of_every_sandbox(settings).code)
    return map(Path, private_files.credentials(map(str, folders)))


def _server_scripts(settings: Settings) -> Iterator[tuple[str, Path]]:
    """Yields each script after the name of its sandbox."""
    for name, section in settings.sandboxes.items():
        yield from ((name, path) for path in code_files.of_command(section.get("command", ()), settings.project))


def _code_files(settings: Settings) -> Iterator[Path]:
    folders = (*layout.user_tool_folders(settings), settings.project / "plugins")
    entries = [entry for folder in folders for entry in code_files.entries(folder)]
    for path in (*map(Path, python_path.of_every_sandbox(settings).code), *entries):
        yield from code_files.at(path)
