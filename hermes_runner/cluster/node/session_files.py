"""The sessions' folders in a node's state folder, and the uploads that are on their way there."""

import functools
from pathlib import Path

from hermes_runner.config.settings import Settings
from hermes_runner.project import session_homes
from hermes_runner.project.state import StateFolder
from hermes_runner.project.workspace import Workspace
from hermes_sandbox.policy import MB

_STAMP = ".placed-v1"  # It is beside the session's homes, where no tool can reach it.


class SessionFiles:
    def __init__(self, settings: Settings, state: StateFolder, scratch: str) -> None:
        self._settings = settings
        self._state = state
        self._root = Path(session_homes.root(settings, state))
        self._scratch = Path(scratch)

    def stamp(self, key: str) -> int | None:
        """When this node was given the session, if it has it. A folder that was made without Ray is the earliest."""
        try:
            return int((self._root / key / _STAMP).read_text())
        except (FileNotFoundError, ValueError):
            return 1 if (self._root / key).is_dir() else None

    def claim(self, key: str, stamp: int) -> int:
        (self._root / key).mkdir(0o700, parents=True, exist_ok=True)
        (self._root / key / _STAMP).write_text(str(stamp))
        return stamp

    def workspace(self, session: str) -> Workspace:
        return Workspace(session_homes.workspace(self._settings, self._state, session))

    def add_to_upload(self, upload: str, piece: bytes) -> None:
        """The pieces gather in a file, so that a slow upload holds neither a thread nor memory."""
        with self._staged(upload).open("ab") as file:
            file.write(piece)

    def write_file(self, session: str, path: str, upload: str) -> None:
        with self._staged(upload).open("a+b") as file:  # An empty upload has had no piece.
            self.drop_upload(upload)
            file.seek(0)
            self.workspace(session).write_file(path, iter(functools.partial(file.read, MB), b""))

    def drop_upload(self, upload: str) -> None:
        self._staged(upload).unlink(missing_ok=True)

    def _staged(self, upload: str) -> Path:
        return self._scratch / f"upload-{upload}"
