"""A worker answers each call with any number of `Progress`, `Manifest` and `Ask`, then a `Result` or `FaultReply`.

Each is the flat array `[call id, kind, body, notes]`, where `body` and `notes` are bytes. A worker runs untrusted code,
so everything is bounded before it is parsed.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from hermes_sandbox.faults import MAX_DENIALS, MAX_TARGET, Action, Cause, Denial, Fault
from hermes_sandbox.policy import KB, MB
from hermes_sandbox.protocol.frames import HEADER_SIZE, ProtocolError, frame_size

RESULT, FAILURE, PROGRESS, MANIFEST, ASK = range(5)
NO_CALL = -1  # This is the call id of a notice, which a worker may send at any time.

MAX_MANIFEST = 8 * MB
MAX_NOTES = 256 * KB
MAX_PROGRESS_TEXT = 500
MAX_OPEN_ASKS = 16  # for each call

_ENVELOPE_SIZE = 32
_ARRAY_OF_FOUR = b"\x94"
_MAX_REMARK = 300
_FAULT_TEXTS = {"detail": 2000, "trace": 8000, "missing_module": 64, "rejection": 64}  # each field's greatest length
_WORKER_CAUSES = frozenset(
    {Cause.MEMORY, Cause.DISK, Cause.PROCESSES, Cause.OUTPUT, Cause.OPEN_FILES}
    | {Cause.RAISED, Cause.DENIED, Cause.REJECTED}
)


class Notes(NamedTuple):
    """What a worker says beside a call's outcome."""

    denials: Sequence[Denial] = ()
    remarks: Sequence[str] = ()  # for the operator


class Result(NamedTuple):
    call_id: int
    body: bytes
    notes: Notes | None


class FaultReply(NamedTuple):
    call_id: int
    fault: Fault
    notes: Notes


class Progress(NamedTuple):
    call_id: int
    message: str
    done: float | None
    total: float | None


class Manifest(NamedTuple):
    """Replaces the manifest that the worker's program gave when it loaded."""

    call_id: int
    body: bytes


class Ask(NamedTuple):
    """A message from the program to whoever made the call. Only they read its body."""

    call_id: int
    number: int  # The answer will have this number. It is 0 if none is wanted.
    body: bytes


Message = Result | FaultReply | Progress | Manifest | Ask


class Decoder:
    """Turns a worker's bytes into replies. Every method but `expect` can raise ProtocolError."""

    def __init__(self, max_ask: int = 0) -> None:
        """With no `max_ask`, the worker may neither ask nor send notices."""
        self._max_ask = max_ask
        self._expected: dict[int, int] = {NO_CALL: 0} if max_ask else {}  # the largest body of each reply that is due
        self._partial = b""
        self._buffer = memoryview(b"")  # for a frame that comes in pieces, once its size is known
        self._filled = 0
        self.space: memoryview | None = None  # what that frame still lacks. Read into it, and then call `fill`.

    def expect(self, call_id: int, max_body: int) -> None:
        self._expected[call_id] = max_body

    def feed(self, data: bytes) -> list[Message]:
        """Decode more data. Call this only while there is no `space`."""
        if not self._partial and len(data) == frame_size(data):  # Nearly every read is exactly one frame.
            return [self._decode(data[HEADER_SIZE:])]
        rest = memoryview(self._partial + data if self._partial else data)
        self._partial = b""
        replies = []
        while rest:
            size = frame_size(rest)
            if size > len(rest):
                self._await_rest(rest, size)
                break
            replies.append(self._decode(rest[HEADER_SIZE:size]))
            rest = rest[size:]
        return replies

    def fill(self, count: int) -> list[Message]:
        self._filled += count
        if self._filled < len(self._buffer):
            self.space = self._buffer[self._filled :]
            return []
        whole, self._buffer, self.space = self._buffer, memoryview(b""), None
        return [self._decode(whole[HEADER_SIZE:])]

    def _await_rest(self, start: memoryview, size: int) -> None:
        """The opening is checked now, so that junk with a likely length fails at once and not at the deadline."""
        if not self._expected:
            raise ProtocolError("it sent bytes outside a frame")
        largest = max(self._max_ask, *self._expected.values()) + MAX_NOTES + _ENVELOPE_SIZE
        if len(start) >= HEADER_SIZE and size > largest:
            raise ProtocolError(f"it announced a frame of {size} bytes")
        for call_id in self._expected:
            opening = _ARRAY_OF_FOUR + msgpack.packb(call_id)
            given = start[HEADER_SIZE : HEADER_SIZE + len(opening)]
            if given == opening:
                self._buffer, self._filled = memoryview(bytearray(size)), len(start)
                self._buffer[: len(start)] = start
                self.space = self._buffer[len(start) :]
                return
            if opening.startswith(given):
                self._partial = bytes(start)
                return
        raise ProtocolError("it sent something other than this call's reply")

    def _decode(self, packed: bytes | memoryview) -> Message:
        try:
            envelope = msgpack.unpackb(
                packed,
                use_list=False,
                list_hook=_flat_envelope,
                max_array_len=4,
                max_map_len=0,
                max_str_len=0,
                max_ext_len=0,
            )
        except (ValueError, msgpack.UnpackException) as error:
            raise ProtocolError("it sent a malformed frame") from error
        if type(envelope) is not tuple or envelope[0] not in self._expected:
            raise ProtocolError("it sent something other than this call's reply")
        call_id, kind, body, notes = envelope
        if kind == ASK or call_id == NO_CALL:
            return self._decode_ask(call_id, kind, body, notes)
        if len(body) > self._expected[call_id] or len(notes) > MAX_NOTES:
            raise ProtocolError("it sent an oversized reply")
        if kind == PROGRESS:
            return _decode_progress(call_id, notes)
        if kind == MANIFEST:
            return Manifest(call_id, body)
        del self._expected[call_id]
        if kind == RESULT and not notes:
            return Result(call_id, body, None)
        said, fault = decode_notes(notes)
        if kind == RESULT and fault is None:
            return Result(call_id, body, said)
        if kind == FAILURE and fault is not None:
            return FaultReply(call_id, fault, said)
        raise ProtocolError("its reply contradicts itself")

    def _decode_ask(self, call_id: int, kind: int, body: bytes, number: bytes) -> Ask:
        if kind != ASK or not 0 < len(body) <= self._max_ask or len(number) > 8 or (number and call_id == NO_CALL):
            raise ProtocolError("it sent a request that it may not")
        return Ask(call_id, int.from_bytes(number), body)


def _flat_envelope(items: tuple[Any, ...]) -> tuple[Any, ...]:
    # Runs as each array ends, so nested arrays are refused before they can multiply.
    call_id, kind, body, notes = items
    if type(call_id) is int and type(kind) is int and type(body) is bytes and type(notes) is bytes:
        return items
    raise ValueError("not an envelope")


def encode_notes(notes: Notes, fault: Fault | None) -> bytes:
    pairs: list[tuple[str, str]] = [(action, target[:MAX_TARGET]) for action, target in notes.denials[-MAX_DENIALS:]]
    pairs += [("remark", remark[:_MAX_REMARK]) for remark in notes.remarks[:MAX_DENIALS]]
    if fault:
        pairs.append(("cause", fault.cause))
        pairs += [(name, _cut(name, getattr(fault, name))) for name in _FAULT_TEXTS]
        if fault.culprit:
            pairs += [("culprit", fault.culprit.action), ("culprit's target", fault.culprit.target[:MAX_TARGET])]
    return _encode_texts([text for pair in pairs for text in pair])


def decode_notes(data: bytes) -> tuple[Notes, Fault | None]:
    denials, remarks, fields = [], [], {}
    try:
        texts = _decode_texts(data, most=2 * (2 * MAX_DENIALS + len(_FAULT_TEXTS) + 3))
        for key, text in zip(texts[::2], texts[1::2], strict=True):
            if key == "remark":
                remarks.append(text[:_MAX_REMARK])
            elif key in ("cause", "culprit", "culprit's target", *_FAULT_TEXTS):
                fields[key] = text
            else:
                denials.append(Denial(Action(key), text[:MAX_TARGET]))
        return Notes(denials, remarks), _fault(fields) if fields else None
    except (ValueError, KeyError) as error:
        raise ProtocolError("it sent malformed notes") from error


def _fault(fields: dict[str, str]) -> Fault:
    if fields["cause"] not in _WORKER_CAUSES:
        raise ProtocolError("it claimed a failure that only the runner can see")
    texts: dict[str, Any] = {name: _cut(name, fields[name]) for name in _FAULT_TEXTS}
    if "culprit" in fields:
        texts["culprit"] = Denial(Action(fields["culprit"]), fields["culprit's target"][:MAX_TARGET])
    return Fault(Cause(fields["cause"]), **texts)


def _cut(name: str, text: str) -> str:
    longest = _FAULT_TEXTS[name]
    return text[-longest:] if name == "trace" else text[:longest]


def encode_progress(message: str, done: float | None, total: float | None) -> bytes:
    numbers = ["" if number is None else repr(float(number)) for number in (done, total)]
    return _encode_texts([message[:MAX_PROGRESS_TEXT], *numbers])


def _decode_progress(call_id: int, data: bytes) -> Progress:
    try:
        message, done, total = _decode_texts(data, most=3)
        return Progress(call_id, message[:MAX_PROGRESS_TEXT], _number(done), _number(total))
    except ValueError as error:
        raise ProtocolError("it sent malformed progress") from error


def _number(text: str) -> float | None:
    if not text:
        return None
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("not a finite number")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _encode_texts(texts: list[str]) -> bytes:
    """Write one JSON string a line, so that decoding needs no recursion."""
    return "\n".join(json.dumps(text, ensure_ascii=False) for text in texts).encode(errors="replace")


def _decode_texts(data: bytes, most: int) -> list[str]:
    lines = data.split(b"\n", most - 1)
    if not all(line.startswith(b'"') for line in lines):
        raise ValueError("not a string")
    return [json.loads(line.decode()) for line in lines]
