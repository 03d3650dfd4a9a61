"""Adds text to a Python file, in its own encoding and with its own line endings. No byte of it is changed."""

import ast
import codecs
import re
import tokenize
import warnings


class PythonSource:
    def __init__(self, data: bytes) -> None:
        """Raises SyntaxError."""
        with warnings.catch_warnings(action="ignore"):
            self.module = ast.parse(data)
        self._data = data
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        self._lines = data.removeprefix(self._mark).splitlines(keepends=True)
        # Unlike the compiler, `tokenize` takes only UTF-8 on the lines where it looks for the encoding.
        opening = (line.decode("ascii", "ignore").encode() for line in self._lines)
        self._encoding, _ = tokenize.detect_encoding(opening.__next__)
        self._newline = ending[0].decode() if (ending := re.search(rb"\r\n|\r|\n", data)) else "\n"

    def with_statement(self, statement: str) -> bytes:
        """The file with this at its end, after a blank line."""
        last = self._lines[-1] if self._lines else b"\n"
        gap = "\n" * (not last.endswith((b"\n", b"\r"))) + "\n" * bool(last.strip())
        return self._data + self._encode(f"{gap}{statement}\n")

    def with_item(self, display: ast.List | ast.Tuple | ast.Set, item: str) -> bytes:
        """The file with this as the last item of a list, tuple or set, laid out as the others are."""
        if not display.elts:
            comma = "," * isinstance(display, ast.Tuple)
            return self._insert(self._offset(display.lineno, display.col_offset) + 1, item + comma)
        last = display.elts[-1]
        assert last.end_lineno is not None and last.end_col_offset is not None, "the parser sets both"
        end, line_end = self._offset(last.end_lineno, last.end_col_offset), self._start(last.end_lineno + 1)
        indent = self._data[self._start(last.lineno) : self._offset(last.lineno, last.col_offset)]
        if not indent.isspace():
            return self._insert(end, f", {item}")
        if re.fullmatch(rb"\s*,\s*(#.*)?\s*", self._data[end:line_end]):  # a comment stays with its own item
            return self._insert(line_end, f"{indent.decode()}{item},\n")
        return self._insert(end, f",\n{indent.decode()}{item}")

    def _insert(self, offset: int, text: str) -> bytes:
        return self._data[:offset] + self._encode(text) + self._data[offset:]

    def _encode(self, text: str) -> bytes:
        """Only string literals hold more than ASCII, and there an escape means the same."""
        return text.replace("\n", self._newline).encode(self._encoding, "backslashreplace")

    def _start(self, line: int) -> int:
        return len(self._mark) + sum(map(len, self._lines[: line - 1]))

    def _offset(self, line: int, column: int) -> int:
        """`ast` counts columns in bytes of UTF-8, whatever the file's encoding."""
        before = self._lines[line - 1].decode(self._encoding, "replace").encode()[:column].decode(errors="replace")
        return self._start(line) + len(before.encode(self._encoding, "replace"))
