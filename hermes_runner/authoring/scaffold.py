"""Writes a new project, or a new tool, from the templates. It overwrites nothing, and a failure leaves nothing."""

import contextlib
import fcntl
import keyword
import os
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from hermes_runner.authoring import listing
from hermes_runner.catalog.manifest import TOOL_NAME
from hermes_runner.catalog.toolset_graph import EVERYTHING
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.loading import inspection
from hermes_runner.project import layout
from hermes_runner.sources import discovery

EXAMPLE_TOOL = "greet"
DEFAULT_TOOLSET = "my_tools"

_TEMPLATES = Path(__file__).with_name("templates")


class FileChange(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    KEPT = "kept"


@dataclass(frozen=True)
class NewTool:
    changes: dict[str, FileChange]  # by path within the project
    replaces_builtin: bool


def init(project: Path) -> dict[str, FileChange]:
    """Returns what became of each file, by its path within the project."""
    example = {
        f"tools/{EXAMPLE_TOOL}.py": _template("greet.py"),
        f"tests/test_{EXAMPLE_TOOL}.py": _template("test_greet.py"),
    }
    # The example works only as a whole. A toolsets.py may define its toolset, which it then couldn't join.
    taken = [path for path in ("toolsets.py", *example) if os.path.lexists(project / path)]
    if taken:
        example = dict.fromkeys(taken, "")
    files = {"hermes.toml": _template("hermes.toml"), **example, ".gitignore": _template("gitignore")}
    with _all_or_nothing(project) as undo:
        return {path: _create(project / path, text, undo) for path, text in files.items()}


def new_tool(settings: Settings, name: str, toolset: str) -> NewTool:
    _check_names(name, toolset)
    identifier = name.replace("-", "_")
    function = identifier if _can_name_a_function(identifier) else f"run_{identifier}"
    options = f"toolset={listing.quoted(toolset)}"
    if function != name:
        options += f", name={listing.quoted(name)}"
    files = {
        f"tools/{name}.py": _template("tool.py", name=name, function=function, options=options),
        f"tests/test_{identifier}.py": _template("test_tool.py", name=name, identifier=identifier),
    }
    with _one_at_a_time(settings.project), _all_or_nothing(settings.project) as undo:
        replaces_builtin = _check_is_free(settings, name)
        changes = {path: _create(settings.project / path, text, undo) for path, text in files.items()}
        if _must_be_listed(settings, name, toolset):
            made = _create(settings.project / "toolsets.py", _template("toolsets.py"), undo)
            listing.add(settings, name, toolset)
            changes["toolsets.py"] = FileChange.UPDATED if made is FileChange.KEPT else made
    return NewTool(changes, replaces_builtin)


def _can_name_a_function(identifier: str) -> bool:
    return identifier.isidentifier() and not keyword.iskeyword(identifier) and identifier not in ("tool", "__debug__")


def _must_be_listed(settings: Settings, name: str, toolset: str) -> bool:
    """`@tool` creates its toolset, but can't join one that toolsets.py or a built-in defines."""
    graph = inspection.read_graph(settings)
    if toolset in graph.own:
        raise ConfigError(f"The toolset {toolset!r} holds only the tools of [sandbox.{toolset}]. Choose another.")
    return toolset not in graph.toolsets or name not in graph.toolsets[toolset].tools


def _check_names(name: str, toolset: str) -> None:
    if not TOOL_NAME.fullmatch(name):
        usable = re.sub(r"[^a-zA-Z0-9_-]+", "_", Path(name).stem).strip("_")[:64] or "my_tool"
        raise ConfigError(
            f"Model APIs refuse the tool name {name!r}. Use up to 64 ASCII letters, digits, _ and -, as in {usable!r}."
        )
    if not layout.is_sandbox_name(name):
        raise ConfigError(f"tools/{name}.py would never be loaded as a tool file. Choose another name.")
    if toolset in EVERYTHING:
        raise ConfigError(f"{toolset!r} means every toolset. Name one, such as {DEFAULT_TOOLSET!r}.")
    if not toolset or toolset != toolset.strip() or "," in toolset or not toolset.isprintable():
        raise ConfigError(f"{toolset!r} can't be a toolset's name. Give one name, such as {DEFAULT_TOOLSET!r}.")


def _check_is_free(settings: Settings, name: str) -> bool:
    """Returns whether the new file replaces a built-in one, which it may if that costs no other tool."""
    for path in (f"tools/{name}.py", f"tools/{name}"):
        if os.path.lexists(settings.project / path):
            raise ConfigError(f"{path} already exists, and is left as it is. Choose another name.")
    sources = discovery.find_sources(settings)
    for source in sources.values():
        shown = source.shown(settings.project)
        if source.name != name and name in source.claims.tools:
            raise ConfigError(f"The tool {name} already exists, in {shown}. Choose another name.")
        if source.name == name and (not source.is_builtin or source.claims.tools != {name}):
            raise ConfigError(f"tools/{name}.py would take the place of {shown}. Choose another name.")
    return name in sources


def _template(file: str, /, **fields: str) -> str:
    return string.Template((_TEMPLATES / f"{file}.template").read_text(encoding="utf-8")).substitute(fields)


def _create(path: Path, text: str, undo: contextlib.ExitStack) -> FileChange:
    if os.path.lexists(path):
        return FileChange.KEPT
    for folder in reversed(path.parents):
        if not os.path.lexists(folder):
            folder.mkdir()
            undo.callback(folder.rmdir)
    with path.open("x", encoding="utf-8") as file:
        undo.callback(path.unlink)
        file.write(text)
    return FileChange.CREATED


@contextlib.contextmanager
def _all_or_nothing(project: Path) -> Iterator[contextlib.ExitStack]:
    """What is put on the stack runs only on failure."""
    try:
        with contextlib.ExitStack() as undo:
            yield undo
            undo.pop_all()
    except OSError as error:
        place = error.filename or project
        raise ConfigError(f"{place} can't be written: {error.strerror}. Nothing was changed.") from None


@contextlib.contextmanager
def _one_at_a_time(project: Path) -> Iterator[None]:
    """Two edits of toolsets.py at once would lose one."""
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # some network file systems lock no folders
            fd = os.open(project, os.O_RDONLY)
            cleanup.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield
