"""Loads a Hermes Agent plugin, from a folder or an entry point."""

import contextlib
import functools
import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hermes_runner.in_worker import importing
from hermes_runner.in_worker.hermes_agent import documents, finders
from hermes_runner.in_worker.hermes_agent.context import PluginContext
from hermes_runner.in_worker.hermes_agent.stores import PluginSettings
from hermes_runner.in_worker.hermes_agent.tool_hooks import ToolHooks
from hermes_runner.protocol import setups
from hermes_runner.registry import finish, variable_names


def load(setup: setups.Setup, remark: Callable[[str], None]) -> ToolHooks:
    common, own = setups.read(setups.CommonSetup, setup), setups.read(setups.PluginSetup, setup)
    name, path, entry_point = common.name, own.path, own.entry_point
    if common.isolated:  # plugins take ~/.hermes and $HERMES_HOME for one folder
        with contextlib.suppress(FileExistsError):
            os.symlink(".", os.path.expanduser("~/.hermes"))
    if entry_point:
        found, path = _import_entry_point(entry_point, path)
    else:
        finders.offer_plugins_own_modules()
        found = importing.import_package(finders.package_name(name), path)
    register: Any = getattr(found, "register", found)
    if not callable(register):
        raise AttributeError("a plugin needs a function register(ctx) in its __init__.py")

    manifest = _manifest(name, path)
    plugin_id = name if entry_point else manifest.name
    settings = PluginSettings(plugin_id, manifest.config_schema)
    for complaint in settings.complaints():
        remark(complaint)
    # Hermes Agent asks for these at set-up. They hide no tool, since some are often optional.
    unset = [variable for variable in manifest.requires_env if not os.environ.get(variable)]
    if unset:
        remark(
            f"asks in its manifest for variables that it hasn't got. If it needs them, set them, "
            f"and grant them in hermes.toml, with secrets for tokens or with env = {json.dumps(unset)}"
        )
    hooks = ToolHooks(own, remark)
    finish(register(PluginContext(plugin_id, manifest, settings, hooks, remark)))
    return hooks


def _import_entry_point(entry_point: str, path: str) -> tuple[Any, str]:
    """What it names, and the folder where a manifest would be."""
    module, _, attributes = entry_point.partition("[")[0].replace(" ", "").partition(":")
    import_top = importing.import_package if os.path.isdir(path) else importing.import_file
    import_top(module.partition(".")[0], path)
    package = importlib.import_module(module)
    found = functools.reduce(getattr, filter(None, attributes.split(".")), package)
    return found, next(iter(getattr(package, "__path__", ())), path)


def _manifest(name: str, folder: str) -> SimpleNamespace:
    files = [path for path in (Path(folder, "plugin.yaml"), Path(folder, "plugin.yml")) if path.is_file()]
    fields = documents.read(files[0]) if files else {}
    given = {str(key): value for key, value in fields.items() if value is not None}
    texts = {"name": name, "key": name, "version": "", "description": "", "author": "", "kind": "standalone"}
    return SimpleNamespace(
        **{"provides_tools": [], "provides_hooks": [], "python_dependencies": [], "config_schema": {}}
        | given
        | {key: str(given.get(key, default)) for key, default in texts.items()}
        | {"path": folder, "requires_env": variable_names(given.get("requires_env"))}
    )
