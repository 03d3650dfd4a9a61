"""Reads a client's message within fixed bounds, and keeps a call's arguments as the text that the client wrote.

A parser holds the GIL, so a long parse would stall every client, on any thread. The SDK's parser also rounds numbers.
So a message is measured as it arrives, and over HTTP the SDK is given what is left of it without its arguments.
"""

import contextlib
import io
import itertools
import re
from typing import Any, NamedTuple

import msgspec

from hermes_runner.config.values import show_size
from hermes_runner.mcp import wire
from hermes_runner.results import raw_json
from hermes_runner.runner import Runner
from hermes_sandbox.policy import KB, MB

MAX_VALUES = 250_000
MAX_DEPTH = 256
MAX_ENVELOPE = 128 * KB  # all of a message but its arguments

_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_ALL_BUT_BRACKETS = bytes(set(range(256)) - _STEP.keys())
_END = KB  # bytes at each end of a message that are searched for its id
_MEMBER = rb'\s*"\w+"\s*:\s*(?:-?\d+|"(?:[^"\\]|\\.)*")\s*'
_FIRST_MEMBERS = re.compile(rb"\s*\{((?:%s,)*)" % _MEMBER)
_LAST_MEMBERS = re.compile(rb"((?:,%s)*)\}\s*\Z" % _MEMBER)


class _Params(msgspec.Struct):
    arguments: msgspec.Raw = msgspec.Raw()


class _Request(msgspec.Struct):
    params: _Params | None = None


_skim = msgspec.json.Decoder(_Request).decode
_parse_exactly = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw).decode


class Message(NamedTuple):
    whole: bytes
    members: raw_json.Members
    params: raw_json.Members

    @property
    def envelope(self) -> bytes:
        if "arguments" not in self.params:
            return self.whole
        return wire.encode({**self.members, "params": {**self.params, "arguments": {}}})


class RefusedMessageError(Exception):
    def __init__(
        self, reason: str, status: int, request_id: wire.Id | None = None, code: int = wire.INVALID_REQUEST
    ) -> None:
        super().__init__(reason)
        self.status = status  # the HTTP status
        self.request_id = request_id
        self.reply = wire.response(request_id, wire.RpcError(code, reason))


def largest(runner: Runner) -> int:
    """Has room for arguments at their limit with all but ASCII escaped. Their own limit is checked with the call."""
    return 3 * runner.largest_input + MB


def over_size(limit: int) -> str:
    return f"The request is over {show_size(limit)}, which is all that the `input` limit allows. Send less at a time."


def within_limit(arguments: bytes, limit: int) -> bytes | dict[str, Any]:
    """Arguments that are over `limit` as they were spelt lose their spaces and escapes, and keep their digits."""
    if len(arguments) <= limit:
        return arguments
    try:
        members = _parse_exactly(arguments)
    except msgspec.DecodeError:
        return arguments
    shorter = msgspec.json.encode(members)
    if shorter.count(b":") < arguments.count(b":"):  # A repeated key was dropped, which must not pass unseen.
        return arguments
    if len(shorter) > limit and all(isinstance(value, str | int | None) for value in members.values()):
        return members  # JSON can't do without some escapes, and those don't count in text that is passed as it is.
    return shorter


class Reader:
    """Takes one message in pieces, and keeps no more of them once it is over a bound."""

    def __init__(self, largest: int) -> None:
        self.size = 0
        self._largest = largest
        self._text = io.BytesIO()
        self._start = self._end = b""
        self._shape = _Shape()

    def feed(self, piece: bytes) -> None:
        self.size += len(piece)
        self._start += piece[: _END - len(self._start)]
        self._end = (self._end + piece[-_END:])[-_END:]
        self._shape.measure(piece)
        if not self._excess():
            self._text.write(piece)

    def finish(self) -> Message:
        """Raises RefusedMessageError."""
        if excess := self._excess():
            raise RefusedMessageError(excess, 413, self._request_id())
        whole = self._text.getvalue()
        try:
            params = raw_json.skim(_skim, whole)[0].params
            if len(whole) - len(params.arguments if params else b"") <= MAX_ENVELOPE:
                members = raw_json.members(whole)
                return Message(whole, members, raw_json.members(members["params"]) if params else {})
        except msgspec.ValidationError:
            reason = "Invalid request: it must be an object, and so must its params."
            raise RefusedMessageError(reason, 400, self._request_id()) from None
        except (msgspec.DecodeError, ValueError):
            reason = "Parse error: the request is not JSON in UTF-8."
            raise RefusedMessageError(reason, 400, self._request_id(), wire.PARSE_ERROR) from None
        reason = f"The request has over {show_size(MAX_ENVELOPE)} outside params.arguments. Send less there."
        raise RefusedMessageError(reason, 413, self._request_id())

    def _excess(self) -> str | None:
        if self.size > self._largest:
            return over_size(self._largest)
        if self._shape.deepest > MAX_DEPTH:
            return f"The request nests more than {MAX_DEPTH} deep. Send something flatter."
        if self._shape.values > MAX_VALUES:
            return f"The request has over {MAX_VALUES:,} values. Send fewer, or send them as one string."
        return None

    def _request_id(self) -> wire.Id | None:
        """Clients write it before `params` or after, so it is among the plain members at one end."""
        first = _FIRST_MEMBERS.match(self._start)
        last = _LAST_MEMBERS.search(self._end) if self._shape.depth == 0 else None
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            members = msgspec.json.decode(b'{%s"":0%s}' % (first[1] if first else b"", last[1] if last else b""))
            if "method" in members:  # a response's id is the server's own
                return members.get("id")  # type: ignore[no-any-return]
        return None


class _Shape:
    """Counts the values and the depth of JSON text without parsing it."""

    def __init__(self) -> None:
        self.values = 1
        self.depth = self.deepest = 0
        self._in_string = False
        self._open_escape = self._last_mark = b""

    def measure(self, piece: bytes) -> None:
        marks = self._outside_strings(piece)
        if self.values <= MAX_VALUES and self.deepest <= MAX_DEPTH:  # past these, only the final depth is of use
            steps = map(_STEP.__getitem__, marks.translate(None, _ALL_BUT_BRACKETS))
            self.deepest = max(self.deepest, max(itertools.accumulate(steps, initial=self.depth)))
            # Each value but the outermost follows a comma, or a bracket that isn't closed at once.
            joined = self._last_mark + marks
            self._last_mark = joined[-1:]
            self.values += sum(joined.count(mark, 0, -1) for mark in b",[{") - joined.count(b"[]") - joined.count(b"{}")
        self.depth += marks.count(b"[") + marks.count(b"{") - marks.count(b"]") - marks.count(b"}")

    def _outside_strings(self, piece: bytes) -> bytes:
        """Strip white space, and replace each string with one quote."""
        piece = (self._open_escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        outside = parts[self._in_string :: 2]
        self._in_string ^= len(parts) % 2 == 0
        return b'"'.join([*outside, b""] if self._in_string else outside).translate(None, b" \t\r\n")
