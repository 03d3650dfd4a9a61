"""Makes the environment of a `uvx` command: finds its Python, and installs wheels or has a sandbox build the rest.

uv is never shown the environment's own Python, since starting that would run the packages' .pth files.
"""

import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import uv

from hermes_runner.authoring import builds, installer, pip_settings, wheels
from hermes_runner.authoring.builds import Build
from hermes_runner.project import indexes
from hermes_runner.project.command import installers
from hermes_runner.project.command.installers import CommandError, Installer, Packaged
from hermes_runner.project.indexes import Indexes, Table

_NEEDS_PYTHON = re.compile(r"does not satisfy Python(>=?[0-9.]+(?:, ?<=?[0-9.]+)?[0-9])")
_NEEDS_BUILD = re.compile(r"no usable wheels|building from source is disabled")
_PYPI, _PYPI_FILES = "https://pypi.org/simple", "https://files.pythonhosted.org"
_INDEX_NAME = re.compile(r"\A[\w-]+=")
_PACKAGE_FILES = (".whl", ".tar.gz", ".zip")
_KEPT_VARIABLES = ("UV_EXCLUDE_NEWER", "UV_PRERELEASE", "UV_NO_BUILD", "UV_OFFLINE", "UV_HTTP_TIMEOUT")


class _Transcript:
    """Shows what uv prints, and keeps the end of it as one line, since uv wraps its sentences."""

    def __init__(self, progress: Callable[[str], None]) -> None:
        self._progress = progress
        self.text = ""

    def __call__(self, line: str) -> None:
        self._progress(line)
        self.text = " ".join([self.text[-20_000:], *line.split()])


def install(
    server: Packaged, wanted: Sequence[str], folder: Path, places: Indexes, upgrade: bool, build: Build
) -> None:
    """`wanted` are its packages as uv is to read them. Raises CommandError."""
    target = folder.with_name("target")
    python = _python(server.python, folder.parent, build.progress) if server.python else sys.executable
    said = _Transcript(build.progress)
    try:
        _fill(server, wanted, target, python, places, upgrade, replace(build, progress=said))
    except CommandError:
        needed = _NEEDS_PYTHON.search(said.text)
        if server.python or not needed:
            raise
        build.progress(f"  Starting again, with Python {needed[1]}.")
        python = _python(needed[1], folder.parent, build.progress)
        shutil.rmtree(target)
        _fill(server, wanted, target, python, places, upgrade, build)
    make = [python, "-I", "-m", "venv", "--without-pip", str(folder)]
    if installer.run(make, folder.parent, os.environ, build.progress):
        raise CommandError(f"{python} can't make an environment, and says why above")
    target.replace(installers.site_packages(folder))


def _python(request: str, cwd: Path, progress: Callable[[str], None]) -> str:
    """The runner's own if that fits, or else one that uv finds or fetches. None is a virtual environment's."""
    own = os.path.dirname(os.path.realpath(sys.executable))
    variables = {**wheels.environment(), "PATH": os.pathsep.join([own, *filter(os.path.isabs, os.get_exec_path())])}
    find = [uv.find_uv_bin(), "python", "find", "--system", "--no-project", "--", request]

    def found() -> str:
        return subprocess.run(find, cwd=cwd, env=variables, capture_output=True, text=True).stdout.strip()

    python = found()
    if not python and "/" not in request:
        progress(f"  There is no Python {request} here, so uv is fetching one.")
        fetch = [uv.find_uv_bin(), "python", "install", "--color=never", "--no-bin", "--", request]
        installer.run(fetch, cwd, variables, progress)
        python = found()
    if not python:
        raise CommandError(
            f"there is no Python {request}. Install it, and put it on the PATH or give --python its path"
        )
    return os.path.realpath(python)


def _fill(
    server: Packaged, wanted: Sequence[str], target: Path, python: str, places: Indexes, upgrade: bool, build: Build
) -> None:
    said = _Transcript(build.progress)
    if not any(installers.repository(Installer.UVX, package) for package in wanted):
        try:
            return wheels.install(wanted, target, places, upgrade, said, python, server.options)
        except subprocess.CalledProcessError:
            if not _NEEDS_BUILD.search(said.text):
                raise CommandError("uv says why above") from None
        shutil.rmtree(target)
    build.progress("  It must be built, which happens in a sandbox.")
    target.mkdir()
    return _build(server, wanted, target, python, places, build)


def _build(server: Packaged, wanted: Sequence[str], target: Path, python: str, places: Indexes, build: Build) -> None:
    tables = [_from_variables(), places.settings, *pip_settings.operators_uv_settings()]
    tables = [part for table in tables for part in (table.get("pip", {}), table)]
    listed, links = _indexes(tables), [link for table in tables for link in table.get("find-links", ())]
    command = [uv.find_uv_bin(), "pip", "install", "--color=never", "--no-config", "--no-python-downloads"]
    command += [f"--python={os.path.realpath(python)}", f"--target={target}", "--link-mode=copy", "--compile-bytecode"]
    command += [f"--index={builds.without_password(index)}" for index in listed[:-1]]
    command.append(f"--default-index={builds.without_password(listed[-1])}" if listed else "--no-index")
    command += [f"--index-strategy={table['index-strategy']}" for table in tables if "index-strategy" in table][:1]
    command += [f"--find-links={builds.without_password(link)}" for link in links if _is_remote(link)]
    command += [f"--exclude-newer={table['exclude-newer']}" for table in tables if "exclude-newer" in table][:1]
    command += ["--no-build"] if any(table.get("no-build") for table in tables) else []
    read = [command[0], *builds.toolchain(python)]
    if local := list(_package_files(link for link in links if not _is_remote(link))):
        command += [f"--find-links={_folder_of_links(local, target.with_name('links'))}"]
        read += [*local, str(target.with_name("links"))]
    read += [path for index in listed if not _is_remote(index) for path in _index_files(Path(_path(index)))]
    packages = []
    for package in wanted:
        if repository := installers.repository(Installer.UVX, package):
            read.append(str(copy := build.fetched(repository, target)))
            package = f"{repository.name and repository.name + ' @ '}git+{copy.as_uri()}{repository.rest}"
        packages.append(package)
    urls = [*filter(_is_remote, [*listed, *links]), *([_PYPI_FILES] if listed else [])]
    variables = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    build.run([*command, *server.options, "--", *packages], target, read, urls, variables)
    _require_no_source(target, places)


def _from_variables() -> Table:
    """uv's variables, in the form of its settings."""
    default = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    extras = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    return {
        "index-url": _INDEX_NAME.sub("", default or ""),
        "extra-index-url": [_INDEX_NAME.sub("", index) for index in extras],
        "find-links": list(filter(None, wheels.environment().get("UV_FIND_LINKS", "").split(","))),
        "no-index": os.environ.get("UV_NO_INDEX", "").lower() in ("1", "true", "yes"),
    }


def _indexes(tables: Sequence[Table]) -> list[str]:
    """They are in the order in which uv asks them, and only one is not a folder.

    With no password, a private index may seem to lack a name, and the next may have a stranger's package of that name.
    """
    if any(table.get("no-index") for table in tables):
        return []
    extras, defaults = [], []
    for table in tables:
        listed = table.get("index", ())
        extras += [each["url"] for each in listed if not (each.get("default") or each.get("explicit"))]
        extras += table.get("extra-index-url", ())
        defaults += [*(each["url"] for each in listed if each.get("default")), *filter(None, [table.get("index-url")])]
    found = list(dict.fromkeys([*extras, *(defaults[:1] or [_PYPI])]))
    if len(list(filter(_is_remote, found))) > 1:
        raise CommandError(
            "it must be built, and a build can use only one remote index, since it has no password for a private one. "
            "Build the wheel with `pip wheel`, and name its folder in UV_FIND_LINKS"
        )
    return found


def _require_no_source(target: Path, places: Indexes) -> None:
    if tied := sorted(places.sources.keys() & set(indexes.installed(target))):
        raise CommandError(
            f"[tool.uv.sources] says where {', '.join(tied)} comes from, which a build can't follow. Build the "
            "server's wheel with `pip wheel`, and name its folder in UV_FIND_LINKS"
        )


def _is_remote(place: str) -> bool:
    return place.startswith(("http://", "https://"))


def _path(place: str) -> str:
    return urllib.parse.unquote(place.removeprefix("file://")) if place.startswith("file://") else place


def _package_files(folders: Iterator[str]) -> Iterator[str]:
    """Such a folder may be the project itself, so the build is given only its packages."""
    files = (file for folder in folders for file in Path(_path(folder)).glob("*"))
    return (str(file) for file in files if file.name.endswith(_PACKAGE_FILES) and file.is_file())


def _index_files(index: Path) -> Iterator[str]:
    """Its pages, and the packages that they link to, which may be anywhere."""
    for page in index.glob("*/index.html"):
        yield str(page)
        for link in re.findall(r'href="([^"#]+)', page.read_text(errors="replace")):
            if link.endswith(_PACKAGE_FILES) and not _is_remote(link):
                yield _path(urllib.parse.urljoin(page.absolute().as_uri(), link))


def _folder_of_links(files: Sequence[str], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for file in files:
        if not (link := folder / os.path.basename(file)).exists():
            link.symlink_to(os.path.abspath(file))
    return folder
