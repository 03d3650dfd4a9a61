"""Decodes a page whose declared character set may be missing or wrong."""

import codecs
import re

import charset_normalizer

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_IN_PAGE = re.compile(rb"""<(?:meta\b[^<>]*?charset|\?xml\b[^<>]*?encoding)\s*=\s*["']?\s*([\w.:-]+)""", re.IGNORECASE)
_HEAD = 16 * 1024
_SAMPLE = 64 * 1024
# Pages that name the first are written in the second, which holds it and more. Browsers read them so too.
_WIDER = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "big5hkscs",
}
_ALIASES = {"x-gbk": "gbk", "x-sjis": "cp932", "windows-31j": "cp932", "windows-874": "cp874"}
_SERVERS_DEFAULT = "cp1252"  # declared by many a server whatever it serves, and almost any bytes decode in it
_MULTI_BYTE = ("gb18030", "big5hkscs", "cp932", "euc_jp", "cp949")
# Of the Latin sets only one, since detection often takes it for the others, and it is by far the commonest.
_SINGLE_BYTE = ("cp1252", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874")
_KNOWN = ("utf-8", "utf-16", "gb", "big5", "cp", "euc_", "iso8859", "iso2022", "koi8", "mac-", "tis-")


def has_byte_order_mark(body: bytes) -> bool:
    return body.startswith(tuple(mark for mark, _ in _MARKS))


def decode(body: bytes, header_charset: str | None) -> str:
    """Believes, in turn: a byte order mark, bytes that are UTF-8, a declaration that fits the bytes, and a guess."""
    for mark, codec in _MARKS:
        if body.startswith(mark):
            return body.decode(codec, "replace")
    in_page = _IN_PAGE.search(body, 0, _HEAD)
    declared = [codec for label in (header_charset, in_page and in_page[1].decode()) if (codec := _codec(label or ""))]
    declared = [codec for codec in declared if b"\0" in body or not codec.startswith("utf-16")]
    # These two spell other scripts in bytes that are valid UTF-8 too.
    disguised = [codec for codec in declared if codec.startswith(("iso2022", "utf-16"))]
    # Wrong bytes seldom fit a multi-byte set, so that it fits says more.
    believed = sorted(declared, key=lambda codec: codec not in _MULTI_BYTE)
    for codec in (*disguised, "utf-8", *(codec for codec in believed if codec != _SERVERS_DEFAULT)):
        if _fits(body, codec):
            return body.decode(codec, "replace")
    if _SERVERS_DEFAULT in declared and _looks_western(body):
        return body.decode(_SERVERS_DEFAULT, "replace")
    return body.decode(_guess(body), "replace")


def _codec(label: str) -> str:
    """Empty for what is no character set: Python has codecs such as rot13 and unicode_escape."""
    try:
        name = codecs.lookup(_ALIASES.get(label.lower(), label)).name
    except (LookupError, ValueError):
        return ""
    name = _WIDER.get(name, name)
    return name if name.startswith(_KNOWN) else ""


def _fits(body: bytes, codec: str) -> bool:
    """A few stray bytes are forgiven, as is a last character that the size cap cut in two."""
    text = body.decode(codec, "replace").removesuffix("\ufffd")
    damaged = text.count("\ufffd") - body.count("\ufffd".encode())
    return damaged * 50 <= len(text) - len(text.encode("ascii", "ignore"))


def _looks_western(body: bytes) -> bool:
    """Its accented letters stand among plain ones, where other scripts come in runs."""
    runs = re.findall(rb"[\x80-\xff]+", body[: 16 * _SAMPLE])
    return 4 * sum(len(run) for run in runs if len(run) > 2) <= sum(map(len, runs))


def _guess(body: bytes) -> str:
    # Markup and scripts would drown the evidence, so only the stretches with other bytes in them are judged.
    stretches = (part for part in re.split(rb"[<>\n]", body[: 16 * _SAMPLE]) if not part.isascii())
    sample = b"\n".join(stretches)
    if len(sample) > _SAMPLE:
        sample = sample[: max(sample.rfind(b"\n", 0, _SAMPLE), 0) or None]
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=[*_MULTI_BYTE, *_SINGLE_BYTE], preemptive_behaviour=False
    )
    return best.encoding if (best := matches.best()) else _SERVERS_DEFAULT
