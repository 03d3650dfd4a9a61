"""What was adopted, for `--undo`. It can hold tokens, so it is private, and in the state folder."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project import state

_VERSION = 1


@dataclass(frozen=True)
class Change:
    """What one key held before, and what it was given. None stands for a key that isn't there."""

    keys: tuple[str, ...]  # They start from the server's entry.
    before: Any = field(repr=False)
    after: Any = field(repr=False)
    spelling: str | None = field(repr=False)  # This is `before` as it was written.
    is_of_name: bool = False  # It was the key's name that changed, and not its value.


@dataclass(frozen=True)
class Adoption:
    file: str  # This is the client's file.
    keys: tuple[str, ...]  # They lead to the server's entry.
    project: str
    sandbox: str
    command: str  # This is a digest of the server's own. Only the same command can come back to the sandbox's home.
    section: dict[str, Any]
    changes: tuple[Change, ...]
    time: float
    is_undone: bool = False  # It is kept, since another branch or copy of the file may still have the entry.
    version: int = _VERSION

    def is_of(self, file: Path) -> bool:
        return os.path.realpath(file) == os.path.realpath(self.file)


class _Versioned(TypedDict):
    version: int


def read() -> list[Adoption]:
    """The latest is first. Raises ConfigError."""
    adoptions = []
    for file in state.usual().adopted.glob("*-*/*.json"):
        try:
            data = file.read_bytes()
            if (version := msgspec.json.decode(data, type=_Versioned)["version"]) != _VERSION:
                raise ConfigError(f"{file} is of version {version}, and this runner reads {_VERSION}. Upgrade it.")
            adoptions.append(msgspec.json.decode(data, type=Adoption))
        except (OSError, msgspec.DecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise ConfigError(f"{file} can't be read: {reason}. Without it, that server can't be restored.") from None
    return sorted(adoptions, key=lambda adoption: -adoption.time)


def keep(adoption: Adoption) -> None:
    file = state.usual().adoption(Path(adoption.project), adoption.sandbox)
    _write_private(file, msgspec.json.format(msgspec.json.encode(adoption)))


def has_files(folder: Path) -> bool:
    return any(files for _, _, files in os.walk(folder))


def back_up(path: Path, data: bytes) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}-{path.name.lstrip('.')}"
    backup = state.usual().adopted / "backups" / name
    _write_private(backup, data)
    return backup


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Two runs at once could choose one name for two sandboxes. Raises RunnerError."""
    own_state, trouble = state.writable()
    if trouble:  # A temporary folder would lose the record, and the packages too.
        raise RunnerError(f"{state.usual().root} can't be written. Set HERMES_RUNNER_HOME to a folder that can.")
    with open(own_state.adopted / ".lock", "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunnerError("Another adoption is under way. Wait for it to end.") from None
        yield


def _write_private(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            descriptor, draft = tempfile.mkstemp(dir=folder)
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
    except OSError as error:
        raise RunnerError(f"{path} can't be written: {error.strerror}.") from None
