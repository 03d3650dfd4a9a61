"""Undoes the escapes of URLs, JSON, `repr`, HTML, patterns and shells, and remembers where each byte came from."""

import bisect
import re
from collections.abc import Iterator

_DEEPEST = 3  # layers of escapes, such as a URL in JSON in an exception's `repr`
_ESCAPE = re.compile(
    rb"%(?P<percent>[0-9A-Fa-f]{2})|\\x(?P<byte>[0-9A-Fa-f]{2})"
    rb"|(?P<unicode>\\u[Dd][89ABab][0-9A-Fa-f]{2}\\u[Dd][C-Fc-f][0-9A-Fa-f]{2}"  # a surrogate pair
    rb"|\\u(?![Dd][89ABab])[0-9A-Fa-f]{4}|\\U000[0-9A-Fa-f]{5})"
    rb"""|\\(?!&#?\w{2,8};|%)(?P<letter>[ -/:-@\[-`{-~bfnrt])|(?P<entity>&#?\w{2,8};)|'"'"'|'\\''"""
)
_UNFINISHED = re.compile(rb"(?=(?:%[0-9A-Fa-f]?|(?:\\[xuU]?[0-9A-Fa-f]{0,7}){1,2}|&#?\w{0,8})\Z)")
_LONGEST_ESCAPE = 12
_CONTROLS = bytes.maketrans(b"bfnrt", b"\b\f\n\r\t")


class Reading:
    """A text, with some layers of escapes undone."""

    def __init__(self, text: bytes, source: "Reading | None" = None) -> None:
        self.text = text
        self._source = source
        self._starts: list[int] = []  # where each escape's replacement starts
        self._places: list[tuple[int, int, int]] = []  # the end of that, and the escape's start and end in the source

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """Where these bytes are in the text as it was given."""
        if self._source is None:
            return start, end
        return self._source.origin(self._place_of(start)[0], self._place_of(end - 1)[1])

    def _place_of(self, position: int) -> tuple[int, int]:
        index = bisect.bisect_right(self._starts, position) - 1
        own_end, start, end = self._places[index] if index >= 0 else (0, 0, 0)
        if position < own_end:
            return start, end
        return end + position - own_end, end + position - own_end + 1

    def unescaped(self) -> "Reading":
        reading, saved = Reading(b"", self), 0

        def undo(escape: re.Match[bytes]) -> bytes:
            nonlocal saved
            meaning, start = _meaning(escape), escape.start() - saved
            reading._starts.append(start)
            reading._places.append((start + len(meaning), *escape.span()))
            saved += len(escape[0]) - len(meaning)
            return meaning

        reading.text = _ESCAPE.sub(undo, self.text)
        return reading


def readings(text: bytes) -> Iterator[Reading]:
    """The text itself, and then with one more layer undone each time."""
    reading = Reading(text)
    yield reading
    for _ in range(_DEEPEST):
        source, reading = reading, reading.unescaped()
        if reading.text == source.text:
            return
        yield reading


def unfinished(text: bytes) -> list[int]:
    """Where an escape may start that the end of the text cuts short."""
    return [found.start() for found in _UNFINISHED.finditer(text, max(len(text) - _LONGEST_ESCAPE, 0))]


def _meaning(escape: re.Match[bytes]) -> bytes:
    match escape.lastgroup:
        case "percent" | "byte":
            return bytes([int(escape[escape.lastgroup], 16)])
        case "letter":
            return escape["letter"].translate(_CONTROLS)
        case "unicode":
            halves = escape[0].decode("unicode_escape").encode("utf-16-le", "surrogatepass")
            return halves.decode("utf-16-le", "surrogatepass").encode(errors="surrogatepass")
        case "entity":
            import html  # its tables are large, and few texts need them

            return html.unescape(escape[0].decode()).encode()
    return b"'"
