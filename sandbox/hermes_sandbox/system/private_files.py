"""Finds the files that lie beside code, and that a right to import that code must not open."""

import os
import re
from collections.abc import Iterable, Iterator

from hermes_sandbox.policy import Policy, is_within
from hermes_sandbox.system import system_paths

_CREDENTIALS = re.compile(
    r"\.env.*|.*\.env|\.(dev\.vars|netrc|npmrc|pypirc|pgpass|git|git-credentials|ssh|aws)|id_(rsa|ecdsa|ed25519)"
    r"|\.?(credentials|secrets?|token|client_secret.*|service[-_]account.*)\.(json|ya?ml|toml|ini|txt|pickle)",
    re.IGNORECASE,
)
_MODULE_ENDINGS = (".py", ".pyc", ".so")
# What an installer made is public, and can have a hundred thousand files.
_INSTALLED = re.compile(r"node_modules|(site|dist)-packages|python3\.\d+t?|__pycache__")


def hidden_by(policy: Policy) -> list[str]:
    """What the policy leaves out of `read`, as the folders are now."""
    in_tools = (path for folder in policy.tool_folders for path in _below(folder, has_tools=True))
    # Code that it is told to import brings its data along. Only its own folder, or a grant, brings credentials.
    found = [*(path for path in in_tools if not is_within(path, policy.libraries)), *credentials(policy.libraries)]
    return [path for path in found if not is_within(path, policy.opened)]


def code_folders(policy: Policy) -> list[str]:
    """Where a credential is likely to be put later. A worker can read only what these had when it started."""
    exempt = (*policy.opened, *system_paths.readable())
    found = [path for path in policy.tool_folders if os.path.isdir(path) and not _is_installed(path)]
    found += [inner for path in found for inner in _code_below(path)]
    # A library may have thousands of files, and each that is allowed by itself slows a worker's start.
    if not policy.one_program:  # A server's folders are its own, and it couldn't be told why a file is closed.
        found += [path for path in policy.libraries if _has_code(path) or _has_package(path)]
    return [path for path in found if not is_within(path, exempt)]


def is_open_to_new_worker(path: str, policy: Policy) -> bool:
    """Whether a file that a worker was refused is only too new for it."""
    if not is_within(path, (*policy.tool_folders, *policy.libraries)):
        return False
    if "\0" in path or path != os.path.realpath(path) or not os.access(path, os.R_OK):  # The path is the worker's word.
        return False
    return is_within(path, code_folders(policy)) and not is_within(path, [*policy.hidden, *hidden_by(policy)])


def is_credential(name: str) -> bool:
    return bool(_CREDENTIALS.fullmatch(name))


def credentials(folders: Iterable[str]) -> list[str]:
    """Find credential files by their names, at any depth."""
    return [path for folder in folders for path in _below(folder, has_tools=False)]


def _is_installed(path: str) -> bool:
    return any(map(_INSTALLED.fullmatch, path.split("/")))


def _has_code(folder: str) -> bool:
    return not _is_installed(folder) and any(each.name.endswith((".py", "package.json")) for each in _entries(folder))


def _has_package(folder: str) -> bool:
    """It may be below folders that have only folders, as in src/google/cloud/storage/."""
    inner = [] if _is_installed(folder) else _entries(folder)
    return any(
        _has_code(path) or (all(each.is_dir() for each in _entries(path)) and _has_package(path))
        for path in (entry.path for entry in inner if entry.is_dir(follow_symlinks=False))
    )


def _code_below(folder: str) -> Iterator[str]:
    for entry in () if _is_installed(folder) else _entries(folder):
        if entry.is_dir(follow_symlinks=False) and _has_code(entry.path):
            yield entry.path
            yield from _code_below(entry.path)


def _below(folder: str, has_tools: bool) -> Iterator[str]:
    if _INSTALLED.fullmatch(os.path.basename(folder)):
        return
    for entry in _entries(folder):
        if is_credential(entry.name):
            yield entry.path
        elif has_tools and os.path.isfile(f"{entry.path}/tool.py") and not entry.is_symlink():
            yield from _all_but_modules(entry.path)
        elif entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path, has_tools=False)


def _all_but_modules(folder: str) -> list[str]:
    """Everything in the folder but its modules, or the folder itself if it has none."""
    entries, private = _entries(folder), []
    for entry in entries:
        if is_credential(entry.name):
            private.append(entry.path)
        elif not entry.is_dir(follow_symlinks=False):
            private += [] if entry.name.endswith(_MODULE_ENDINGS) else [entry.path]
        elif entry.name != "__pycache__":
            private += [entry.path] if entry.name == "node_modules" else _all_but_modules(entry.path)
    return [folder] if private == [entry.path for entry in entries] else private


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """List a folder in a fixed order, since a reload compares policies."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:  # it is a file, or no tool could list it either
        return []
