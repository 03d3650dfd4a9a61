"""Remembers which answers to pauses have been used, so that one yes is one run however often it is resumed."""

import contextlib
import sqlite3
from pathlib import Path

KEPT = 100_000
_BUSY_TIMEOUT = 5.0


class UnrecordedError(Exception):
    pass


def use(file: Path, key: str) -> bool:
    """Whether this is the key's first use, on any runner that has the file. Raises UnrecordedError.

    Keys sort by age, and only the latest are kept. One that is older than all of those may have been used and
    forgotten, so it is refused too.
    """
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(file, _BUSY_TIMEOUT)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("CREATE TABLE IF NOT EXISTS used (key TEXT PRIMARY KEY) WITHOUT ROWID")
            is_new = database.execute("INSERT OR IGNORE INTO used VALUES (?)", [key]).rowcount == 1
            excess = "SELECT key FROM used ORDER BY key DESC LIMIT 1 OFFSET ?"
            database.execute(f"DELETE FROM used WHERE key <= ({excess})", [KEPT])
            return is_new and database.execute("SELECT 1 FROM used WHERE key = ?", [key]).fetchone() is not None
    except (OSError, sqlite3.Error) as error:
        raise UnrecordedError(f"{file}: {error}") from None
