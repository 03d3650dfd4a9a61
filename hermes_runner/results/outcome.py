"""What a call gives back. Its text is always strict JSON that encodes as UTF-8."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from hermes_runner import strict_json
from hermes_runner.results import presentation
from hermes_runner.results.attachments import Attachment
from hermes_runner.strict_json import MAX_VALUE_DEPTH, too_deep
from hermes_sandbox.faults import Cause, Fault, FaultError, rejected

_SURROGATE = re.compile("[\ud800-\udfff]")
_OPENS_CONTAINER = re.compile(rb"[ \t\n\r]*[\[{]")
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
    CALL_LIMIT = "call_limit"
    DENIED = "denied"
    BUSY = "busy"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    NOT_APPROVED = "not_approved"


@dataclass(frozen=True)
class Failure:
    """Why a call failed. `trace` and `output` are for the operator, and stay out of the result."""

    type: ErrorType
    message: str
    hint: str = ""
    trace: str = ""
    output: str = ""
    fault: Fault | None = None  # the sandbox's own account, where the failure came from there

    def outcome(self, tool: str) -> "Outcome":
        fields = {"error": _fit(self.message, _ERROR_ROOM), "error_type": self.type, "tool": _fit(tool, _NAME_ROOM)}
        if self.hint:
            fields["hint"] = _fit(self.hint, _HINT_ROOM)
        return Outcome(dumps(fields), self)


class Pause(NamedTuple):
    """A call that was not run, and that its caller will make again with an answer."""

    tool: str
    arguments: dict[str, Any]  # as the handler will get them
    terms: str  # a digest of the session and the grants that a yes would be for, and this pause's own serial


class Outcome(NamedTuple):
    result: str  # as JSON text, without the notices
    failure: Failure | None = None
    own_error: str | None = None  # The handler's result has an `error`, which is its word and not the runner's.
    printed: str = ""  # It is kept beside an own error, where someone is there to read it.
    notices: tuple[str, ...] = ()  # what the runner has to tell the model as well
    pause: Pause | None = None
    hint: str = ""  # It goes with an own error.
    answer: Literal["result", "error"] | None = None  # `result` is this member of an MCP server's own answer.

    @property
    def text(self) -> str:
        """The result with its hint and notices, which make it an object. Its own text stays as it is."""
        if not (self.notices or self.hint):
            return self.result
        result = self.result.strip()
        members = result[1:-1].strip() if result.startswith("{") else f'"result": {result}'
        hint = self.hint and f'"hint": {dumps(self.hint)}'
        notice = self.notices and f'"session_notice": {dumps(" ".join(self.notices))}'
        return f"{{{', '.join(filter(None, [members, hint, notice or '']))}}}"

    @property
    def parts(self) -> list[str | Attachment]:
        """The text and files of a multimodal result. Any other result is one part, which is its text."""
        parts = presentation.multimodal_parts(self.result)
        return [self.text] if parts is None else [*parts, *filter(None, [self.hint]), *self.notices]

    @property
    def structured(self) -> Any:
        """The value that the result stands for, if it has one. Raises ValueError if Python can't hold it exactly."""
        value = strict_json.loads(self.result)
        is_multimodal = isinstance(value, dict) and value.get("_multimodal") is True
        return value.get("structuredContent") if is_multimodal else value

    @property
    def failed(self) -> bool:
        return self.failure is not None or self.own_error is not None

    @property
    def label(self) -> str:
        """One word: `ok`, `paused`, `tool_error`, or the error type."""
        if self.pause:
            return "paused"
        return self.failure.type if self.failure else "ok" if self.own_error is None else "tool_error"


def from_handler(body: bytes, limit: int) -> Outcome:
    """JSON passes through as it is, and other text is wrapped. The worker isn't trusted to say which it sent."""
    try:
        text = encodable = body.decode()
    except UnicodeDecodeError:
        text = _decode_with_surrogates(body)
        encodable = escape_surrogates(text)
    if len(body) > MAX_VALUE_DEPTH and _OPENS_CONTAINER.match(body) and too_deep(body, MAX_VALUE_DEPTH):
        raise rejected("bad_result", f"its result nests more than {MAX_VALUE_DEPTH} deep")
    try:
        error = strict_json.error_member(text)
    except ValueError:
        error, encodable = None, dumps({"result": text})
    if encodable is not text or len(body) > limit:
        size = len(encodable.encode())
        if size > limit:
            raise FaultError(Fault(Cause.OUTPUT, str(size)))
    return Outcome(encodable, None, str(error)[:5000] if error else None)


def with_partial_result(failed: Outcome, partial: Outcome) -> Outcome:
    """A call that was interrupted keeps what it had produced, and its own account of where it was."""
    try:
        fields, failure = json.loads(partial.result), json.loads(failed.result)
        failure["error"] = "\n".join(filter(None, [failure["error"], partial.own_error]))
        return failed._replace(result=dumps({**failure, **fields, **failure}))
    except (ValueError, TypeError):  # The result is the worker's word.
        return failed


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
