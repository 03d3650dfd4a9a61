"""The project's .env. Other programs read it too, so a line that isn't ours matters only if its variable is wanted."""

import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hermes_runner.errors import ConfigError
from hermes_runner.text import textfiles

_NAME = re.compile(r"[\w.-]+")
_VALUE = re.compile(
    r"""[^=]*=(?:[^\S\n]*(?P<quote>['"])(?P<quoted>(?:\\.|[^\\])*?)(?P=quote))?(?P<rest>.*)""", re.DOTALL
)
_REFERENCE = re.compile(r"\$\{(?P<name>[^}:]*)(?::-(?P<default>[^}]*))?\}")
_AS_WRITTEN = "To keep the value as it is written, put it in single quotes."


@dataclass(frozen=True)
class EnvFile:
    """No complaint quotes any part of a line, as it may hold a secret."""

    path: Path
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    refused: Mapping[str, tuple[int, str]] = field(default_factory=dict, repr=False)  # the line's number, and why

    def get(self, name: str) -> str | None:
        if name in self.refused:
            number, reason = self.refused[name]
            raise ConfigError(f"{self.path}, line {number}: {name} can't be read from this. {reason}")
        return self.values.get(name)


def read(path: Path) -> EnvFile:
    if not path.is_file():
        return EnvFile(path)
    from dotenv.parser import parse_stream

    text = textfiles.read(path)
    if "\0" in text:  # No variable can hold a NUL.
        number = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(
            f"{path}, line {number}: this has a NUL character, as where PowerShell's >> adds UTF-16 to a UTF-8 file. "
            "Type the line again, and save it as UTF-8."
        )
    values: dict[str, str] = {}
    refused: dict[str, tuple[int, str]] = {}
    for name, parsed, (written, number), is_malformed in parse_stream(io.StringIO(text)):
        number += written.removesuffix(written.lstrip()).count("\n")
        if is_malformed or (name and not _NAME.fullmatch(name)):
            # A line that sets a name outdoes an earlier one, even if it can't be read. A mere mention doesn't.
            mentioned = set(re.findall(r"(?<![\w${])\w+", written)) - values.keys()
            for word in (*mentioned, *re.findall(r"(?m)^\W*(?:export |set |env:)?(\w+)\s*\+?[=:]", written)):
                refused[word] = number, f"Write {word}=value, and close any quotes."
        elif name and parsed is not None:
            try:
                values[name] = _exact(written, parsed, EnvFile(path, values, refused))
                refused.pop(name, None)
            except ValueError as error:
                refused[name] = number, str(error)
    return EnvFile(path, values, refused)


def _exact(written: str, parsed: str, above: EnvFile) -> str:
    """Raises ValueError where python-dotenv would drop or change what may well be a part of the value."""
    parts = _VALUE.match(written)
    assert parts is not None, "a line with a value has an equals sign"
    comment = re.search(r"#.?" if parts["quote"] else r"(?<=\s)#.?", parts["rest"])
    is_in_quotes = comment and not parts["quote"] and parsed.count('"') % 2  # as in a value that is JSON
    if comment and (comment[0].strip("# \t") or is_in_quotes):
        raise ValueError(f"Its # may or may not start a comment. For a comment, put a space after it. {_AS_WRITTEN}")
    if parts["quote"] == "'":
        return parts["quoted"].replace("\\'", "'")
    if parts["quote"]:
        escapes = set(re.findall(r"\\([\\'abfnrtv])", parts["quoted"]))
        if escapes - ({"n", "r"} if "-----BEGIN " in parsed else set()):  # a PEM key is often put on one line
            raise ValueError(
                f"In double quotes, its \\ may or may not start an escape. {_AS_WRITTEN} "
                "For a line break, start a new line inside the quotes."
            )
    return _REFERENCE.sub(lambda reference: _expand(reference, above), parsed)


def _expand(reference: re.Match[str], above: EnvFile) -> str:
    name, default = reference.groups()
    if name in above.refused and not os.environ.get(name):
        raise ValueError(f"It uses a variable from line {above.refused[name][0]}, which can't be read.")
    value = os.environ[name] if name in above.refused else above.values.get(name, os.environ.get(name, default))
    if value is None:
        raise ValueError(f"Its ${{...}} names a variable that is not set above it or in the environment. {_AS_WRITTEN}")
    return value or default or ""
