"""Where the runner keeps its own files: status, logs, homes, packages, scratch, approvals and what was adopted."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

from hermes_runner.errors import RunnerError
from hermes_sandbox import platform


@dataclass(frozen=True)
class StateFolder:
    root: Path

    @property
    def runners(self) -> Path:
        return self.root / "runners"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    @property
    def adopted(self) -> Path:
        return self.root / "adopted"

    @property
    def folders(self) -> tuple[Path, ...]:
        others = (self.root / name for name in ("homes", "packages", "approvals"))
        return (self.runners, self.logs, self.scratch, self.adopted, *others)

    def log(self, project: Path) -> Path:
        return self.logs / f"{project_key(project)}.jsonl"

    def used_answers(self, project: Path) -> Path:
        return self.root / "approvals" / f"{project_key(project)}.v1.sqlite"

    def home(self, project: Path, sandbox: str) -> Path:
        return Path(f"{self.root}/homes/{project_key(project)}/{sandbox}")

    def adoption(self, project: Path, sandbox: str) -> Path:
        """This file exists if `hermes adopt` made the sandbox."""
        return self.adopted / project_key(project) / f"{sandbox}.json"

    def packages(self, project: Path, sandbox: str) -> Path:
        return Path(f"{self.root}/packages/{project_key(project)}/{sandbox}/{sys.implementation.cache_tag}")


@functools.lru_cache
def project_key(project: Path) -> str:
    """Stored homes and logs are found by this, so it can never change."""
    return f"{project.name[:40]}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:16]}"


def usual() -> StateFolder:
    if chosen := os.environ.get("HERMES_RUNNER_HOME"):
        return StateFolder(Path(os.path.realpath(os.path.expanduser(chosen))))
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser(platform.STATE_HOME)
    return StateFolder(Path(os.path.realpath(base), "hermes-runner"))


def stand_in() -> StateFolder:
    """The folder to use when the usual one can't be written, as in a container with a read-only root."""
    name = f"hermes-runner-{os.geteuid()}-{zlib.crc32(os.fsencode(usual().root)):08x}"
    return StateFolder(Path(os.path.realpath(os.environ.get("TMPDIR") or "/tmp"), name))


def readable() -> list[StateFolder]:
    """Every folder in which this user's runners may have left status and logs."""
    return [usual(), *([stand_in()] if _is_private(stand_in().root) else [])]


def writable() -> tuple[StateFolder, str | None]:
    """The folder to use, and a warning if it isn't the usual one."""
    try:
        return _prepare(usual()), None
    except OSError as error:
        trouble = f"The state folder {usual().root} can't be used: {error.strerror}."
    try:
        stand_in().root.mkdir(0o700, exist_ok=True)
        if not _is_private(stand_in().root):
            raise PermissionError
        state = _prepare(stand_in())
    except OSError:
        raise RunnerError(f"{trouble} Set HERMES_RUNNER_HOME to a folder that can be written.") from None
    return state, f"{trouble} Logs and tools' homes go to {state.root} for now. HERMES_RUNNER_HOME chooses another."


def _prepare(state: StateFolder) -> StateFolder:
    state.root.mkdir(0o700, parents=True, exist_ok=True)
    for folder in state.folders:
        folder.mkdir(0o700, exist_ok=True)
    probe = state.scratch / f"{os.getpid()}-probe-{os.urandom(4).hex()}"
    probe.mkdir()
    with contextlib.suppress(FileNotFoundError):  # another runner took it for litter
        probe.rmdir()
    return state


def _is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077
