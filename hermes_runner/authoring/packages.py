"""Installs what each sandbox's header or command names into a folder of its own, with `wheels`, `uvx` or `npm`.

A header is untrusted, so it gives nothing but names and versions. The project's settings and the operator's say where
those come from.
"""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hermes_runner.authoring import npm, pip_settings, uvx, wheels
from hermes_runner.authoring.builds import Build
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project import indexes, python_path, requirements
from hermes_runner.project.command import installers, launch
from hermes_runner.project.command.installers import CommandError, Installer, Packaged
from hermes_runner.project.command.node_project import NodeProject
from hermes_runner.project.indexes import Indexes
from hermes_runner.project.requirements import Header, HeaderError
from hermes_runner.project.state import StateFolder
from hermes_runner.sources import discovery
from hermes_runner.sources.source import Source
from hermes_sandbox.policy import is_within

# To PEP 508 `x.zip` is a name and `x===../y` has a version, but uv may take either for a path.
_ARCHIVE = re.compile(r"\.(whl|zip|egg|tar|t[gbxl]z2?|gz|bz2|xz|lz|lzma|zst)$", re.IGNORECASE)
_PLAIN = re.compile(r"""[A-Za-z0-9][\w.\[\],<>=!~*+-]*(; [\w .,<>=!~*+()"'-]+)?""", re.ASCII)

Progress = Callable[[str], None]


class InstallResult(StrEnum):
    INSTALLED = "installed"
    UNCHANGED = "up to date"
    OWN = "already there"
    REMOVED = "removed"
    FAILED = "failed"


@dataclass(frozen=True)
class Synced:
    sandbox: str
    result: InstallResult
    detail: str


def sync(
    settings: Settings, state: StateFolder, upgrade: bool, progress: Progress, only: str | None = None
) -> Iterator[Synced]:
    """Sync each sandbox that has or had packages. One that fails keeps what it had, and stops no other."""
    sources = discovery.find_sources(settings)
    root = state.packages(settings.project, "any").parent.parent
    try:
        with _locked(root):
            for name in [only] if only else sorted({*sources, *(path.name for path in root.glob("[!.]*"))}):
                folder = state.packages(settings.project, name)
                source = sources.get(name)
                shown = source.shown(settings.project) if source else name
                try:
                    command = settings.sandboxes.get(name, {}).get("command")
                    server = installers.packaged(installers.with_home(command)) if command else None
                    if server and server.installer is Installer.NPX:
                        yield _sync_npx(name, server, folder, settings, shown, upgrade, progress)
                    elif server:
                        result = _sync_uvx(name, server, folder, settings, shown, upgrade, progress)
                        yield Synced(name, result, ", ".join(server.packages))
                    else:
                        header = source.requirements() if source else Header()
                        if done := _sync_one(header, folder, settings, shown, upgrade, progress):
                            yield Synced(name, done, ", ".join(header.dependencies) or "it declares no packages now")
                except HeaderError as error:
                    yield Synced(
                        name, InstallResult.FAILED, f"{(source or Source).requirements_place} of {shown} {error}"
                    )
                except (CommandError, ConfigError) as error:
                    yield Synced(
                        name, InstallResult.FAILED, f"Nothing was installed for {shown}: {error}".removesuffix(".")
                    )
                except subprocess.CalledProcessError:
                    reason = "uv says why above. Only wheels are installed, since a source build runs code unconfined"
                    yield Synced(name, InstallResult.FAILED, f"The packages of {shown} were not installed. {reason}")
    except OSError as error:
        raise RunnerError(f"Packages can't be installed in {root}: {error}.") from None


def _sync_one(
    header: Header, folder: Path, settings: Settings, shown: str, upgrade: bool, progress: Progress
) -> InstallResult | None:
    _check_python(header.requires_python)
    wanted = [_plain_requirement(text) for text in header.dependencies]
    if not wanted:
        return _remove(folder)
    if header.names_index:
        raise HeaderError(
            "says in [tool.uv] where its packages come from, which a tool's own file may not choose. Move its indexes "
            "and sources to the project's pyproject.toml"
        )
    places = indexes.of_project(settings.project)
    if not upgrade and _is_current(folder, header.dependencies, places.fingerprint(folder)):
        return InstallResult.UNCHANGED
    with _replacement(folder) as new:
        progress(f"Installing for {shown}: {', '.join(wanted)}")
        wheels.install(wanted, new, _for_uv(places, settings), upgrade, progress)
        requirements.record(new, header.dependencies, places.fingerprint(new))
    return InstallResult.INSTALLED


def _sync_uvx(
    name: str, server: Packaged, folder: Path, settings: Settings, shown: str, upgrade: bool, progress: Progress
) -> InstallResult:
    places = indexes.of_project(settings.project)
    is_current = _is_current(folder, server.record, places.fingerprint(installers.site_packages(folder)))
    if not upgrade and is_current and (folder / "bin/python").exists():  # Its Python may have been removed.
        return InstallResult.UNCHANGED
    try:
        wanted = [
            text if installers.repository(Installer.UVX, text) else _plain_requirement(text) for text in server.packages
        ]
    except HeaderError as error:
        raise CommandError(f"it {error}") from None
    chosen = server
    if "/" in server.python:  # uv starts it unconfined.
        chosen = replace(server, python=settings.path(server.python))
        _require_out_of_reach([Path(chosen.python)], settings)
    with _replacement(folder) as new:
        progress(f"Installing for {shown}: {', '.join(server.packages)}")
        uvx.install(chosen, wanted, new, _for_uv(places, settings), upgrade, Build(name, settings, progress))
        launch.installed_program(server, new)
        requirements.record(new, server.record, places.fingerprint(installers.site_packages(new)))
    return InstallResult.INSTALLED


def _sync_npx(
    name: str, server: Packaged, folder: Path, settings: Settings, shown: str, upgrade: bool, progress: Progress
) -> Synced:
    cwd = Path(os.path.realpath(settings.path(settings.sandboxes[name].get("cwd") or ".")))
    project = NodeProject(settings.project, cwd)
    if own := project.program(server):
        _remove(folder)
        return Synced(name, InstallResult.OWN, str(own).removeprefix(f"{settings.project}/"))
    if not upgrade and _is_current(folder, server.record, project.fingerprint()):
        return Synced(name, InstallResult.UNCHANGED, ", ".join(server.packages))
    _require_out_of_reach(project.npmrc_files, settings)
    with _replacement(folder) as new:
        progress(f"Installing for {shown}: {', '.join(server.packages)}")
        npm.install(server, new, project, Build(name, settings, progress))
        launch.installed_program(server, new)
        requirements.record(new, server.record, project.fingerprint())
    return Synced(name, InstallResult.INSTALLED, ", ".join(server.packages))


def _for_uv(places: Indexes, settings: Settings) -> Indexes:
    _require_out_of_reach(places.files, settings)
    return replace(places, settings=pip_settings.added_to(places.settings, settings.project))


def _require_out_of_reach(files: list[Path], settings: Settings) -> None:
    writable = [os.path.realpath(settings.path(written)) for written in python_path.written_to(settings)]
    for file in files:
        if is_within(str(file), writable) or is_within(os.path.realpath(file), writable):
            raise CommandError(f"a sandbox can change {file}, and so where packages come from. Move it out of reach")


def _is_current(folder: Path, wanted: tuple[str, ...], fingerprint: str) -> bool:
    return (requirements.synced(folder), requirements.synced_from(folder)) == (wanted, fingerprint)


@contextlib.contextmanager
def _replacement(folder: Path) -> Iterator[Path]:
    """A path to fill, which takes the folder's place if nothing is raised. No sandbox can read what lies beside it."""
    with tempfile.TemporaryDirectory(dir=folder.parent.parent, prefix=".sync-") as staging:
        yield Path(staging, "new")
        _swap(Path(staging, "new"), folder, Path(staging, "old"))


def _remove(folder: Path) -> InstallResult | None:
    if not folder.exists():
        return None
    with tempfile.TemporaryDirectory(dir=folder.parent.parent, prefix=".sync-") as staging:
        folder.rename(Path(staging, "old"))
    with contextlib.suppress(OSError):  # it may hold another Python's packages
        folder.parent.rmdir()
    return InstallResult.REMOVED


def _check_python(required: str) -> None:
    try:
        allowed = SpecifierSet(required)
    except ValueError:
        raise HeaderError(f'has requires-python = {required[:100]!r}, which should look like ">=3.11"') from None
    version = "{}.{}.{}".format(*sys.version_info)
    if not allowed.contains(version):
        raise HeaderError(f"requires Python {allowed}, and the runner is on {version}. Change one or the other")


def _plain_requirement(text: str) -> str:
    """Rewrite the requirement as `packaging` does, so that uv reads exactly what was checked."""
    with contextlib.suppress(ValueError, RecursionError):
        requirement = Requirement(text)
        if not requirement.url and not _ARCHIVE.search(requirement.name) and _PLAIN.fullmatch(str(requirement)):
            return str(requirement)
    raise HeaderError(
        f'lists {text[:100]!r}, which is not a name and a version, such as "requests>=2.32". URLs, paths and options '
        "are refused, since they can run code outside a sandbox. For wheels in a folder, set UV_FIND_LINKS"
    )


def _swap(new: Path, folder: Path, old: Path) -> None:
    folder.parent.mkdir(exist_ok=True)
    try:
        with contextlib.suppress(FileNotFoundError):
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[None]:
    root.mkdir(0o700, exist_ok=True)
    with open(root / ".lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for litter in root.glob(".sync-*"):  # A sync that was killed leaves these.
            shutil.rmtree(litter, ignore_errors=True)
        yield
