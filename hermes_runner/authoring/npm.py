"""Installs an `npx` command's packages. Outside a sandbox, npm is left no way to run their code."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hermes_runner.authoring import builds, installer
from hermes_runner.authoring.builds import Build
from hermes_runner.project.command import installers
from hermes_runner.project.command.installers import CommandError, Installer, Packaged
from hermes_runner.project.command.node_project import NodeProject

_INSTALLED = "node_modules/.package-lock.json"
# As variables, these also reach the npm that npm starts for a dependency on a repository, and outrank its .npmrc.
_NO_CODE = {
    "ignore_scripts": "true",
    # Some versions run a repository's or a folder's `prepare` script even so. Here there is no git and no shell.
    "git": "/dev/null",
    "script_shell": "/dev/null",
}
_SETTINGS = {
    "bin_links": "true",
    "global": "false",
    "package_lock": "false",  # its addresses can hold a password
    "audit": "false",
    "fund": "false",
    "update_notifier": "false",
    "color": "false",
}
_KEPT_VARIABLES = ("npm_config_build_from_source",)
_HEADERS = "https://nodejs.org"  # node-gyp downloads Node's, where they aren't installed with it.


def install(server: Packaged, folder: Path, project: NodeProject, build: Build) -> None:
    """Raises CommandError."""
    npm = shutil.which("npm")
    if npm is None:
        raise CommandError("npm is not on the PATH. Install Node.js, which has it")
    npm = os.path.abspath(npm)
    folder.mkdir()
    (folder / "package.json").write_text('{"private": true}')
    (folder / ".npmrc").write_text("\n".join(project.npmrc()), encoding="utf-8")
    cwd = project.npmrc_files[0].parent if project.npmrc_files else folder  # Its `cafile` starts from there.
    if any(installers.repository(Installer.NPX, package) for package in server.packages):
        return _install_from_git(server, folder, _registries(npm, folder, cwd), build)
    command = [npm, "install", f"--prefix={folder}", *server.options, "--", *server.packages]
    if installer.run(command, cwd, _environment(), build.progress):
        raise CommandError("npm says why above. It is allowed no scripts and no git, since those run code unconfined")
    installed = json.loads((folder / _INSTALLED).read_bytes())["packages"]
    # The sandbox will read this folder, and these can hold the registry's token or password.
    for name in (".npmrc", _INSTALLED):
        (folder / name).unlink()
    scripted = {path: entry for path, entry in installed.items() if entry.get("hasInstallScript")}
    may_build = "--ignore-scripts" not in server.options
    native = [path for path in scripted if may_build and (folder / path / "binding.gyp").is_file()]
    if skipped := [_name(path) for path in scripted if path not in native]:
        build.progress(
            f"  The install scripts of {', '.join(skipped)} were not run. Most packages work without theirs."
        )
    for name, is_optional in {_name(path): scripted[path].get("optional") for path in native}.items():
        build.progress(f"  {name} has a native module, which is built in a sandbox.")
        try:
            _run_confined(["rebuild", "--", name], folder, {}, [], build)
        except CommandError:
            if not is_optional:
                raise
            build.progress(f"  {name} was not built, and is optional.")
    return None


def _name(path: str) -> str:
    return path.rpartition("node_modules/")[2]


def _environment() -> dict[str, str]:
    ours = {f"npm_config_{name}": value for name, value in {**_SETTINGS, **_NO_CODE}.items()}
    return {name: value for name, value in os.environ.items() if name.lower().replace("-", "_") not in ours} | ours


def _registries(npm: str, folder: Path, cwd: Path) -> dict[str, str]:
    """npm asks just one registry for a name, so without a password it fails, and takes no stranger's package."""
    command = [npm, "config", "list", "--json", f"--prefix={folder}"]
    listed = subprocess.run(command, cwd=cwd, env=_environment(), capture_output=True, check=False)
    if listed.returncode:
        raise CommandError("npm can't read its settings. `npm config list` says why")
    settings = json.loads(listed.stdout)
    return {key: builds.without_password(url) for key, url in settings.items() if key.rpartition(":")[2] == "registry"}


def _install_from_git(server: Packaged, folder: Path, registries: dict[str, str], build: Build) -> None:
    """A repository has sources, from which its own scripts make the package."""
    (folder / ".npmrc").unlink()
    packages, copies = [], []
    for package in server.packages:
        if repository := installers.repository(Installer.NPX, package):
            copies.append(str(copy := build.fetched(repository, folder)))
            package = f"git+{copy.as_uri()}{repository.rest}"
        packages.append(package)
    build.progress("  It must be built, which happens in a sandbox.")
    _run_confined(["install", *server.options, "--", *packages], folder, registries, copies, build)


def _run_confined(
    words: Sequence[str], folder: Path, registries: dict[str, str], read: Sequence[str], build: Build
) -> None:
    node = _node()
    prefix = Path(node).parent.parent
    own = [prefix / "lib/node_modules/npm/bin/npm-cli.js", Path(shutil.which("npm") or "npm").resolve()]
    script = next(path for path in own if path.is_file())
    variables = {f"npm_config_{name}": value for name, value in {**_SETTINGS, **registries}.items()}
    variables |= {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    variables |= {"npm_config_foreground_scripts": "true", "JOBS": "max"}
    urls = list(registries.values())
    if (prefix / "include/node/node.h").is_file():
        variables["npm_config_nodedir"] = str(prefix)
    else:
        urls.append(_HEADERS)
    # npm would stop at a file of the machine's settings that it can't read, and those can hold a token.
    command = [node, str(script), f"--prefix={folder}", f"--globalconfig={os.devnull}", *words]
    build.run(command, folder, [*builds.toolchain(node), str(script.parent.parent), *read], urls, variables)


def _node() -> str:
    node = shutil.which("node")
    if node is None:
        raise CommandError("node is not on the PATH. Install Node.js")
    return os.path.realpath(node)
