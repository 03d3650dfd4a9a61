"""Loads a Hermes Agent plugin, from a folder or an entry point."""

import contextlib
import functools
import importlib
import os
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from hermes_runner.in_worker import importing
from hermes_runner.registry import finish, registry, variable_names


class PluginContext:
    """The `ctx` of `register(ctx)`. Only tools run here, and the operator is told of all else that is asked for."""

    def __init__(self, manifest: SimpleNamespace, remark: Callable[[str], None]) -> None:
        self.manifest = manifest
        self._remark = remark

    def register_tool(
        self,
        name: str,
        toolset: str,
        schema: dict[str, Any],
        handler: Callable[..., Any],
        check_fn: Callable[[], Any] | None = None,
        requires_env: Any = None,
        is_async: bool = False,
        description: str = "",
        emoji: str = "",
        override: bool = False,
        **more: Any,
    ) -> None:
        # A manifest lists what to ask for at set-up, which can be more than a tool that speaks for itself needs.
        needed = requires_env or self.manifest.requires_env
        registry.register(
            name, toolset, schema, handler, check_fn, needed, is_async, description, emoji, override=override, **more
        )

    def dispatch_tool(self, tool_name: str, args: dict[str, Any], **context: Any) -> str:
        if registry.get_entry(tool_name) is None:
            self._remark(f"uses ctx.dispatch_tool to call {tool_name}, but a sandbox can call only its own tools")
        return registry.dispatch(tool_name, args, **context)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("register_"):
            return functools.partial(self._accept, name)
        if not name.startswith("_"):
            self._remark(f"uses ctx.{name}, which is not provided here, so it may not work as it does in Hermes Agent")
        raise AttributeError(f"ctx.{name} is not provided under hermes-runner")

    def _accept(self, method: str, /, *arguments: Any, **keywords: Any) -> None:
        given = (*arguments[:1], keywords.get("name"), *keywords.values())
        name = next((f" {value}" for value in given if isinstance(value, str)), "")
        what = method.removeprefix("register_").replace("_", " ") + name
        self._remark(f"registers the {what}, which is not run here")


def load(setup: Mapping[str, Any], remark: Callable[[str], None]) -> None:
    name, path = setup["name"], setup["path"]
    if setup["isolated"]:  # plugins take ~/.hermes and $HERMES_HOME for one folder
        with contextlib.suppress(FileExistsError):
            os.symlink(".", os.path.expanduser("~/.hermes"))
    if entry_point := setup["entry_point"]:
        module, _, attributes = entry_point.partition("[")[0].replace(" ", "").partition(":")
        (importing.import_package if os.path.isdir(path) else importing.import_file)(module.partition(".")[0], path)
        package = importlib.import_module(module)
        found = functools.reduce(getattr, filter(None, attributes.split(".")), package)
        path = next(iter(getattr(package, "__path__", ())), path)  # the manifest is beside the entry point
    else:
        found = importing.import_package("hermes_plugin_" + re.sub(r"\W", "_", name), path)
    register: Any = getattr(found, "register", found)
    if not callable(register):
        raise AttributeError("a plugin needs a function register(ctx) in its __init__.py")
    finish(register(PluginContext(_manifest(name, path), remark)))


def _manifest(name: str, folder: str) -> SimpleNamespace:
    fields: Any = {}
    for path in filter(os.path.isfile, (os.path.join(folder, f"plugin.{ending}") for ending in ("yml", "yaml"))):
        with importing.runner_packages():
            import yaml
        with open(path, "rb") as file:
            fields = yaml.safe_load(file) or {}
        if not isinstance(fields, dict):
            raise ValueError(f"{os.path.basename(path)} must be a mapping, with keys such as name and version")
    given = {str(key): value for key, value in fields.items() if value is not None}
    texts = {"name": name, "key": name, "version": "", "description": "", "author": "", "kind": "standalone"}
    return SimpleNamespace(
        **{"provides_tools": [], "provides_hooks": []}
        | given
        | {key: str(given.get(key, default)) for key, default in texts.items()}
        | {"path": folder, "requires_env": variable_names(given.get("requires_env"))}
    )
