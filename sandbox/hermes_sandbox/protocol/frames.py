"""Frames: a four-byte big-endian length, then one msgpack value."""

import struct
from typing import Any

import msgpack

from hermes_sandbox.policy import KB

HEADER_SIZE = 4
_SMALL_FRAME = 64 * KB
_FIRST_BUFFER = 4 * KB  # The runner keeps one for each worker, and msgpack's own 256 KB would add up.
_HEADER = struct.Struct(">I")
_read_header, _write_header = _HEADER.unpack_from, _HEADER.pack

Pieces = list[bytes | memoryview]


class ProtocolError(Exception):
    """The peer sent what no working peer sends. The stream is useless from here on."""


class Framer:
    """Makes frames for one thread at a time. Setting up a packer costs more than packing a small call."""

    def __init__(self) -> None:
        self._spare: msgpack.Packer | None = None

    def pieces(self, message: object) -> Pieces:
        """A small frame comes whole. A large one is not copied, and takes its packer's grown buffer with it."""
        # File names and variables can hold surrogates.
        packer = self._spare or msgpack.Packer(autoreset=False, unicode_errors="surrogatepass", buf_size=_FIRST_BUFFER)
        self._spare = None
        packer.pack(message)
        body = packer.getbuffer()
        size = len(body)
        if size > _SMALL_FRAME:
            return [_write_header(size), body]
        whole = _write_header(size) + body
        del body
        packer.reset()
        self._spare = packer
        return [whole]


def frame(message: object) -> bytes:
    return b"".join(Framer().pieces(message))


def frame_size(start: bytes | bytearray | memoryview) -> int:
    """The frame's size, including its header. While the header is incomplete, this still exceeds `len(start)`."""
    if len(start) < HEADER_SIZE:
        return HEADER_SIZE
    length: int = _read_header(start)[0]
    return HEADER_SIZE + length


def unpack_trusted(body: bytes | bytearray | memoryview) -> Any:
    return msgpack.unpackb(body, use_list=False, unicode_errors="surrogatepass")


def take_trusted(buffer: bytearray) -> list[Any]:
    """Remove and decode the whole frames at the start of `buffer`, which came from the parent or a keeper."""
    messages = []
    while len(buffer) >= (end := frame_size(buffer)):
        messages.append(unpack_trusted(buffer[HEADER_SIZE:end]))
        del buffer[:end]
    return messages
