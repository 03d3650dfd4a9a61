"""Lists a tool in toolsets.py, by adding text and changing none.

The file is a program, so its source can't tell what an edit will do. Edits are tried from the neatest down. The first
to stay is the one after which the file, run in a worker, gives the same toolsets as before and the one more tool.
"""

import ast
import contextlib
import dataclasses
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from hermes_runner.authoring.python_source import PythonSource
from hermes_runner.catalog.toolset_graph import Toolset
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.runtime import inspection


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is a Python one, in the quotes that formatters choose


def new_entry(toolset: str, *tools: str, description: str = "") -> str:
    return (
        f"TOOLSETS[{quoted(toolset)}] = {{\n"
        f'    "description": {quoted(description or _description(toolset))},\n'
        f'    "tools": [{", ".join(map(quoted, tools))}],\n'
        '    "includes": [],\n'
        "}"
    )


def add(settings: Settings, tool: str, toolset: str) -> bool:
    """False if it is listed already. Raises ConfigError or OSError, with the file as it was."""
    before = inspection.read_graph(settings).toolsets
    entry = before.get(toolset) or Toolset(toolset, _description(toolset))
    if entry.flaw:
        raise ConfigError(f"The toolset {toolset!r} {entry.flaw}. Correct that in toolsets.py first.")
    if tool in entry.tools:
        return False
    wanted = _comparable({**before, toolset: dataclasses.replace(entry, tools=(*entry.tools, tool))})
    path = Path(os.path.realpath(settings.project / "toolsets.py"))
    original = path.read_bytes()
    for edited in _edits(PythonSource(original), tool, entry, is_new=toolset not in before):
        with contextlib.ExitStack() as undo:
            _replace(path, edited)
            undo.callback(_replace, path, original)
            with contextlib.suppress(ConfigError):
                if _comparable(inspection.read_graph(settings).toolsets) == wanted:
                    undo.pop_all()
                    return True
    raise ConfigError(
        f"No addition to toolsets.py puts {tool} in {toolset!r} and in no other toolset, so nothing was changed. "
        f"Add {quoted(tool)} to its tools there, and run this again."
    )


def _description(toolset: str) -> str:
    return toolset.replace("_", " ").replace("-", " ").capitalize()


def _comparable(toolsets: Mapping[str, Toolset]) -> dict[str, Toolset]:
    return {name: dataclasses.replace(entry, tools=tuple(sorted(entry.tools))) for name, entry in toolsets.items()}


def _edits(source: PythonSource, tool: str, entry: Toolset, is_new: bool) -> Iterator[bytes]:
    name, item = quoted(entry.name), quoted(tool)
    if not is_new:
        for display in _written_lists(source.module, entry):
            yield source.with_item(display, item)
        own = f"TOOLSETS[{name}]"
        yield source.with_statement(f'{own}["tools"].append({item})')
        # Its tools may be shared with another toolset, or be a tuple, a single name, or left out.
        for tools in (f'*{own}["tools"], ', f'{own}["tools"], ', ""):
            yield source.with_statement(f'{own} = {{**{own}, "tools": [{tools}{item}]}}')
        # A file that defines TOOLSETS itself no longer has the built-in entries under that name.
        builtin = f"BUILT_IN[{name}]"
        yield source.with_statement(
            "from toolsets import TOOLSETS as BUILT_IN  # noqa: E402\n\n"
            f'{own} = {{**{builtin}, "tools": [*{builtin}["tools"], {item}]}}'
        )
    # That leaves a new toolset, or one that a plugin made, which an entry replaces.
    yield source.with_statement(new_entry(entry.name, *entry.tools, tool, description=entry.description))


def _written_lists(module: ast.Module, entry: Toolset) -> list[ast.List | ast.Tuple | ast.Set]:
    """Those written as the tools of something with the toolset's name. The last in the file comes first."""
    values = (value for key, value in _keyed_values(module) if key == entry.name)
    found = [tools for value in values for key, tools in _keyed_values(value) if key == "tools"]
    displays = [node for node in found if isinstance(node, ast.List | ast.Tuple | ast.Set)]
    return sorted(displays, key=lambda node: -node.lineno)


def _keyed_values(tree: ast.AST) -> Iterator[tuple[object, ast.expr]]:
    """From `{"key": value}`, `x["key"] = value`, `f(key=value)` and `f("key", …)`."""
    for node in ast.walk(tree):
        match node:
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                yield from ((key.value, value) for key, value in pairs if isinstance(key, ast.Constant))
            case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=key))], value=value):
                yield key, value
            case ast.keyword(arg=keyword, value=value):
                yield keyword, value
            case ast.Call(args=[ast.Constant(value=key), *_]):
                yield key, node


def _replace(path: Path, data: bytes) -> None:
    """In one step, so that neither a full disk nor a runner that is reloading finds half a file."""
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".hermes-") as folder:
        draft, status = Path(folder, path.name), path.stat()
        draft.write_bytes(data)
        with contextlib.suppress(OSError):  # only root can give a file away
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copymode(path, draft)
        draft.replace(path)
