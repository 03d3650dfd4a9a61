"""Text as editors and shells really save it."""

import codecs
import io
import sys
from pathlib import Path

from hermes_runner.errors import ConfigError

# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(start: bytes) -> str:
    """The codec for text that opens with these bytes. It drops any byte order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):  # UTF-16 with no mark, starting in ASCII
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def prepare_standard_input(errors: str) -> None:
    """For `input`. What is piped in may be UTF-16, as PowerShell saves it. Otherwise the locale decides."""
    if not isinstance(sys.stdin, io.TextIOWrapper):
        return
    start = (
        sys.stdin.buffer.peek() if isinstance(sys.stdin.buffer, io.BufferedReader) and not sys.stdin.isatty() else b""
    )
    if (encoding := encoding_of(start)) == "utf-8-sig":
        sys.stdin.reconfigure(errors=errors)
    else:
        sys.stdin.reconfigure(encoding=encoding, errors="replace")


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, what: str) -> str:
    try:
        return with_plain_newlines(data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{what}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def read(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
