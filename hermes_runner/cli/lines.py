"""Reads numbered lines from a descriptor without blocking the event loop, however the file was saved."""

import asyncio
import codecs
import contextlib
import io
import os
import select
import stat
from collections.abc import AsyncIterator
from typing import NamedTuple

from hermes_runner.text import textfiles

UNDECODABLE = "\udcff"  # stands for bytes that aren't text, so that they cost only their own line
_CHUNK = 64 * 1024

codecs.register_error("hermes-undecodable", lambda error: (UNDECODABLE, getattr(error, "end", 0)))


class Line(NamedTuple):
    number: int
    text: str | None  # None if the line was too long to keep
    offset: int  # bytes read so far


def size(fd: int) -> int | None:
    status = os.fstat(fd)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


async def read(fd: int, longest: int) -> AsyncIterator[Line]:
    """Yield the lines that aren't blank."""
    data = b""
    while len(data) < textfiles.OPENING_BYTES and b"\n" not in data and (more := await _chunk(fd)):
        data += more
    characters = codecs.getincrementaldecoder(textfiles.encoding_of(data))("hermes-undecodable")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    parts: list[str] = []
    length = number = offset = 0
    while True:
        offset += len(data)
        decoded = decoder.decode(data, final=not data)
        if not data:
            decoded += "\n"  # the last line may have no ending
        *ends, rest = decoded.split("\n")
        for end in ends:
            number += 1
            text = "".join([*parts, end]).strip(" \t\ufeff")  # files joined with cat keep their marks
            if length + len(end) > longest:
                yield Line(number, None, offset)
            elif text:
                yield Line(number, text, offset)
            parts = []
            length = 0
        length += len(rest)
        parts = [*parts, rest] if length <= longest else []
        if not data:
            return
        data = await _chunk(fd)


async def _chunk(fd: int) -> bytes:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    if not poller.poll(0):  # a file is always ready, and the loop would refuse to watch one
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        with contextlib.ExitStack() as cleanup:
            loop.add_reader(fd, ready.set)
            cleanup.callback(loop.remove_reader, fd)
            await ready.wait()
    return os.read(fd, _CHUNK)
