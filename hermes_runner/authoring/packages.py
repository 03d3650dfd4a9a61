"""Installs what each sandbox's header or command names into a folder of its own, with uv, or else with `npm.py`.

uv runs outside any sandbox, and a header is untrusted. So uv is given nothing but names and versions, takes only
wheels, starts only the runner's own Python, and sees none of the project's files. The operator's own uv settings, in
UV_* variables and the user's uv.toml, choose the index.
"""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hermes_runner.authoring import npm
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.project import discovery, requirements
from hermes_runner.project.command import installers, launch
from hermes_runner.project.command.installers import CommandError, Installer, Packaged
from hermes_runner.project.requirements import Header, HeaderError
from hermes_runner.project.state import State

# To PEP 508 `x.zip` is a name and `x===../y` has a version, but uv may take either for a path.
_ARCHIVE = re.compile(r"\.(whl|zip|egg|tar|t[gbxl]z2?|gz|bz2|xz|lz|lzma|zst)$", re.IGNORECASE)
_PLAIN = re.compile(r"""[A-Za-z0-9][\w.\[\],<>=!~*+-]*(; [\w .,<>=!~*+()"'-]+)?""", re.ASCII)
# uv looks upwards from its working folder for settings, and stops at a workspace's root.
_BOUNDARY = "[tool.uv.workspace]\n"
_PATH_VARIABLES = ("UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_FIND_LINKS", "SSL_CERT_FILE")

Progress = Callable[[str], None]


class Result(StrEnum):
    INSTALLED = "installed"
    UNCHANGED = "up to date"
    REMOVED = "removed"
    FAILED = "failed"


@dataclass(frozen=True)
class Synced:
    sandbox: str
    result: Result
    detail: str


def sync(settings: Settings, state: State, upgrade: bool, progress: Progress) -> Iterator[Synced]:
    """One item for each sandbox that has packages or had them. One that fails keeps what it had, and stops no other."""
    sources = discovery.find_sources(settings)
    root = state.packages(settings.project, "any").parent.parent
    try:
        with _locked(root):
            for name in sorted({*sources, *(path.name for path in root.glob("[!.]*"))}):
                folder = state.packages(settings.project, name)
                source = sources.get(name)
                shown = source.shown(settings.project) if source else name
                try:
                    command = settings.sandboxes.get(name, {}).get("command")
                    if command and (server := installers.packaged(command)):
                        result = _sync_server(server, folder, shown, upgrade, progress)
                        yield Synced(name, result, ", ".join(server.packages))
                        continue
                    header = requirements.declared(source) if source else Header()
                    done = _sync_one(header, folder, shown, upgrade, progress)
                    if done:
                        yield Synced(name, done, ", ".join(header.dependencies) or "it declares no packages now")
                except HeaderError as error:
                    yield Synced(name, Result.FAILED, f"{requirements.where(source)} of {shown} {error}")
                except CommandError as error:
                    yield Synced(name, Result.FAILED, f"Nothing was installed for {shown}: {error}")
                except subprocess.CalledProcessError:
                    reason = "uv says why above. Only wheels are installed, since a source build runs code unconfined"
                    yield Synced(name, Result.FAILED, f"The packages of {shown} were not installed. {reason}")
    except OSError as error:
        raise RunnerError(f"Packages can't be installed in {root}: {error}.") from None


def _sync_one(header: Header, folder: Path, shown: str, upgrade: bool, progress: Progress) -> Result | None:
    _check_python(header.requires_python)
    wanted = [_plain_requirement(text) for text in header.dependencies]
    if not wanted and not folder.exists():
        return None
    if wanted and not upgrade and requirements.synced(folder) == header.dependencies:
        return Result.UNCHANGED
    with tempfile.TemporaryDirectory(dir=folder.parent.parent, prefix=".sync-") as temporary:
        staging = Path(temporary)
        if not wanted:
            folder.rename(staging / "old")
            with contextlib.suppress(OSError):  # it may hold another Python's packages
                folder.parent.rmdir()
            return Result.REMOVED
        progress(f"Installing for {shown}: {', '.join(wanted)}")
        _install(wanted, staging / "new", upgrade, progress)
        requirements.record(staging / "new", header.dependencies)
        _swap(staging / "new", folder, staging / "old")
    return Result.INSTALLED


def _sync_server(server: Packaged, folder: Path, shown: str, upgrade: bool, progress: Progress) -> Result:
    if not upgrade and requirements.synced(folder) == server.record:
        return Result.UNCHANGED
    with tempfile.TemporaryDirectory(dir=folder.parent.parent, prefix=".sync-") as temporary:
        new = Path(temporary, "new")
        progress(f"Installing for {shown}: {', '.join(server.packages)}")
        if server.installer is Installer.UVX:
            _install_environment(server.packages, new, upgrade, progress)
        else:
            npm.install(server.packages, new, progress)
        launch.installed_program(server, new)
        requirements.record(new, server.record)
        _swap(new, folder, new.with_name("old"))
    return Result.INSTALLED


def _install_environment(packages: tuple[str, ...], folder: Path, upgrade: bool, progress: Progress) -> None:
    """uv is never shown the environment's own Python, since starting that would run the packages' .pth files."""
    try:
        wanted = [_plain_requirement(text) for text in packages]
    except HeaderError as error:
        raise CommandError(f"it {error}") from None
    target = folder.with_name("target")
    _install(wanted, target, upgrade, progress)
    venv.create(folder, symlinks=True)
    target.replace(installers.site_packages(folder))


def _check_python(required: str) -> None:
    try:
        allowed = SpecifierSet(required)
    except ValueError:
        raise HeaderError(f'has requires-python = {required[:100]!r}, which should look like ">=3.11"') from None
    version = "{}.{}.{}".format(*sys.version_info)
    if not allowed.contains(version):
        raise HeaderError(f"requires Python {allowed}, and the runner is on {version}. Change one or the other")


def _plain_requirement(text: str) -> str:
    """As `packaging` writes it, so that uv reads what was checked."""
    with contextlib.suppress(ValueError, RecursionError):
        requirement = Requirement(text)
        if not requirement.url and not _ARCHIVE.search(requirement.name) and _PLAIN.fullmatch(str(requirement)):
            return str(requirement)
    raise HeaderError(
        f'lists {text[:100]!r}, which is not a name and a version, such as "requests>=2.32". URLs, paths and options '
        "are refused, since they can run code outside a sandbox. For wheels in a folder, set UV_FIND_LINKS"
    )


def _install(wanted: list[str], target: Path, upgrade: bool, progress: Progress) -> None:
    """Raises CalledProcessError."""
    import uv

    target.mkdir()
    target.with_name("pyproject.toml").write_text(_BOUNDARY)
    command = [
        *(uv.find_uv_bin(), "pip", "install", "--color=never", "--no-python-downloads", "--no-sources"),
        *("--only-binary=:all:", f"--python={sys.executable}", f"--target={target}"),
        "--link-mode=copy",  # a link would lead into uv's cache, which no sandbox can read
        "--compile-bytecode",  # a worker can't write it. Compiling runs none of the code.
    ]
    if upgrade:
        command.append("--upgrade")  # which asks the index again, as --refresh does, but is allowed offline too
    command += ["--", *wanted]
    with subprocess.Popen(
        command,
        cwd=target.parent,
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            progress(f"  {line}".rstrip())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def _environment() -> dict[str, str]:
    """Relative paths keep their meaning in uv's own working folder, and nothing leads it back to the project."""
    variables = {name: value for name, value in os.environ.items() if name not in ("UV_PROJECT", "UV_WORKING_DIR")}
    for name in variables.keys() & _PATH_VARIABLES:
        paths = variables[name].split(",")
        variables[name] = ",".join(os.path.abspath(path) if os.path.exists(path) else path for path in paths)
    return variables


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
        for litter in root.glob(".sync-*"):  # from a sync that was killed
            shutil.rmtree(litter, ignore_errors=True)
        yield
