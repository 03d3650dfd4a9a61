"""Writes certificates as a JKS key store, since Java reads no PEM bundle. Every version of Java reads this format."""

import hashlib
import struct
from collections.abc import Sequence

SUFFIX = ".jks"

_MAGIC, _VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
# The checksum starts with the password of Java's own store, and a phrase that the format fixes.
_CHECKSUM_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"


def encode(certificates: Sequence[bytes]) -> bytes:
    """Each certificate is in DER."""
    parts = [struct.pack("!III", _MAGIC, _VERSION, len(certificates))]
    for number, certificate in enumerate(certificates):
        alias, date = _text(f"authority-{number}"), bytes(8)
        parts += [_TRUSTED_CERTIFICATE.to_bytes(4), alias, date, _text("X.509"), len(certificate).to_bytes(4)]
        parts.append(certificate)
    store = b"".join(parts)
    return store + hashlib.sha1(_CHECKSUM_PREFIX + store, usedforsecurity=False).digest()


def _text(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()
