"""What `--args` gives: JSON text, `@FILE`, or `-` for standard input."""

import sys
from pathlib import Path

from hermes_runner.text import textfiles


def read_arguments(given: str | None) -> str | None:
    if given == "-":
        return textfiles.decode(sys.stdin.buffer.read(), "Standard input")
    if given and given.startswith("@"):
        return textfiles.read(Path(given[1:]).expanduser())
    return given
