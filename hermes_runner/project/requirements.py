"""The packages that a tool file declares in a PEP 723 header, and whether they are the ones installed for it.

The header is as untrusted as the rest of the file. Only `dependencies` and `requires-python` are followed.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from hermes_runner.errors import did_you_mean
from hermes_runner.text import textfiles

_RECORD = ".requirements.json"  # in a sandbox's packages folder
_FINGERPRINT = ".registries"  # This file is beside it, if the project names its registries.
_OPENING = re.compile(r"^# /// script[ \t]*$", re.MULTILINE)
_COMMENTS = re.compile(r"(?:\n#(?: .*)?$)*", re.MULTILINE)
_CLOSING = re.compile(r"^# ///[ \t]*$", re.MULTILINE)
_KEYS = ("dependencies", "requires-python")
_PLACES = {"index", "index-url", "extra-index-url", "find-links", "no-index", "sources"}


class HeaderError(Exception):
    """The message follows a source's `requirements_place`."""


@dataclass(frozen=True)
class Header:
    dependencies: tuple[str, ...] = ()
    requires_python: str = ""
    names_index: bool = False


def declared(file: Path) -> Header:
    """Raises HeaderError."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise HeaderError(f"can't be read: {error.strerror}") from None
    # Requirements are ASCII, so what a coding line says makes no difference to them.
    block = _block(textfiles.with_plain_newlines(data.decode(textfiles.encoding_of(data), "replace")))
    return _parse(block) if block else Header()


def synced(folder: Path) -> tuple[str, ...]:
    """The dependencies that a sandbox's packages folder was filled for."""
    try:
        return tuple(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return ()


def synced_from(folder: Path) -> str:
    """The fingerprint that the project's registries had then."""
    try:
        return (folder / _FINGERPRINT).read_text()
    except (OSError, ValueError):
        return ""


def record(folder: Path, dependencies: tuple[str, ...], fingerprint: str) -> None:
    for name, text in ((_RECORD, json.dumps(dependencies)), (_FINGERPRINT, fingerprint)):
        (folder / name).unlink(missing_ok=True)  # a wheel may have brought one
        (folder / name).write_text(text)


def _block(text: str) -> str:
    """The header's TOML, on the lines that it has in the file, so that an error's line number is right."""
    openings = list(_OPENING.finditer(text))
    if not openings:
        return ""
    if len(openings) > 1:
        raise HeaderError("is there twice. Join the two")
    comments = _COMMENTS.match(text, openings[0].end())
    assert comments is not None, "it matches nothing too"
    closings = list(_CLOSING.finditer(comments[0]))
    if not closings:
        raise HeaderError('never ends. Each of its lines starts with "# ", and the last is "# ///"')
    lines = comments[0][: closings[-1].start()].split("\n")
    return "\n" * text.count("\n", 0, openings[0].start()) + "\n".join(line[2:] for line in lines)


def _parse(block: str) -> Header:
    import tomllib

    try:
        document = tomllib.loads(block)
    except (ValueError, RecursionError) as error:
        raise HeaderError(f"is not valid TOML: {error}") from None
    unknown = sorted(document.keys() - {*_KEYS, "tool"})
    if unknown:
        advice = did_you_mean(unknown[0], _KEYS, 'Packages go in dependencies = ["name"]')
        raise HeaderError(f"has the unknown key {unknown[0][:100]!r}. {advice}")
    python = document.get("requires-python", "")
    listed = document.get("dependencies", [])
    listed = [listed] if isinstance(listed, str) else listed
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in (*listed, python)):
        raise HeaderError('needs text in quotes, as in dependencies = ["requests"] and requires-python = ">=3.11"')
    match document:
        case {"tool": {"uv": dict(uv)}} if _PLACES & uv.keys():
            return Header(tuple(sorted(set(listed))), python, names_index=True)
    return Header(tuple(sorted(set(listed))), python)
