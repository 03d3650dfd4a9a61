"""Installs Python packages with uv, which runs outside any sandbox.

So uv takes only wheels, and never starts a Python that has them. It sees none of the project's files: it is given a
pyproject.toml that has the names and versions, and those of the project's settings that choose an index.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement

from hermes_runner.authoring import installer
from hermes_runner.project import indexes
from hermes_runner.project.command.installers import CommandError
from hermes_runner.project.indexes import Indexes, Table

_PATH_VARIABLES = ("UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_FIND_LINKS", "SSL_CERT_FILE")
# These would lead uv back to the project, or have it ignore the indexes that it is given.
_DROPPED = ("UV_PROJECT", "UV_WORKING_DIR", "UV_NO_SOURCES", "UV_NO_SOURCES_PACKAGE")


def install(
    wanted: Sequence[str],
    target: Path,
    places: Indexes,
    upgrade: bool,
    progress: Callable[[str], None],
    python: str = sys.executable,
    options: Sequence[str] = (),
) -> None:
    """Raises CommandError or CalledProcessError."""
    names = {indexes.normalized(Requirement(text).name) for text in wanted}
    sources = {name: _index_sources(name, places) for name in names & places.sources.keys()}
    # uv looks upwards from its working folder for settings, and stops at a workspace's root.
    uv_table = {**places.settings, "sources": sources, "workspace": {}}
    document = {
        "project": {"name": "hermes-sandbox-packages", "version": "0", "dependencies": list(wanted)},
        "tool": {"uv": uv_table},
    }
    target.with_name("pyproject.toml").write_text(tomlkit.dumps(document), encoding="utf-8")
    target.mkdir()
    _run_uv([f"--python={python}", *options], target, upgrade, progress)
    # uv follows a source only for a package that is asked for by name, and not for one that another needs.
    if indirect := sorted(places.sources.keys() & set(indexes.installed(target)) - names):
        shutil.rmtree(target)
        progress(f"  Starting again, to take {', '.join(indirect)} from where the project says.")
        install([*wanted, *indirect], target, places, upgrade, progress, python, options)


def _index_sources(name: str, places: Indexes) -> list[Table]:
    if not all("index" in source for source in places.sources[name]):
        raise CommandError(
            f"[tool.uv.sources] takes {name} from a path, a repository or a URL, and an index's {name} may be a "
            "stranger's. Installing the project's could run code outside a sandbox, so put it in the project's .venv "
            "yourself, and don't list it here"
        )
    return [{key: source[key] for key in ("index", "marker") if key in source} for source in places.sources[name]]


def _run_uv(options: Sequence[str], target: Path, upgrade: bool, progress: Callable[[str], None]) -> None:
    import uv

    command = [
        *(uv.find_uv_bin(), "pip", "install", "--color=never", "--no-python-downloads"),
        *("--only-binary=:all:", *options, f"--target={target}", "--requirements=pyproject.toml"),
        "--link-mode=copy",  # a link would lead into uv's cache, which no sandbox can read
        "--compile-bytecode",  # a worker can't write it. Compiling runs none of the code.
    ]
    if upgrade:
        command.append("--upgrade")  # This asks the index again, as --refresh does, but also works offline.
    if code := installer.run(command, target.parent, environment(), progress):
        raise subprocess.CalledProcessError(code, command)


def environment() -> dict[str, str]:
    """Relative paths keep their meaning in uv's own working folder."""
    variables = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    for name in variables.keys() & _PATH_VARIABLES:
        paths = variables[name].split(",")
        variables[name] = ",".join(os.path.abspath(path) if os.path.exists(path) else path for path in paths)
    return variables
