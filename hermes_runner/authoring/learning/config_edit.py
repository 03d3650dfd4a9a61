"""Writes grants into hermes.toml, and leaves the rest of the file as its author saved it."""

import difflib
import io
import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from hermes_runner.authoring.learning.proposals import KeyChange
from hermes_runner.authoring.listing import replace_file
from hermes_runner.errors import RunnerError
from hermes_runner.hints.grant_hints import table
from hermes_runner.text import textfiles

_MARK = "\ufeff"


def write(file: Path, sandbox: str, changes: Sequence[KeyChange], grants: Mapping[str, Any]) -> None:
    """`grants` has each key's whole value. A key that the file lacks needs it, as it replaces a built-in's default."""
    try:
        _rewrite(file, lambda text: _edit(text, sandbox, changes, grants))
    except (OSError, ValueError, TOMLKitError) as error:
        lines = _section(sandbox, grants)
        raise RunnerError(f"{file} can't be edited: {_reason(error)}. Put this in it by hand:\n{lines}") from None


def add(file: Path, sandbox: str, grants: Mapping[str, Any]) -> None:
    write(file, sandbox, [KeyChange(key, value) for key, value in grants.items()], grants)


def remove(file: Path, sandbox: str, grants: Mapping[str, Any]) -> bool:
    """Take out a section that `add` wrote, unless it has been edited since. Returns whether it is gone."""

    def without(text: str) -> str:
        expected = tomllib.loads(text)
        if expected.get("sandbox", {}).pop(sandbox, None) is not None and not expected["sandbox"]:
            del expected["sandbox"]
        before, _, after = text.partition(_section(sandbox, grants))
        edited = (before[:-1] if before.endswith("\n\n") else before) + (after if before else after.removeprefix("\n"))
        return edited if _means(edited, expected) else text

    try:
        return not file.exists() or sandbox not in tomllib.loads(_rewrite(file, without)).get("sandbox", {})
    except (OSError, ValueError) as error:
        raise RunnerError(f"{file} can't be edited: {_reason(error)}.") from None


def _reason(error: Exception) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _rewrite(file: Path, edit: Callable[[str], str]) -> str:
    """`edit` is given the text with plain newlines. What it gives is saved as the file was, and returned."""
    real = Path(os.path.realpath(file))
    data = real.read_bytes() if real.exists() else b""
    encoding = textfiles.exact_encoding(data)
    saved = data.decode(encoding)
    text = saved.removeprefix(_MARK)
    edited = edit(textfiles.with_plain_newlines(text))
    mark = _MARK if saved.startswith(_MARK) else ""
    if not real.exists():
        real.touch()  # an empty file means the same as none
    replace_file(real, (mark + _with_line_endings_of(text, edited)).encode(encoding))
    return edited


def _edit(text: str, sandbox: str, changes: Sequence[KeyChange], grants: Mapping[str, Any]) -> str:
    expected = tomllib.loads(text)
    is_new = sandbox not in expected.setdefault("sandbox", {})
    _apply(expected["sandbox"].setdefault(sandbox, {}), changes, grants)
    if text and not text.endswith("\n"):
        text += "\n"
    if is_new:
        gap = "\n" if text.strip() and not text.endswith("\n\n") else ""
        appended = text + gap + _section(sandbox, grants)
        if _means(appended, expected):  # unless `sandbox` is an inline table, which no section can add to
            return appended
    document: Any = tomlkit.parse(text)
    if is_new:
        document["sandbox"][sandbox] = tomlkit.inline_table()
    # Dotted keys make a table of each line, and tomlkit's merged view of those writes to the wrong one.
    parts = [part for outer in _tables(document, "sandbox") for part in _tables(outer.value, sandbox)]
    for change in changes:
        part = next((part for part in parts if change.key in part), parts[0])
        # Comments at a section's end are about the next one, so new keys go above them.
        body = part.value.body if isinstance(part, Table) else []
        trailing = []
        while body and body[-1][0] is None:
            trailing.append(body.pop())
        _apply(part, [change], grants)
        body += reversed(trailing)
    edited = tomlkit.dumps(document)
    if not _means(edited, expected):
        raise ValueError("its layout is one that can't be kept")
    return edited


def _tables(container: Any, name: str) -> list[Any]:
    return [item for key, item in container.body if key is not None and key.key == name]


def _apply(section: Any, changes: Sequence[KeyChange], grants: Mapping[str, Any]) -> None:
    for key, value, added, removed, variable in changes:
        if variable:
            if key in section:
                section[key][variable] = list(added)
            else:
                section[key] = _inline({variable: list(added)})
            continue
        if value is None and isinstance(section.get(key), str):
            section[key] = [str(section[key])]
        if value is not None or not isinstance(section.get(key), list):
            whole = grants[key]
            section[key] = list(whole) if isinstance(whole, list) else whole
            continue
        entries = section[key]
        for entry in removed:
            if entry in entries:
                entries.remove(entry)
        for entry in added:
            if entry not in entries:
                entries.append(entry)


def _means(text: str, expected: Mapping[str, Any]) -> bool:
    try:
        return tomllib.loads(text) == expected
    except tomllib.TOMLDecodeError:
        return False


def _section(sandbox: str, grants: Mapping[str, Any]) -> str:
    return f"{table('sandbox', sandbox)}\n{tomlkit.dumps({key: _inline(value) for key, value in grants.items()})}"


def _inline(value: Any) -> Any:
    """tomlkit would give a mapping a section of its own."""
    if not isinstance(value, dict):
        return value
    inline = tomlkit.inline_table()
    inline.update(value)
    return inline


def _with_line_endings_of(original: str, edited: str) -> str:
    """Restore line endings. An unchanged line keeps its own, and the others take the first line's."""
    old = io.StringIO(original, newline="").readlines()
    ending = (old[0].removeprefix(old[0].rstrip("\r\n")) if old else "") or "\n"
    plain = io.StringIO(edited).readlines()
    lines = [line.replace("\n", ending) for line in plain]
    matcher = difflib.SequenceMatcher(None, list(map(textfiles.with_plain_newlines, old)), plain, autojunk=False)
    for source, destination, size in matcher.get_matching_blocks():
        lines[destination : destination + size] = old[source : source + size]
    return "".join(lines)
