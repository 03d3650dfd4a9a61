"""Limits on the size and depth of JSON, which parsers and validators pay for in stack."""

import itertools
import re

MAX_VALUE_DEPTH = 200
MAX_SCHEMA_DEPTH = 100
MAX_SCHEMA_SIZE = 512 * 1024

_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def too_deep(text: bytes, limit: int) -> bool:
    """Whether JSON text nests deeper than `limit`, found without parsing it."""
    if len(text) <= limit or (text.find(b"[", 1) < 0 and text.find(b"{", 1) < 0):
        return False
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    outside_strings = b"".join(re.sub(rb"\\.", b"", text).split(b'"')[::2])
    brackets = outside_strings.translate(None, _ALL_BUT_BRACKETS)
    return max(itertools.accumulate(map(_STEP.__getitem__, brackets)), default=0) > limit
