"""Frames: a four-byte big-endian length, then one msgpack value. No I/O happens here.

A request is `[call id, name, arguments, context, largest body]`. A reply is `[call id, succeeded, body, notes]`,
where `body` and `notes` are bytes. Call 0 is the load. A worker runs untrusted code, so no reply is taken on trust.
"""

import json
from typing import Any, NamedTuple

import msgpack

from hermes_sandbox.faults import MAX_TARGET, Action, Cause, Denial, Fault
from hermes_sandbox.policy import KB, MB

HEADER_SIZE = 4
LOAD_CALL = 0
MAX_LOAD_REPORT = 8 * MB
MAX_NOTES = 256 * KB
MAX_DENIALS = 16

_ENVELOPE_SIZE = 32
_SMALL_FRAME = 64 * KB
_ARRAY_OF_FOUR = b"\x94"
_WORKER_CAUSES = frozenset(
    {Cause.MEMORY, Cause.DISK, Cause.PROCESSES, Cause.OUTPUT, Cause.OPEN_FILES}
    | {Cause.RAISED, Cause.DENIED, Cause.REJECTED}
)

Pieces = list[bytes | memoryview]
Reply = tuple[int, bool, bytes, bytes]


class ProtocolError(Exception):
    """The peer sent what no working peer sends. The stream is useless from here on."""


class Notes(NamedTuple):
    """What a worker says beside a result."""

    denials: list[Denial]
    remarks: list[str]
    fault: Fault | None


class Framer:
    """Makes frames for one thread at a time. Setting up a packer costs more than packing a small call."""

    def __init__(self) -> None:
        self._spare: msgpack.Packer | None = None

    def pieces(self, message: object) -> Pieces:
        """A small frame comes whole. A large one is not copied, and takes its packer's grown buffer with it."""
        # File names and variables can hold surrogates.
        packer, self._spare = self._spare or msgpack.Packer(autoreset=False, unicode_errors="surrogatepass"), None
        packer.pack(message)
        body = packer.getbuffer()
        if (size := len(body)) > _SMALL_FRAME:
            # Before msgpack 1.1 the view doesn't keep its packer alive.
            return [size.to_bytes(HEADER_SIZE), body if body.obj is packer else packer.bytes()]
        whole = size.to_bytes(HEADER_SIZE) + body
        del body
        packer.reset()
        self._spare = packer
        return [whole]


def frame(message: object) -> bytes:
    return b"".join(Framer().pieces(message))


def unpack_trusted(body: bytes | bytearray | memoryview) -> Any:
    return msgpack.unpackb(body, use_list=False, unicode_errors="surrogatepass")


def take_trusted(buffer: bytearray) -> list[Any]:
    """Remove and decode the whole frames at the start of `buffer`, which came from the parent or a keeper."""
    messages = []
    while len(buffer) >= (end := HEADER_SIZE + int.from_bytes(buffer[:HEADER_SIZE])):
        messages.append(unpack_trusted(buffer[HEADER_SIZE:end]))
        del buffer[:end]
    return messages


def reply_size(start: bytes | memoryview, call_id: int, max_body: int) -> int | None:
    """The size of the reply that opens with `start`, or None if too little has come to tell.

    The opening is checked too, so that junk with a likely length fails now and not at the deadline.
    """
    if len(start) < HEADER_SIZE:
        return None
    size = int.from_bytes(start[:HEADER_SIZE])
    if size > max_body + MAX_NOTES + _ENVELOPE_SIZE:
        raise ProtocolError(f"it announced a frame of {size} bytes")
    opening = _ARRAY_OF_FOUR + msgpack.packb(call_id)
    if not opening.startswith(start[HEADER_SIZE : HEADER_SIZE + len(opening)]):
        raise ProtocolError("it sent something other than this call's reply")
    return HEADER_SIZE + size


def decode_reply(data: bytes | memoryview, call_id: int, max_body: int) -> Reply | None:
    """Decode `data`, all that has arrived since the request. None means that more is due."""
    size = HEADER_SIZE + int.from_bytes(data[:HEADER_SIZE])
    if len(data) < size:
        reply_size(data, call_id, max_body)
        return None
    if len(data) > size:
        raise ProtocolError("it sent bytes outside a frame")
    try:
        reply: Reply = msgpack.unpackb(
            memoryview(data)[HEADER_SIZE:],
            use_list=False,
            list_hook=_flat_envelope,
            max_array_len=4,
            max_map_len=0,
            max_str_len=0,
            max_ext_len=0,
        )
    except (ValueError, msgpack.UnpackException) as error:
        raise ProtocolError("it sent a malformed frame") from error
    if type(reply) is not tuple or reply[0] != call_id:
        raise ProtocolError("it sent something other than this call's reply")
    if len(reply[2]) > max_body or len(reply[3]) > MAX_NOTES:
        raise ProtocolError("it sent an oversized reply")
    return reply


def _flat_envelope(items: tuple[Any, ...]) -> tuple[Any, ...]:
    # Runs as each array ends, so nested arrays are refused before they can multiply.
    call_id, succeeded, body, notes = items
    if type(call_id) is int and type(succeeded) is bool and type(body) is bytes and type(notes) is bytes:
        return items
    raise ValueError("not an envelope")


def encode_notes(denials: list[Denial], remarks: list[str], fault: Fault | None) -> bytes:
    """One JSON string a line: flat, so that decoding needs no recursion."""
    fields = [fault.cause, *_cut(fault.label, fault.detail, fault.trace)] if fault else ["", "", "", ""]
    for action, target in denials[-MAX_DENIALS:]:
        fields += (action, target[:MAX_TARGET])
    for remark in remarks[:MAX_DENIALS]:
        fields += ("remark", remark[:300])
    text = "\n".join(json.dumps(field, ensure_ascii=False) for field in fields)
    return text.encode(errors="replace")


def decode_notes(data: bytes) -> Notes:
    lines = data.split(b"\n", 4 + 4 * MAX_DENIALS)
    if not all(line.startswith(b'"') for line in lines):
        raise ProtocolError("it sent malformed notes")
    try:
        cause, label, detail, trace, *rest = (json.loads(line.decode()) for line in lines)
        pairs = list(zip(rest[::2], rest[1::2], strict=True))
        denials = [Denial(Action(kind), text[:MAX_TARGET]) for kind, text in pairs if kind != "remark"]
    except ValueError as error:
        raise ProtocolError("it sent malformed notes") from error
    if cause and cause not in _WORKER_CAUSES:
        raise ProtocolError("it claimed a verdict that only the runner gives")
    label, detail, trace = _cut(label, detail, trace)
    fault = Fault(Cause(cause), detail, label=label, trace=trace) if cause else None
    return Notes(denials, [text[:300] for kind, text in pairs if kind == "remark"], fault)


def _cut(label: str, detail: str, trace: str) -> tuple[str, str, str]:
    return label[:64], detail[:2000], trace[-8000:]
