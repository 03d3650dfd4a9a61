"""What an MCP server has sent for its client, made safe to pass on. It comes through a worker, which isn't trusted."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from hermes_runner.protocol import asks
from hermes_runner.results.outcome import Outcome, with_strings_masked
from hermes_runner.strict_json import MAX_VALUE_DEPTH, too_deep
from hermes_sandbox.faults import rejected
from hermes_sandbox.policy import KB

_LARGEST_NOTIFICATION = 256 * KB
_LONGEST_ERROR = 5000


class Notification(NamedTuple):
    server: int
    method: str
    params: bytes


class _Answer(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw()
    error: msgspec.Raw = msgspec.Raw()


class _Result(msgspec.Struct, rename="camel"):
    is_error: Any = None
    content: msgspec.Raw = msgspec.Raw(b"[]")


class _Error(msgspec.Struct):
    code: int
    message: str


def outcome(body: bytes) -> Outcome:
    """The outcome that holds a server's whole answer. Raises FaultError."""
    try:
        answer = msgspec.json.decode(_on_one_line(body), type=_Answer)
        if answer.error:
            message = msgspec.json.decode(answer.error, type=_Error).message
            return Outcome(bytes(answer.error).decode(), own_error=message[:_LONGEST_ERROR], answer="error")
        result = msgspec.json.decode(answer.result, type=_Result)
        own_error = _words(json.loads(bytes(result.content))) if result.is_error else None
        return Outcome(bytes(answer.result).decode(), own_error=own_error, answer="result")
    except (msgspec.DecodeError, ValueError) as error:
        raise rejected("bad_result", f"its server's answer is not valid MCP ({error})") from None


def notification(message: bytes, secrets: Sequence[str]) -> Notification | None:
    """Returns None for anything else. A log message is masked, as all that a tool prints is."""
    ask = asks.decode(message) if len(message) <= _LARGEST_NOTIFICATION else None
    if ask is None or ask.kind is not asks.Kind.NOTIFY:
        return None
    try:
        params = _on_one_line(ask.json)
        msgspec.json.decode(params, type=dict[str, msgspec.Raw])
        text = params.decode()
    except (msgspec.DecodeError, ValueError):
        return None
    if secrets and ask.name == "notifications/message":
        params = with_strings_masked(text, secrets).encode()
    return Notification(ask.server, ask.name, params)


def _on_one_line(text: bytes) -> bytes:
    """Over stdio a newline would end the message, and let the rest pass for another."""
    if too_deep(text, MAX_VALUE_DEPTH):
        raise ValueError(f"it nests more than {MAX_VALUE_DEPTH} deep")
    return text.replace(b"\n", b" ").replace(b"\r", b" ")


def _words(content: object) -> str:
    blocks = content if isinstance(content, list) else []
    texts = [str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block]
    return "\n".join(texts)[:_LONGEST_ERROR]
