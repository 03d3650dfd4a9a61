"""The project's .env. Other programs read it too, so a line that isn't ours matters only if its variable is wanted."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hermes_runner.errors import ConfigError
from hermes_runner.text import textfiles

_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


@dataclass(frozen=True)
class EnvFile:
    path: Path
    values: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    unusable: Mapping[int, str] = field(default_factory=dict, repr=False)  # by line number

    def get(self, name: str) -> str | None:
        value = self.values.get(name)
        if value is None:
            for number, text in self.unusable.items():
                if re.search(rf"(?<![\w${{]){re.escape(name)}\b", text):
                    raise ConfigError(  # which doesn't quote the line, as it holds a secret
                        f"{self.path}, line {number}: {name} can't be read from this. "
                        f"Write {name}=value, and close any quotes."
                    )
        return value


def read(path: Path) -> EnvFile:
    if not path.is_file():
        return EnvFile(path)
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    text = textfiles.read(path)
    if "\0" in text:  # which no variable can hold
        number = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(
            f"{path}, line {number}: this has a NUL character, as where PowerShell's >> adds UTF-16 to a UTF-8 file. "
            "Type the line again, and save it as UTF-8."
        )
    usable = []
    unusable = {}
    literal = {}
    for binding in parse_stream(io.StringIO(text)):
        written, number = binding.original
        if binding.error or (binding.key or "").lower().startswith("$env:"):
            blank_lines = written.removesuffix(written.lstrip()).count("\n")
            unusable[number + blank_lines] = written
        elif binding.key:
            usable.append(written)
            literal[binding.key] = binding.value if _SINGLE_QUOTED.match(written) else None
    # python-dotenv expands ${NAME} even in single quotes, which would leave no way to write a password that has one.
    expanded = dotenv_values(stream=io.StringIO("".join(usable)))
    return EnvFile(path, {name: literal.get(name) or value for name, value in expanded.items()}, unusable)
