"""What a command that is run by hand keeps of the user's shell: the PATH, and a name to commit under."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence

from hermes_sandbox.policy import is_within
from hermes_sandbox.system import system_paths

_TOOLCHAINS = ("node", "python", "python3", "ruby", "go", "cargo", "java")  # People keep several versions of these.
_GIT_TIMEOUT = 5


def search_path(own_folders: Sequence[str], readable: Sequence[str]) -> list[str]:
    """The command's own folders come first, unless the user's PATH gives them a place."""
    users = _users_path(readable)
    placed = set(map(os.path.realpath, users))
    return [*(folder for folder in own_folders if os.path.realpath(folder) not in placed), *users]


def replaced_programs(path: Sequence[str], readable: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each toolchain of the user's that the sandbox can't read, and the one that it finds on `path` instead."""
    for name in _TOOLCHAINS:
        users, found = shutil.which(name), shutil.which(name, path=os.pathsep.join(path))
        if users and found and not _is_readable(users, readable):
            yield users, found


def git_identity(folder: str) -> dict[str, str]:
    """git is asked, since includes can give each folder its own. It runs unconfined, so it must be the system's."""
    git = shutil.which("git", path=os.pathsep.join(_users_path(())))
    if not git:
        return {}
    command = [git, "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
    try:
        done = subprocess.run(
            command,
            cwd=folder if os.path.isdir(folder) else "/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    entries = (entry.partition("\n") for entry in done.stdout.decode(errors="replace").split("\0"))
    return {key.removeprefix("user."): value for key, _, value in entries if value}


def _users_path(readable: Sequence[str]) -> list[str]:
    return [folder for folder in os.get_exec_path() if os.path.isabs(folder) and _is_readable(folder, readable)]


def _is_readable(path: str, readable: Sequence[str]) -> bool:
    return is_within(os.path.realpath(path), (*system_paths.readable(), *readable))
