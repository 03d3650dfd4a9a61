"""Tells whether a sandbox's code is as it was when it was pinned, without running it."""

import functools
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.project import code_files, layout, python_path, scan
from hermes_runner.project.lock_file import Pin
from hermes_runner.project.scan_typed import TypedTool
from hermes_runner.sources import discovery
from hermes_runner.sources.source import Source

_LARGEST_READ = 4 * 1024 * 1024


class CodeDigests:
    """A change that these miss, as in an installed package, is found when the sandbox's worker starts."""

    def __init__(self, settings: Settings, sources: Mapping[str, Source]) -> None:
        self._settings = settings
        self._sources = sources
        self._of_python_path = functools.cache(self._read_python_path)

    def of(self, source: Source, config: SandboxConfig) -> str:
        parts = [
            repr(source.pinned_settings(config)),
            _of_files(source.pinned_files(config, self._settings.project)),
            self._of_libraries if source.imports_libraries else "",
            self._of_python_path(config.python_path),
        ]
        return hashlib.sha256("\n".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:16]

    @functools.cached_property
    def _of_libraries(self) -> str:
        """The files in the tools folders that register nothing. Any tool file may import them."""
        owned = {source.code for source in self._sources.values()}
        folders = layout.user_tool_folders(self._settings)
        entries = (entry for folder in folders for entry in code_files.entries(folder) if entry not in owned)
        return _of_files(file for entry in entries for file in code_files.at(entry))

    def _read_python_path(self, written: tuple[str, ...]) -> str:
        paths = map(Path, python_path.resolve(self._settings, written).code)
        return _of_files(file for path in paths for file in code_files.at(path))


def _of_files(files: Iterable[Path]) -> str:
    """The digest is the same on any checkout, wherever it is and whichever line endings it has."""
    return " ".join(sorted(hashlib.sha256(_content(file).replace(b"\r\n", b"\n")).hexdigest() for file in files))


def _content(file: Path) -> bytes:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:  # a FIFO mustn't stop the start
            return opened.read(_LARGEST_READ) or b""
    except OSError:
        return b""


def find_sources(settings: Settings, lock: Mapping[str, Pin]) -> tuple[dict[str, Source], set[str]]:
    """Returns the sources, and the names of those whose pins say all that loading them would. Those aren't parsed."""
    sources = discovery.find_sources(settings, unscanned=lock)
    digests = CodeDigests(settings, sources)
    unchanged = set()
    for name, pin in lock.items():
        source = sources.get(name)
        if source is None or source.is_builtin:
            continue
        if _says_all(pin, source) and pin.code == digests.of(source, source.config(settings)):
            unchanged.add(name)
        sources[name] = source.with_claims(_claims_of(pin) if name in unchanged else None)
    return sources, unchanged


def _says_all(pin: Pin, source: Source) -> bool:
    traits = [tool.traits for tool in pin.tools.values()]
    may_be_server = source.is_toolset and (not traits or any(each.is_async for each in traits))
    lacks_server = may_be_server and pin.servers is None  # Version 1 didn't record them.
    return not (lacks_server or pin.masked or any(each.conditional for each in traits))


def _claims_of(pin: Pin) -> scan.Claims:
    tools = pin.tools
    typed = (
        TypedTool(name, tool.toolset, tool.traits.is_async) for name, tool in tools.items() if tool.traits.declared
    )
    return scan.Claims(
        tools=frozenset(tools),
        toolsets=frozenset(tool.toolset for tool in tools.values()),
        overrides=any(tool.traits.override for tool in tools.values()),
        typed=tuple(typed),
    )
