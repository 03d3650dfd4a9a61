"""What the worker of a `command` is told, and what its sandbox must read."""

import json
import os
from pathlib import Path
from typing import Any

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.project.command import launch
from hermes_runner.project.command.installers import CommandError
from hermes_runner.project.discovery import PACKAGE
from hermes_runner.project.grants import Guard
from hermes_runner.project.python_path import PythonPath
from hermes_sandbox.protocol.replies import MAX_MANIFEST

_ROOT_MODULES_HOOK = PACKAGE / "in_worker/loaders/command/root_modules"
_GROWTH = 8  # an answer can hold its result twice, each time escaped

# The server is the one program that the worker may start, so none of the user's code runs there first, as a .pth would.
_NO_IMPORTS = {"packages": (), "python_path": (), "modules": {}, "prefix": "", "subprocess": False}


def of(
    name: str, config: SandboxConfig, settings: Settings, guard: Guard, synced: Path, own: PythonPath
) -> tuple[dict[str, Any], list[str]]:
    """A command that can't start costs only its own sandbox, whose worker says why when it is loaded."""
    try:
        found = launch.resolve(config.command, config, settings, guard, synced)
    except CommandError as error:
        return {**_NO_IMPORTS, "trouble": str(error)}, []
    largest = max(settings.limits_for(name, tool).output for tool in (None, *settings.tools))
    setup = {
        **_NO_IMPORTS,
        "trouble": "",
        **launching(found, own, config),
        "longest_line": max(_GROWTH * largest, MAX_MANIFEST),
    }
    return setup, [*own.code, *found.readable]


def launching(found: launch.Launch, own: PythonPath, config: SandboxConfig) -> dict[str, Any]:
    """What a worker needs to start the command."""
    return {
        "command": found.command,
        "variables": _python_variables(own, config),
        "bin_folders": () if "PATH" in (*config.env, *config.set_env) else found.bin_folders,
    }


def _python_variables(own: PythonPath, config: SandboxConfig) -> dict[str, str]:
    variables, folders = {}, list(own.folders)
    if own.modules:
        variables["HERMES_RUNNER_MODULES"] = json.dumps(own.modules)
        folders.insert(0, str(_ROOT_MODULES_HOOK))
    if folders:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, config.set_env.get("PYTHONPATH")]))
    return variables
