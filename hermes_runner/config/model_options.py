"""Parses `[model.options]`: fields that are added to each request to the model."""

import datetime
import math
from typing import Any

_OFFERED_TOOLS = "the tools that are offered come from --toolset"
_RESERVED = {
    "model": "the model is chosen with name under [model], or with --model",
    "messages": "it would replace the conversation",
    "tools": _OFFERED_TOOLS,
    "functions": _OFFERED_TOOLS,
    "function_call": "it is the old form of tool_choice, and its replies are not read",
    "stream": "replies are read whole",
    "stream_options": "replies are read whole",
}
_SETTINGS = ("base_url", "api_key_env")  # These land here when they are written below the [model.options] line.


def parse(table: Any) -> dict[str, Any]:
    """Raises ValueError, naming each key that is wrong."""
    if not isinstance(table, dict):
        raise ValueError('expected a section [model.options], with lines such as reasoning_effort = "none" below it')
    mistakes = []
    for key, value in table.items():
        if key == "stream" and value is False:  # some gateways stream unless they are told not to
            continue
        if key in _RESERVED:
            mistakes.append(f"{key} can't be set, since {_RESERVED[key]}. Remove it")
        elif key == "tool_choice" and _forces_a_call(value):
            mistakes.append('tool_choice forces a call in every turn, so the model could never answer. Write "auto"')
        elif key in _SETTINGS:
            mistakes.append(f"{key} belongs under [model]. Move it above the [model.options] line")
        else:
            mistakes += _not_json(key, value)
    if mistakes:
        raise ValueError(". ".join(mistakes))
    return table


def _forces_a_call(tool_choice: Any) -> bool:
    match tool_choice:
        case "required" | "any" | {"type": "function"} | {"allowed_tools": {"mode": "required"}}:
            return True
    return False


def _not_json(path: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [mistake for key, inner in value.items() for mistake in _not_json(f"{path}.{key}", inner)]
    if isinstance(value, list):
        return [mistake for index, inner in enumerate(value) for mistake in _not_json(f"{path}[{index}]", inner)]
    if isinstance(value, datetime.date | datetime.time):
        return [f"{path} is a date or a time, which JSON can't carry. Put it in quotes"]
    if isinstance(value, float) and not math.isfinite(value):
        return [f"{path} is {value}, which JSON can't carry. Write a finite number"]
    return []
