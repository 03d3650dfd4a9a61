"""Finds calls that a model wrote into its text as <tool_call>{JSON}</tool_call>, and its server left there."""

import json
import re
from typing import Any

_CLOSE = "</tool_call>"
# A call that the model only thinks about, or shows as code, is not one that it makes.
_LANDMARK = re.compile(
    r"<think>.*?(?:</think>|\Z)|```.*?```|`[^`\n]*`|(?P<call><tool_call>\s*(?=\{))|(?P<thought>^</think>)",
    re.DOTALL | re.MULTILINE,
)
_END = re.compile(rf"\s*(?:{_CLOSE}|\Z|(?=<tool_call>))")  # the closing tag is often the server's stop word
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"']+)["']""")
_decode = json.JSONDecoder(strict=False).raw_decode


def extract(text: str) -> tuple[str, list[dict[str, Any]]]:
    """The text without its calls, and each call's `name` and `arguments`."""
    kept = []
    calls = []
    position = 0
    while found := _LANDMARK.search(text, position):
        if found["call"]:
            kept.append(text[position : found.start()])
            call, position = _read_call(text, found.end())
            calls.append(call)
        elif found["thought"] and "<think>" not in text[: found.start()]:  # some templates put that in the prompt
            position = found.end()
            kept = [text[:position]]
            calls = []
        else:
            kept.append(text[position : found.end()])
            position = found.end()
    return "".join([*kept, text[position:]]), calls


def _read_call(text: str, start: int) -> tuple[dict[str, Any], int]:
    try:
        call, end = _decode(text, start)  # before looking for the closing tag, which an argument may hold
    except (ValueError, RecursionError):
        pass
    else:
        closed = _END.match(text, end)
        arguments = call.get("arguments", call.get("parameters"))
        return {"name": call.get("name"), "arguments": arguments}, closed.end() if closed else end
    broken, closing, _ = text[start:].partition(_CLOSE)
    name = _NAME.search(broken)
    # These arguments aren't JSON, so the runner refuses them, and the model learns why.
    return {"name": name and name[1], "arguments": broken}, start + len(broken) + len(closing)
