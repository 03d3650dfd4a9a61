"""Hides the values of granted variables in text that is to be shown or logged.

Escapes vary from one character to the next, so they are undone in the text. Base64 and hex don't, so they are applied
to the value. A long piece of a value counts as the value, since messages get cut and wrapped.
"""

import base64
import binascii
import functools
import json
import re
from collections.abc import Iterable, Iterator

from hermes_sandbox.masking import escapes

MASK = "***"
_SHORTEST_SECRET = 4  # masking "1" would garble everything and hide nothing
_SHORTEST_PIECE = 8
_SHORTEST_IN_PIECES = 12  # a shorter value may be a word, such as "production", whose pieces are in other words
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
# An ellipsis, or either end of a long text. A short one, such as a session's id, is whole.
_CUT = re.compile(rb"\.\.\.|\xe2\x80\xa6|\A(?=.{100})|\Z(?<=.{100})", re.DOTALL)
_LOCATION = re.compile(r"[\w+.:-]+://|~?/([a-z.]+|Users|Volumes)/")  # a key in base64 can start with a slash too
_CREDENTIALS = (
    re.compile(r"://[^/:@\s]*:(\S+)@"),  # a URL's password
    re.compile(r"(?i)(?:password|pwd|secret|token|key|sig)\"?\s*[=:]\s*[\"']?([^\s\"'&;,]+)"),
    re.compile(r"\A(?:Bearer |Basic |[\w.@-]+:(?!//))(\S{6,})\Z"),
)
_LONG_WORD = re.compile(r"[A-Za-z0-9_-]{16,}")
_RANDOM = re.compile(r"[0-9][A-Za-z]+[0-9]|[a-z][A-Z]+[a-z]+[A-Z]|[0-9A-Z]{12}")

Span = tuple[int, int]


def mask(text: str, secrets: Iterable[str]) -> str:
    masker = masker_for(tuple(secrets))
    if not masker or len(text) < _SHORTEST_SECRET:
        return text
    data = text.encode(errors="surrogatepass")
    return _hide(data, masker.find(data)).decode(errors="surrogatepass")


@functools.lru_cache(maxsize=64)
def masker_for(secrets: tuple[str, ...]) -> "Masker":
    return Masker(secrets)


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._spellings: set[bytes] = set()
        self._pieces: set[bytes] = set()
        self._starts: set[bytes] = set()  # these two are too short to count anywhere but at a cut
        self._ends: set[bytes] = set()
        for value in map(str.strip, secrets):
            # A URL's host and a path's folders turn up in other text, and hints need them.
            self._add(value, in_pieces=not _LOCATION.match(value))
            for credential in _credentials_in(value):
                self._add(credential, in_pieces=True)

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def _add(self, value: str, in_pieces: bool) -> None:
        if len(value) < _SHORTEST_SECRET:
            return
        spellings = {each for each in _spellings(value) if len(each) >= _SHORTEST_SECRET}
        self._spellings |= spellings
        if len(value) >= _SHORTEST_IN_PIECES:
            self._spellings.update(_rarer_spellings(value))
        for each in spellings if in_pieces else ():
            if len(value) >= _SHORTEST_IN_PIECES:
                self._pieces.update(_pieces(each))
            for size in range(_SHORTEST_SECRET, _SHORTEST_IN_PIECES):
                self._starts.add(each[:size])
                self._ends.add(each[-size:])

    def find(self, data: bytes) -> list[Span]:
        """Where the secrets are, in order. No span touches another, or divides a character."""
        found = (reading.origin(*span) for reading in escapes.readings(data) for span in self._find(reading.text))
        spans: list[Span] = []
        for start, end in sorted(_whole_characters(data, *span) for span in found):
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def _find(self, text: bytes) -> Iterator[Span]:
        for spelling in self._spellings:
            start = text.find(spelling)
            while start >= 0:
                yield start, start + len(spelling)
                start = text.find(spelling, start + len(spelling))
        if self._pieces:
            yield from ((at, at + len(piece)) for at, piece in enumerate(_pieces(text)) if piece in self._pieces)
        for cut in _CUT.finditer(text):
            before, after = cut.span()
            for size in range(_SHORTEST_SECRET, _SHORTEST_IN_PIECES):
                if size <= before and text[before - size : before] in self._starts:
                    yield before - size, before
                if after + size <= len(text) and text[after : after + size] in self._ends:
                    yield after, after + size

    def split(self, data: bytes, has_ended: bool) -> tuple[bytes, bytes]:
        """What can be shown of a stream so far, masked, and the rest, which may be the start of a secret."""
        if not self:
            return data, b""
        spans = self.find(data)
        cut = len(data) if has_ended else self._start_of_unfinished(data)
        cut = next((start for start, end in spans if start < cut < end), cut)
        return _hide(data[:cut], [span for span in spans if span[0] < cut]), data[cut:]

    def _start_of_unfinished(self, data: bytes) -> int:
        cut = len(data)
        for reading in escapes.readings(data):
            for end in {len(reading.text), *escapes.unfinished(reading.text)}:
                text = reading.text[:end]
                start = min(_start_of_overlap(text, spelling) for spelling in self._spellings)
                cut = min(cut, reading.origin(start, start + 1)[0])
        return cut


def _credentials_in(value: str) -> Iterator[str]:
    """The parts that a program takes out and uses alone, as from a database's URL or a webhook's."""
    for pattern in _CREDENTIALS:
        yield from pattern.findall(value)
    if "://" in value:
        yield from filter(_RANDOM.search, _LONG_WORD.findall(re.sub(r"://([^/@]*@)?[^/?]*", r" \1 ", value)))


def _spellings(value: str) -> Iterator[bytes]:
    encoded = {value.encode(errors="surrogatepass"), b"".join(map(_as_byte_if_possible, value))}
    # Undoing the text's escapes also undoes what looks like one in the value.
    for plain in {reading.text for each in encoded for reading in escapes.readings(each)}:
        yield from (plain, plain.replace(b" ", b"+"), plain.hex().encode(), plain.hex().upper().encode())
        yield from _in_base64(plain)


def _rarer_spellings(value: str) -> Iterator[bytes]:
    """These count only whole, since a piece of one has too little of the value to tell it from other text."""
    plain = value.encode(errors="surrogatepass")
    yield from (plain.lower(), plain.upper())  # A host's name is lowered, for example.
    for digits in (plain.hex(":").encode(), plain.hex(" ").encode(), base64.b32encode(plain).rstrip(b"=")):
        yield from (digits.lower(), digits.upper())
    wide = value.encode("utf-16-le", "surrogatepass")
    yield wide.removesuffix(b"\0")
    # OAuth escapes a client's secret before it goes into Basic credentials, and a JWT's claims are JSON.
    escaped = re.sub(rb"[^\w.~-]", lambda found: b"%%%02X" % found[0][0], plain)
    for inner in {wide, escaped, escaped.replace(b"%20", b"+"), json.dumps(value)[1:-1].encode()}:
        yield from _in_base64(inner)


def _in_base64(plain: bytes) -> Iterator[bytes]:
    for offset in range(3):  # only the digits that don't depend on the bytes on either side
        digits = binascii.b2a_base64(bytes(offset) + plain)[(offset * 4 + 2) // 3 : (offset + len(plain)) * 4 // 3]
        yield from (digits, digits.translate(_URL_SAFE))


def _as_byte_if_possible(character: str) -> bytes:
    """Encode as Basic credentials and `ascii` do a Latin-1 letter, and the environment a byte that isn't UTF-8."""
    try:
        return character.encode("latin-1", "surrogateescape")
    except UnicodeEncodeError:
        return character.encode(errors="surrogatepass")


def _pieces(text: bytes) -> Iterator[bytes]:
    return (text[at : at + _SHORTEST_PIECE] for at in range(len(text) - _SHORTEST_PIECE + 1))


def _start_of_overlap(text: bytes, spelling: bytes) -> int:
    """Where the longest suffix of `text` starts that is also a prefix of `spelling`."""
    start = max(len(text) - len(spelling), -1)
    while (start := text.find(spelling[0], start + 1)) >= 0:
        if spelling.startswith(text[start:]):
            return start
    return len(text)


def _whole_characters(data: bytes, start: int, end: int) -> Span:
    for _ in range(3):  # the most bytes that can follow a character's first
        start -= start > 0 and data[start] & 0xC0 == 0x80
        end += end < len(data) and data[end] & 0xC0 == 0x80
    return start, end


def _hide(data: bytes, spans: list[Span]) -> bytes:
    edges = [0, *(edge for span in spans for edge in span), len(data)]
    return MASK.encode().join(data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
