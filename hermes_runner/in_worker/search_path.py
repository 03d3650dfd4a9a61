"""Where a sandbox's imports come from, in its worker and in the Pythons that the worker starts.

The order is the standard library, `python_path`, synced packages, the project's .venv, and the runner's packages. Every
child Python imports this module, so it imports little.
"""

import json
import os
import site
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType

from hermes_runner.protocol.setups import SearchPath

OURS = ("hermes_runner", "hermes_sandbox")


class _NamedModules:
    """Finds modules in a folder that can't be listed, as the project's own can't."""

    def __init__(self, files: Mapping[str, str], packages: Mapping[str, list[str]]) -> None:
        self._files = files
        self._packages = packages

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._packages:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = self._packages[name]
            return spec
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


def extend(search: SearchPath, runner_packages: Sequence[str]) -> None:
    """Runs .pth files, which is why it waits until after lock-down."""
    before = list(sys.path)
    sys.path += [folder for folder in search.python_path if folder not in before]
    for folder in search.packages:
        if folder not in map(os.path.realpath, runner_packages):
            site.addsitedir(folder)
    added = [path for path in sys.path if path not in before]
    first_packages = next((i for i, path in enumerate(before) if path in runner_packages), len(before))
    sys.path[:] = [*before[:first_packages], *added, *before[first_packages:]]
    if search.modules:
        _add_finder(search.modules, {})


def prepare_worker(search: SearchPath, runner_packages: Sequence[str]) -> None:
    """What only a process of the sandbox's own should change."""
    if search.venv:
        sys.prefix = sys.exec_prefix = search.venv
    if not search.subprocess:
        return
    import subprocess

    os.environ["PATH"] = os.pathsep.join([*search.bin_folders, os.environ["PATH"]])
    hook = os.path.join(os.path.dirname(__file__), "child_python")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")]))
    os.environ["HERMES_RUNNER_IMPORTS"] = json.dumps(
        {
            "python": sys.implementation.cache_tag + sys.abiflags,
            "environments": [os.path.dirname(sys.executable), *search.bin_folders],
            "own": {name: sys.modules[name].__path__[0] for name in OURS},
            "runner_packages": list(runner_packages),
            "search_path": search,
        }
    )
    # multiprocessing starts its children with this interpreter's flags, and the launcher's -I and -S skip the hook.
    vars(subprocess)["_args_from_interpreter_flags"] = lambda: ["-Xutf8"]


def prepare_child(search: SearchPath, runner_packages: Sequence[str]) -> None:
    sys.path += [folder for folder in runner_packages if folder not in sys.path]
    extend(search, runner_packages)
    if search.venv:
        sys.prefix = sys.exec_prefix = search.venv
    builtin_tools = search.tool_folders[-1]
    _add_finder({"tools.registry": os.path.join(builtin_tools, "registry.py")}, {"tools": list(search.tool_folders)})


def _add_finder(files: Mapping[str, str], packages: Mapping[str, list[str]]) -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _NamedModules(files, packages))
