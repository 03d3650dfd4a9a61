"""Where a project's uv.toml and pyproject.toml say that Python packages come from.

Without these, a name would mean whatever PyPI has under it, which anyone can publish.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermes_runner.config.reader import read_toml
from hermes_runner.errors import ConfigError

_PLACES = ("index-url", "extra-index-url", "find-links")
# Which packages uv takes, and from where. Other settings can name programs to run, files to write and code to build.
_SETTINGS = (
    *(*_PLACES, "index", "no-index", "index-strategy", "exclude-newer", "exclude-newer-package"),
    *("keyring-provider", "native-tls", "system-certs", "allow-insecure-host"),
)

Table = dict[str, Any]


@dataclass
class Indexes:
    files: list[Path] = field(default_factory=list)
    settings: Table = field(default_factory=dict)  # as in uv.toml, with absolute paths
    sources: dict[str, list[Table]] = field(default_factory=dict)  # by normalized name

    def fingerprint(self, folder: Path) -> str:
        """A digest of the settings that decide where the packages in `folder` would come from."""
        listed = self.settings.get("index", [])
        sources = {name: self.sources[name] for name in installed(folder) if name in self.sources}
        named = [source.get("index") for each in sources.values() for source in each]
        used = [index for index in listed if not index.get("explicit") or index.get("name") in named]
        places = [self.settings.get(key) for key in (*_PLACES, "no-index")]
        return digest(list(filter(None, [*places, used, sources])))

    def _add(self, table: Table, folder: Path) -> None:
        """What was added before goes first."""
        for part in (table.get("pip", {}), table):
            for key in (key for key in _SETTINGS if key in part):
                value = _with_absolute_paths(key, part[key], folder)
                if key == "index":
                    self._add_indexes(value)
                elif isinstance(value, list):
                    self.settings.setdefault(key, []).extend(value)
                else:
                    self.settings.setdefault(key, value)
        for name, source in table.get("sources", {}).items():
            self.sources.setdefault(normalized(name), [*map(dict, source if isinstance(source, list) else [source])])

    def _add_indexes(self, more: list[Table]) -> None:
        """In one file, uv allows one index of a name, and one default."""
        listed = self.settings.setdefault("index", [])
        for index in more:
            if "name" in index and index["name"] in [each.get("name") for each in listed]:
                continue
            if not (index.get("default") and any(each.get("default") for each in listed)):
                listed.append(index)
            elif "name" in index:
                listed.append({**index, "default": False, "explicit": True})


def of_project(project: Path) -> Indexes:
    """Read uv's settings from the nearest folder that has them, and its workspace's root. Raises ConfigError."""
    found = Indexes()
    for folder in (project, *project.parents):
        tables = dict(_tables_in(folder))
        if found.files and not any("workspace" in table for table in tables.values()):
            continue
        for file, table in tables.items():
            found.files.append(file)
            try:
                found._add(table, folder)
            except (AttributeError, KeyError, TypeError, ValueError):
                raise ConfigError(
                    f"{file} has indexes or sources that aren't as uv takes them. Try `uv lock`."
                ) from None
        if any("workspace" in table for table in tables.values()):
            break
    return found


def _tables_in(folder: Path) -> Iterator[tuple[Path, Table]]:
    if os.path.isfile(file := folder / "uv.toml"):
        yield file, read_toml(file)
    if os.path.isfile(file := folder / "pyproject.toml"):
        match read_toml(file):
            case {"tool": {"uv": dict(table)}}:
                yield file, table


def _with_absolute_paths(key: str, value: Any, folder: Path) -> Any:
    def absolute(place: str) -> str:
        return place if re.match(r"[a-z]+:", place, re.IGNORECASE) else str(folder / place)

    if key == "index":
        return [{**index, "url": absolute(index["url"])} for index in value]
    if key in _PLACES:
        return [*map(absolute, value)] if isinstance(value, list) else absolute(value)
    return value


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(folder: Path) -> list[str]:
    return sorted(normalized(path.name.partition("-")[0]) for path in folder.glob("*.dist-info"))


def digest(places: list[Any]) -> str:
    """A sandbox can read it, and a password can change, so no password goes into it. Empty if there are no places."""
    text = re.sub(r'://[^/"]*@', "://", json.dumps(places, sort_keys=True, default=str))
    return hashlib.sha256(text.encode()).hexdigest()[:16] if places else ""
