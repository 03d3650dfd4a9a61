"""Tells whether a sandbox's code is as it was when it was pinned, without running it."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.project import code_files, discovery, python_path
from hermes_runner.project.discovery import Source

_LARGEST_READ = 4 * 1024 * 1024


class CodeDigests:
    """A change that these miss, as in an installed package, is found when the sandbox's worker starts."""

    def __init__(self, settings: Settings, sources: Mapping[str, Source]) -> None:
        self._settings = settings
        self._sources = sources
        self._of_python_path = functools.cache(self._read_python_path)

    def of(self, source: Source, config: SandboxConfig) -> str:
        parts = [
            repr([config.command, config.imports, config.prefix, sorted(config.set_env.items())]),
            _of_files(self._own_files(source, config)),
            self._of_libraries if source.is_tool_file else "",
            self._of_python_path(config.python_path),
        ]
        return hashlib.sha256("\n".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:16]

    def _own_files(self, source: Source, config: SandboxConfig) -> Iterator[Path]:
        if source.code:
            yield from code_files.at(source.code)
        yield from code_files.of_command(config.command, self._settings.project)

    @functools.cached_property
    def _of_libraries(self) -> str:
        """The files in the tools folders that register nothing. Any tool file may import them."""
        owned = {source.code for source in self._sources.values()}
        folders = discovery.user_tool_folders(self._settings)
        entries = (entry for folder in folders for entry in code_files.entries(folder) if entry not in owned)
        return _of_files(file for entry in entries for file in code_files.at(entry))

    def _read_python_path(self, written: tuple[str, ...]) -> str:
        paths = map(Path, python_path.resolve(self._settings, written).code)
        return _of_files(file for path in paths for file in code_files.at(path))


def _of_files(files: Iterable[Path]) -> str:
    """The same on any checkout, wherever it is and whichever line endings it has."""
    return " ".join(sorted(hashlib.sha256(_content(file).replace(b"\r\n", b"\n")).hexdigest() for file in files))


def _content(file: Path) -> bytes:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:  # a FIFO mustn't stop the start
            return opened.read(_LARGEST_READ) or b""
    except OSError:
        return b""
