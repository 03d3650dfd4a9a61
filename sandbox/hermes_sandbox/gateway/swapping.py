"""Puts secrets in place of their placeholders in a request, and placeholders in place of secrets in a reply.

A placeholder is as long as its secret in every spelling here, so a reply keeps its length and its framing.
"""

import base64
import binascii
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote_from_bytes

from hermes_sandbox.policy import Secret

_MAX_BASIC = 16  # credentials remembered, beyond those of the request in hand
_PERCENT_FORMS = (b"%%%02X", b"%%%02x", b"%%25%02X")  # the last is for a URL in another's query
_OPENING = 4  # bytes of a secret that decide what is held back


class Swapper:
    """Swaps placeholders for the secrets of one host."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        self._values = {secret.placeholder.encode(): os.fsencode(secret.value) for secret in secrets}
        self._echoes = {value: placeholder for placeholder, value in self._values.items()}
        for placeholder, value in self._values.items():
            self._echoes.update(_other_spellings(value, placeholder))
        self._basic: dict[bytes, bytes] = {}

    def in_query(self, query: bytes) -> bytes:
        for placeholder, value in self._values.items():
            query = _replace(query, placeholder, _escaped(value))
        return query

    def in_header(self, text: bytes) -> bytes:
        scheme, _, encoded = text.partition(b" ")
        if scheme.lower() == b"basic" and (swapped := self._in_basic(encoded.strip())):
            return scheme + b" " + swapped
        return self._swap(text)

    def scrubber(self) -> "Scrubber":
        """Make a scrubber for the reply to the request that was swapped last."""
        scrubber = Scrubber(self._echoes | self._basic)
        self._basic = dict(list(self._basic.items())[-_MAX_BASIC:])
        return scrubber

    def _swap(self, text: bytes) -> bytes:
        for placeholder, value in self._values.items():
            text = _replace(text, placeholder, value)
        return text

    def _in_basic(self, encoded: bytes) -> bytes | None:
        try:
            given = base64.b64decode(encoded, validate=True)
        except binascii.Error:
            return None
        if (real := self._swap(given)) == given:
            return None
        sent = base64.b64encode(real)
        self._basic.pop(sent.rstrip(b"="), None)  # Adding it again makes it the latest.
        self._basic[sent.rstrip(b"=")] = base64.b64encode(given).rstrip(b"=")
        return sent


def _replace(text: bytes, placeholder: bytes, value: bytes) -> bytes:
    """Replace the placeholder, except after half of a percent escape.

    That escape would absorb the value's first byte, and hide an echo of the remainder.
    """
    if placeholder not in text:
        return text
    return re.sub(rb"(?<!%)(?<!%[0-9A-Fa-f])" + re.escape(placeholder), lambda _: value, text)


def _escaped(value: bytes) -> bytes:
    return quote_from_bytes(value, safe="").encode()


def _other_spellings(value: bytes, placeholder: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the value as URLs and JSON often escape it, each with the placeholder escaped at the same places."""
    special = {byte for byte in value if len(_escaped(b"%c" % byte)) > 1}
    places = list(zip(value, placeholder, strict=True))
    for escaped, form in itertools.product((special, special - set(b"/")), _PERCENT_FORMS):
        yield (
            b"".join((form if real in escaped else b"%c") % real for real, _ in places),
            b"".join((form if real in escaped else b"%c") % own for real, own in places),
        )
    yield value.replace(b"/", rb"\/"), b"".join(rb"\/" if real == ord("/") else b"%c" % own for real, own in places)


class Scrubber:
    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        # The longest goes first, since one may contain another.
        self._replacements = sorted(replacements.items(), key=lambda pair: -len(pair[0]))
        self._held = b""

    def __bool__(self) -> bool:
        return bool(self._replacements)

    def whole(self, data: bytes) -> bytes:
        for real, placeholder in self._replacements:
            data = data.replace(real, placeholder)
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back only what may be the start of a secret. Any more would stall a stream of events."""
        data = self.whole(self._held + data)
        cut = min((_start_of_partial(real, data) for real, _ in self._replacements), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _start_of_partial(real: bytes, data: bytes) -> int:
    """A worker can see what is held back. If all of a secret decided that, it could be guessed a byte at a time."""
    opening = real[: min(_OPENING, len(real) // 4)]
    position = max(len(data) - len(real), data.rfind(b"\n"))  # no secret has a line break
    while (position := data.find(real[0], position + 1)) >= 0:
        if opening.startswith(data[position : position + len(opening)]):
            return position
    return len(data)
