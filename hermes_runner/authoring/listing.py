"""Lists a tool in toolsets.py, by appending one statement.

The file is a program, so it is then run in a worker. The statement stays only if the result is the same toolsets as
before and the one more tool.
"""

import contextlib
import dataclasses
import errno
import json
import os
import re
import shutil
import tempfile
import tokenize
from collections.abc import Mapping
from pathlib import Path

from hermes_runner.catalog.toolset_graph import Toolset
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.loading import inspection


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is a Python one, in the quotes that formatters choose


def new_entry(toolset: str, *tools: str, description: str | None = None, includes: tuple[str, ...] = ()) -> str:
    return (
        f"TOOLSETS[{quoted(toolset)}] = {{\n"
        f'    "description": {quoted(_description(toolset) if description is None else description)},\n'
        f'    "tools": [{", ".join(map(quoted, tools))}],\n'
        f'    "includes": [{", ".join(map(quoted, includes))}],\n'
        "}"
    )


def add(settings: Settings, tool: str, toolset: str) -> bool:
    """Add a tool to a toolset, or return False if it is there. On ConfigError or OSError the file is unchanged."""
    before = inspection.read_graph(settings).toolsets
    entry = before.get(toolset) or Toolset(toolset, _description(toolset))
    if entry.flaw:
        raise ConfigError(f"The toolset {toolset!r} {entry.flaw}. Correct that in toolsets.py first.")
    if tool in entry.tools:
        return False
    wanted = _comparable({**before, toolset: dataclasses.replace(entry, tools=(*entry.tools, tool))})
    path = Path(os.path.realpath(settings.project / "toolsets.py"))
    original = path.read_bytes()
    whole_entry = new_entry(toolset, *entry.tools, tool, description=entry.description, includes=entry.includes)
    # An entry that the file's own TOOLSETS lacks, such as a plugin's, can't be extended and is written out whole.
    statements = [_extension(toolset, tool), whole_entry] if toolset in before else [whole_entry]
    for statement in statements:
        with contextlib.ExitStack() as undo:
            replace_file(path, _appended(original, statement))
            undo.callback(replace_file, path, original)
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


def _extension(toolset: str, tool: str) -> str:
    """Makes a new entry, since the old one or its list may be shared with another toolset."""
    entry = f"TOOLSETS[{quoted(toolset)}]"
    return f'{entry} = {{**{entry}, "tools": [*{entry}["tools"], {quoted(tool)}]}}'


def _appended(source: bytes, statement: str) -> bytes:
    """Append a statement after a blank line, in the file's own encoding and line endings."""
    # Unlike the compiler, `tokenize` takes only UTF-8 on the lines where it looks for the encoding.
    lines = (line.decode("ascii", "ignore").encode() for line in source.splitlines(keepends=True))
    encoding, _ = tokenize.detect_encoding(lines.__next__)
    ending = re.search(rb"\r\n|\r|\n", source)
    newline = ending[0] if ending else b"\n"
    if source and not source.endswith((b"\n", b"\r")):
        source += newline
    # Only string literals hold more than ASCII, and there an escape means the same.
    return source + f"\n{statement}\n".encode(encoding, "backslashreplace").replace(b"\n", newline)


def replace_file(path: Path, data: bytes) -> None:
    """Replace the file atomically, so that neither a full disk nor a reload meets half a file."""
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".hermes-") as folder:
        draft, status = Path(folder, path.name), path.stat()
        draft.write_bytes(data)
        with contextlib.suppress(OSError):  # only root can give a file away
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copymode(path, draft)
        draft.replace(path)
