"""Makes the stand-ins, and a plugin's own modules, importable by the names that they have in Hermes Agent."""

import importlib
import re
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_STAND_INS = {
    "hermes_constants": "constants",
    "plugins.plugin_storage": "plugin_storage",
    "plugins.plugin_utils": "plugin_utils",
    "tools.interrupt": "interrupt",
}


def offer_stand_ins() -> None:
    """Add the stand-ins last, so that the real module wins where the project has it."""
    if _StandIns not in sys.meta_path:
        sys.meta_path.append(_StandIns)


def offer_plugins_own_modules() -> None:
    """Add this finder first, so that Hermes Agent's copy of a bundled plugin isn't mixed with the project's."""
    if _OwnModules not in sys.meta_path:
        sys.meta_path.insert(0, _OwnModules)


def package_name(plugin: str) -> str:
    """What a plugin's folder is imported as."""
    return "hermes_plugin_" + re.sub(r"\W", "_", plugin)


class _StandIns:
    @staticmethod
    def find_spec(name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "plugins":
            return ModuleSpec(name, None, is_package=True)
        if name in _STAND_INS:
            return _alias(name, f"{__package__}.{_STAND_INS[name]}")
        return None


class _OwnModules:
    @staticmethod
    def find_spec(name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("plugins."):
            return None
        _, plugin, *rest = name.split(".")
        real_name = ".".join([package_name(plugin), *rest])
        if package_name(plugin) in sys.modules and find_spec(real_name):
            return _alias(name, real_name)
        return None


def _alias(name: str, real_name: str) -> ModuleSpec:
    return ModuleSpec(name, _Alias(real_name))  # type: ignore[arg-type]  # importlib.abc is slow to import


class _Alias:
    """Gives one module a second name, so that there is one copy of its state."""

    def __init__(self, real_name: str) -> None:
        self._real_name = real_name

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        del sys.modules[placeholder.__name__]  # a circular import must find the real one
        sys.modules[placeholder.__name__] = importlib.import_module(self._real_name)
