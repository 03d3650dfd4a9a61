"""What a call gives back. Its text is always strict JSON that encodes as UTF-8."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, NoReturn

from hermes_runner.text.nesting import MAX_VALUE_DEPTH, too_deep
from hermes_sandbox.faults import Cause, Fault, FaultError, rejected

_SURROGATE = re.compile("[\ud800-\udfff]")
# Bytes of JSON for each field, which keeps a failure under 4 KB.
_ERROR_ROOM, _HINT_ROOM, _NAME_ROOM = 2200, 1400, 200


class ErrorType(StrEnum):
    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    LOAD_FAILED = "load_failed"
    UNAVAILABLE = "unavailable"
    EXCEPTION = "exception"
    BAD_RESULT = "bad_result"
    CRASHED = "crashed"
    PROTOCOL = "protocol"
    TIMEOUT = "timeout"
    CPU_LIMIT = "cpu_limit"
    MEMORY_LIMIT = "memory_limit"
    OUTPUT_LIMIT = "output_limit"
    DISK_LIMIT = "disk_limit"
    PROCESS_LIMIT = "process_limit"
    DENIED = "denied"
    BUSY = "busy"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Failure:
    """Why a call failed. `trace` and `output` are for the operator, and stay out of the result."""

    type: ErrorType
    message: str
    hint: str = ""
    trace: str = ""
    output: str = ""

    def outcome(self, tool: str) -> "Outcome":
        fields = {"error": _fit(self.message, _ERROR_ROOM), "error_type": self.type, "tool": _fit(tool, _NAME_ROOM)}
        if self.hint:
            fields["hint"] = _fit(self.hint, _HINT_ROOM)
        return Outcome(dumps(fields), self, None)


class Outcome(NamedTuple):
    text: str
    failure: Failure | None
    own_error: str | None  # the handler's result has an `error`, which is its word and not the runner's
    printed: str = ""  # beside an own error, where someone is there to read it

    @property
    def failed(self) -> bool:
        return self.failure is not None or self.own_error is not None

    @property
    def label(self) -> str:
        """One word: `ok`, `tool_error`, or the error type."""
        return self.failure.type if self.failure else "ok" if self.own_error is None else "tool_error"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# Only the syntax matters here, and `int` refuses very long numbers.
_parse_start = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=float).raw_decode
_JSON_SPACE = " \t\n\r"


def from_handler(body: bytes, limit: int) -> Outcome:
    """JSON passes through as it is, and other text is wrapped. The worker isn't trusted to say which it sent."""
    try:
        text = encodable = body.decode()
    except UnicodeDecodeError:
        text = _decode_with_surrogates(body)
        encodable = escape_surrogates(text)
    bare = text.strip(_JSON_SPACE)
    if len(body) > MAX_VALUE_DEPTH and bare[:1] in ("[", "{") and too_deep(body, MAX_VALUE_DEPTH):
        raise rejected("bad_result", f"its result nests more than {MAX_VALUE_DEPTH} deep")
    try:
        value, end = _parse_start(bare)
    except (ValueError, RecursionError):
        end = -1
    if end != len(bare):
        value, encodable = None, dumps({"result": text})
    if (encodable is not text or len(body) > limit) and (size := len(encodable.encode())) > limit:
        raise FaultError(Fault(Cause.OUTPUT, str(size)))
    if type(value) is dict and (error := value.get("error")):
        return Outcome(encodable, None, str(error)[:5000])
    return Outcome(encodable, None, None)


def _decode_with_surrogates(body: bytes) -> str:
    try:
        return body.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return body.decode(errors="replace")


def escape_surrogates(json_text: str) -> str:
    """UTF-8 has no spelling for a lone surrogate, but JSON has."""
    return json_text if json_text.isascii() else _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", json_text)


def dumps(value: object) -> str:
    return escape_surrogates(json.dumps(value, ensure_ascii=False))


def _fit(text: str, room: int) -> str:
    """Cut the middle out, since a message's end says what became of the worker."""
    keep = min(len(text), room) // 2
    shown = text
    while len(shown) > room or len(dumps(shown).encode()) > room:
        keep = keep * 9 // 10
        shown = f"{text[:keep]} … {text[len(text) - keep :]}"
    return shown
