"""Builds what a tool expects to import: the `tools` package, stand-ins for Hermes Agent, and its own packages."""

import _thread
import contextlib
import os
import sys
import typing
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from hermes_runner import coexistence, registry
from hermes_runner.in_worker import search_path
from hermes_runner.in_worker.hermes_agent import finders
from hermes_runner.protocol import setups
from hermes_sandbox.system import system_paths

_runner_path: list[str] = []  # `sys.path` before a sandbox's own packages were put in front
_runner_modules: dict[str, ModuleType] = {}
_runner_typing: dict[str, Any] = {}  # Each copy of typing_extensions patches `typing` to suit only itself.
_swapping = _thread.allocate_lock()  # a tool's threads may each dispatch a call that needs jsonschema


class _FromSource(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode is matched by size and second, so it can miss a quick edit.
        source = self.get_data(self.path)
        try:
            return self.source_to_code(source, self.path)
        except (SyntaxError, ValueError) as error:
            raise _misencoded(source, self.path) or error from None


def _misencoded(source: bytes, path: str) -> SyntaxError | None:
    """Python's own words for this are about null bytes and codecs."""
    from hermes_runner.text import textfiles

    encoding = textfiles.encoding_of(source)
    if not encoding.startswith("utf-8"):
        advice = f"the file is saved as {encoding[:6].upper()}, which Python can't read. Save it as UTF-8"
        return SyntaxError(advice, (path, 1, 0, ""))
    try:
        decode_source(source)  # follows a coding line
    except (SyntaxError, UnicodeError):
        try:
            source.decode()
        except UnicodeDecodeError as error:
            advice = "this is not UTF-8. Save the file as UTF-8, or name its encoding in a coding line"
            return SyntaxError(advice, (path, textfiles.line_of(error), 0, ""))
    return None


def prepare(search: setups.SearchPath, isolated: bool) -> None:
    runner_folders = system_paths.package_folders()
    if isolated:
        os.environ["HERMES_HOME"] = os.environ["HOME"]
        sys.breakpointhook = _no_debugger
        search_path.prepare_worker(search, runner_folders)
        _set_aside_preloaded(search, runner_folders)
        # This is where a wheel has `toolsets`. A worker's Python has not read the .pth file that says so.
        sys.path.append(os.path.join(os.path.dirname(coexistence.__file__), coexistence.BUILTIN_FOLDER))
    search_path.extend(search, runner_folders)
    tools = sys.modules["tools"] = _package("tools", list(search.tool_folders))
    door = sys.modules["tools.registry"] = ModuleType("tools.registry", registry.__doc__)
    vars(door).update({name: getattr(registry, name) for name in registry.FOR_TOOLS})
    vars(tools)["registry"] = door
    finders.offer_stand_ins()


def _no_debugger(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, and a worker has none. Run it with --no-isolate")


def _package(name: str, folders: list[str]) -> ModuleType:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = folders
    return module_from_spec(spec)


def import_file(name: str, path: str, names: Mapping[str, Any] | None = None) -> ModuleType:
    spec = spec_from_file_location(name, path, loader=(loader := _FromSource(name, path)))
    assert spec is not None, "a spec is always made for a given loader"
    module = sys.modules[name] = module_from_spec(spec)
    vars(module).update(names or {})
    loader.exec_module(module)
    return module


def import_package(name: str, folder: str) -> ModuleType:
    if os.path.isfile(init := os.path.join(folder, "__init__.py")):
        return import_file(name, init)
    sys.modules[name] = _package(name, [folder])
    return sys.modules[name]


def import_tool_file(sandbox: str, path: str) -> None:
    name = f"tools.{sandbox}"
    if os.path.basename(path) == f"{sandbox}.py":
        vars(sys.modules["tools"])[sandbox] = import_file(name, path)
        return
    sys.modules.pop(f"{name}.tool", None)
    package = vars(sys.modules["tools"])[sandbox] = import_package(name, os.path.dirname(path))
    if f"{name}.tool" not in sys.modules:  # its __init__ may have imported it
        vars(package)["tool"] = import_file(f"{name}.tool", path)


def _set_aside_preloaded(search: setups.SearchPath, runner_folders: list[str]) -> None:
    """The sandbox may have its own version of something that the launcher preloaded."""
    own_packages = set(search.packages).difference(map(os.path.realpath, runner_folders))
    if own_packages or search.python_path or search.modules:
        _runner_path[:] = sys.path
        _runner_typing.update(vars(typing))
        _runner_modules.update(_take_third_party_modules())


def _take_third_party_modules() -> dict[str, ModuleType]:
    shared = {*sys.stdlib_module_names, *search_path.OURS, "__main__", "tools"}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] not in shared}


@contextlib.contextmanager
def runner_packages() -> Iterator[None]:
    """Make the runner's own late imports get its versions of packages, and not the sandbox's."""
    if not _runner_path:
        yield
        return
    with _swapping:
        theirs, their_path = _take_third_party_modules(), list(sys.path)
        their_typing = dict(vars(typing))
        vars(typing).update(_runner_typing)
        sys.modules.update(_runner_modules)
        sys.path[:] = _runner_path
        try:
            yield
        finally:
            _runner_modules.update(_take_third_party_modules())
            _runner_typing.update(vars(typing))
            vars(typing).update(their_typing)
            sys.modules.update(theirs)
            sys.path[:] = their_path
