"""`plugins.plugin_storage`: a folder and databases for a plugin, in its home."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_runner.in_worker.hermes_agent.constants import get_hermes_home

if TYPE_CHECKING:
    import sqlite3


def plugin_data_dir(name: str) -> Path:
    folder = get_hermes_home() / "plugin-data" / _one_part(name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def plugin_db(name: str, filename: str = "data.db") -> "sqlite3.Connection":
    import sqlite3

    connection = sqlite3.connect(plugin_data_dir(name) / _one_part(filename), check_same_thread=False)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def _one_part(name: str) -> str:
    if name in (".", "..") or not re.fullmatch(r"[^/\\]+", name):
        raise ValueError(f"{name!r} must be a plain name, and not a path")
    return name
