"""Turns whatever a server sent into calls to run, and a message that any server takes back. No I/O."""

import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hermes_runner import strict_json
from hermes_runner.agent import written_calls
from hermes_runner.agent.http_response import Choice

# Some templates put the opening tag in the prompt.
_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)|\A(?:(?!<think>|```).)*?\n</think>", re.DOTALL)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, JSON or not: the runner validates them


@dataclass(frozen=True)
class AssistantMessage:
    message: dict[str, Any]  # for the history
    text: str  # for the person
    calls: tuple[ToolCall, ...]
    cut_short: bool
    doubt: str  # why a call that is written in the text isn't among `calls`


def read_message(choice: Choice, used_ids: set[str], results: Iterable[str]) -> AssistantMessage:
    """Adds the calls' ids to `used_ids`. Unknown fields stay, as some servers need their reasoning back."""
    message = {name: value for name, value in choice.message.items() if value is not None}
    content = message.get("content")
    text = _text(content) or _text(message.get("refusal"))
    listed = message.pop("tool_calls", None)
    entries = [entry for entry in (listed if isinstance(listed, list) else [listed]) if isinstance(entry, dict)]
    doubt = ""
    if not entries:
        text, written, doubt = written_calls.extract(text, results)
        entries = [{"function": function} for function in written]
        if entries:
            content = text.strip() or None
    cut_short = choice.finish_reason == "length"
    calls = []
    for entry in entries:
        function = entry["function"] if isinstance(entry.get("function"), dict) else {}
        # Where the reply ran out of room, no arguments means that they were still to come.
        arguments = _as_text(function.get("arguments")) or ("{" if cut_short and entry is entries[-1] else "{}")
        call = ToolCall(_unique(entry.get("id"), used_ids), str(function.get("name") or "unnamed"), arguments)
        calls.append(call)
        function = {**function, "name": _acceptable_name(call.name), "arguments": _acceptable_object(arguments)}
        message.setdefault("tool_calls", []).append({**entry, "id": call.id, "type": "function", "function": function})
    message |= {"role": "assistant", "content": content if calls else content or text}
    return AssistantMessage(message, _THINKING.sub("", text).strip(), tuple(calls), cut_short, doubt)


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _as_text(arguments: object) -> str:
    if not isinstance(arguments, str):
        return "" if arguments is None else strict_json.as_written(arguments)
    try:
        inner = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments.strip()
    if inner is None:
        return ""
    return inner.strip() if isinstance(inner, str) else arguments  # some encode them twice


def _unique(given: object, used: set[str]) -> str:
    usable = isinstance(given, str) and given.strip() and given not in used
    chosen = str(given) if usable else secrets.token_hex(5)[:9]  # Mistral's templates take only nine characters
    used.add(chosen)
    return chosen


def _acceptable_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]


def _acceptable_object(arguments: str) -> str:
    """llama.cpp and vLLM parse the arguments of every earlier call, and fail the request for one that isn't JSON."""
    try:
        value = json.loads(arguments)
        return json.dumps(value if isinstance(value, dict) else {}, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return "{}"
