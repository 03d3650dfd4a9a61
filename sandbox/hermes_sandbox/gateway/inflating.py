"""Decompresses a reply that a host compressed although asked not to, so that it can be searched for secrets."""

import zlib
from collections.abc import Iterator

from hermes_sandbox.gateway.streams import CHUNK

CODINGS = (b"gzip", b"x-gzip", b"deflate")
# Some hosts put these in Content-Encoding for a body that is as it seems. Any unknown word may be a compression.
NOT_CODINGS = (b"", *b"identity none binary 7bit 8bit utf-8 utf8 ascii us-ascii iso-8859-1 windows-1252".split())
_EITHER_HEADER = zlib.MAX_WBITS | 32  # gzip's or zlib's


class Inflater:
    """Raises zlib.error for what is damaged."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None  # a gzip file can have several

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Decompress `data`, in pieces of bounded size."""
        while data:
            if self._member is None or self._member.eof:
                self._member = zlib.decompressobj(_EITHER_HEADER)
            member = self._member
            while not member.eof and (piece := member.decompress(data, CHUNK)):
                yield piece
                data = member.unconsumed_tail
            data = member.unused_data

    def finish(self) -> None:
        if self._member and not self._member.eof:
            raise zlib.error("it was cut short")
