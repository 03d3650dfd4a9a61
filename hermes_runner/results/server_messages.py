"""What an MCP server has sent for its client, made safe to pass on. It comes through a worker, which isn't trusted."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Raw

from hermes_runner.protocol import asks
from hermes_runner.results import raw_json
from hermes_runner.results.masked_errors import with_strings_masked
from hermes_runner.results.outcome import Outcome
from hermes_runner.strict_json import MAX_VALUE_DEPTH, too_deep
from hermes_sandbox.faults import rejected
from hermes_sandbox.policy import KB

_LARGEST_NOTIFICATION = 256 * KB
_LONGEST_ERROR = 5000


class Notification(NamedTuple):
    server: int
    method: str
    params: bytes


def outcome(body: bytes) -> Outcome:
    """The outcome that holds a server's whole answer. Raises FaultError."""
    try:
        answer = raw_json.members(_on_one_line(body))
        if "error" in answer:
            return Outcome(str(answer["error"], "utf-8"), own_error=_message(answer["error"]), answer="error")
        result = raw_json.members(answer.get("result", b"null"))
        is_error = raw_json.get(result, "isError", Any)
        own_error = _words(json.loads(bytes(result.get("content", b"[]")))) if is_error else None
        return Outcome(str(answer["result"], "utf-8"), own_error=own_error, answer="result")
    except ValueError as error:
        raise rejected("bad_result", f"its server's answer is not valid MCP ({error})") from None


def _message(error: Raw) -> str:
    """Raises ValueError."""
    members = raw_json.members(error)
    message = json.loads(bytes(members.get("message", b"null")))
    if raw_json.get(members, "code", int) is None or not isinstance(message, str):
        raise ValueError("an error needs a code and a message")
    return message[:_LONGEST_ERROR]


def notification(message: bytes, secrets: Sequence[str]) -> Notification | None:
    """Returns None for anything else. A log message is masked, as all that a tool prints is."""
    ask = asks.decode(message) if len(message) <= _LARGEST_NOTIFICATION else None
    if ask is None or ask.kind is not asks.Kind.NOTIFY:
        return None
    try:
        params = _on_one_line(ask.json)
        raw_json.members(params)
        text = params.decode()
    except ValueError:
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
