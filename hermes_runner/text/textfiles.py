"""Text as editors and shells really save it."""

import io
import json
import sys
from pathlib import Path

from hermes_runner.errors import ConfigError

OPENING_BYTES = 4  # as many as `encoding_of` looks at


def encoding_of(start: bytes) -> str:
    """The codec for text that opens with these bytes: UTF-8, 16 or 32. It drops any byte order mark."""
    return json.detect_encoding(start)


def exact_encoding(data: bytes) -> str:
    """The encoding that writes `data` back without dropping or adding a byte order mark."""
    encoding = encoding_of(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(b"\xff") else "-be")
    return encoding


def prepare_standard_input(errors: str) -> None:
    """Set up standard input for `input`.

    Piped text may be UTF-16, as PowerShell saves it. Otherwise the locale decides.
    """
    if not isinstance(sys.stdin, io.TextIOWrapper):
        return
    encoding = "utf-8"
    if isinstance(sys.stdin.buffer, io.BufferedReader) and not sys.stdin.isatty():
        encoding = encoding_of(sys.stdin.buffer.peek())
    if encoding.startswith("utf-8"):
        sys.stdin.reconfigure(errors=errors)
    else:
        sys.stdin.reconfigure(encoding=encoding, errors="replace")


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def line_of(error: UnicodeDecodeError) -> int:
    before = error.object[: error.start].decode(error.encoding, "replace")
    return with_plain_newlines(before).count("\n") + 1


def decode(data: bytes, what: str) -> str:
    try:
        return with_plain_newlines(data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{what}, line {line_of(error)}: this is not UTF-8. Save it as UTF-8.") from None


def read(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
