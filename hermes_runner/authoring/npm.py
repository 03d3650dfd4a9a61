"""Installs an `npx` command's packages. npm runs outside any sandbox, so it is left no way to run their code."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from hermes_runner.authoring import installer
from hermes_runner.project.command.installers import CommandError
from hermes_runner.project.command.node_project import NodeProject

_INSTALLED = "node_modules/.package-lock.json"
# As variables, these also reach the npm that npm starts for a dependency on a repository, and outrank its .npmrc.
_SETTINGS = {
    "ignore_scripts": "true",
    # Some versions run a repository's or a folder's `prepare` script even so. Here there is no git and no shell.
    "git": "/dev/null",
    "script_shell": "/dev/null",
    "bin_links": "true",
    "global": "false",
    "package_lock": "false",  # its addresses can hold a password
    "audit": "false",
    "fund": "false",
    "update_notifier": "false",
    "color": "false",
}


def install(packages: Sequence[str], folder: Path, project: NodeProject, progress: Callable[[str], None]) -> None:
    """Raises CommandError."""
    npm = shutil.which("npm")
    if npm is None:
        raise CommandError("npm is not on the PATH. Install Node.js, which has it")
    folder.mkdir()
    (folder / "package.json").write_text('{"private": true}')
    (folder / ".npmrc").write_text("\n".join(project.npmrc()), encoding="utf-8")
    ours = {f"npm_config_{name}": value for name, value in _SETTINGS.items()}
    theirs = {name: value for name, value in os.environ.items() if name.lower().replace("-", "_") not in ours}
    command = [os.path.abspath(npm), "install", f"--prefix={folder}", "--", *packages]
    cwd = project.npmrc_files[0].parent if project.npmrc_files else folder  # Its `cafile` starts from there.
    if installer.run(command, cwd, {**theirs, **ours}, progress):
        raise CommandError("npm says why above. It is allowed no scripts and no git, since those run code unconfined")
    if skipped := _with_install_scripts(folder):
        progress(f"  The install scripts of {', '.join(skipped)} were not run. Most packages work without theirs.")
    # The sandbox will read this folder, and these can hold the registry's token or password.
    for name in (".npmrc", _INSTALLED):
        (folder / name).unlink()


def _with_install_scripts(folder: Path) -> list[str]:
    installed = json.loads((folder / _INSTALLED).read_bytes())["packages"]
    return [path.rpartition("node_modules/")[2] for path, entry in installed.items() if entry.get("hasInstallScript")]
