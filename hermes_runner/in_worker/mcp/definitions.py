"""A server's tools, as the registry has them."""

import hashlib
import json
import re
from collections.abc import Callable, Collection
from typing import Any

from hermes_runner.in_worker.mcp.connection import Message
from hermes_runner.strict_json import MAX_SCHEMA_DEPTH, too_deep

_OPTIONAL = {"title": str, "annotations": dict, "outputSchema": dict}
_REFUSED_BY_MODELS = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME, _DIGITS = 64, 8


def named(listed: list[Any], noun: str, remark: Callable[[str], None]) -> dict[str, Message]:
    found: dict[str, Message] = {}
    for each in listed:
        if not isinstance(each, dict) or not isinstance(each.get("name"), str):
            remark(f"lists a {noun} with no name, which is left out")
        elif each["name"] not in found:
            found[each["name"]] = each
        elif found[each["name"]] != each:
            remark(f"lists {each['name'][:100]} twice, and the first is used")
    return found


def usable_tools(listed: list[Any], remark: Callable[[str], None]) -> dict[str, Message]:
    return {name: tool for name, tool in named(listed, "tool", remark).items() if _is_for_models(tool)}


def _is_for_models(tool: Message) -> bool:
    match tool:
        case {"_meta": {"ui": {"visibility": list(audiences)}}} if "model" not in audiences:
            return False
        case {"execution": {"taskSupport": "required"}}:  # This client has no tasks, so every call would fail.
            return False
    return True


def offered_name(prefix: str, name: str, all_names: Collection[str]) -> str:
    """A name that model APIs accept. It is the same in every run."""
    accepted = _REFUSED_BY_MODELS.sub("_", name)
    if len(prefix + accepted) <= _LONGEST_NAME and (accepted == name or accepted not in all_names):
        return prefix + accepted
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:_DIGITS]
    return f"{(prefix + accepted)[: _LONGEST_NAME - _DIGITS - 1]}_{digest}"


def schema_of(tool: Message, name: str) -> Message:
    return {
        "name": name,
        "description": tool.get("description") or "",
        "parameters": tool.get("inputSchema") or {"type": "object"},
        **{key: tool[key] for key, kind in _OPTIONAL.items() if isinstance(tool.get(key), kind)},
    }


def beyond(schema: Message, tool: Message) -> Message:
    """The members of the server's definition that the schema doesn't have as they are."""
    held = {**schema, "name": None, "inputSchema": schema.get("parameters")}
    rest = {key: value for key, value in tool.items() if not value or held.get(key) != value}
    return if_plain(rest) or {"name": tool["name"]}


def if_plain(value: Message) -> Message:
    """Returns it, or nothing if it would make the runner refuse the whole manifest."""
    try:
        return {} if too_deep(json.dumps(value, allow_nan=False).encode(), MAX_SCHEMA_DEPTH - 2) else value
    except (ValueError, RecursionError):
        return {}


def outline(parameters: object) -> Message:
    """The names and descriptions in a schema that is invalid, which would make a model API refuse every tool."""
    properties = parameters.get("properties") if isinstance(parameters, dict) else None
    outlined: Message = {}
    for name, each in properties.items() if isinstance(properties, dict) else ():
        description = each.get("description") if isinstance(each, dict) else None
        outlined[name] = {"description": description} if isinstance(description, str) else {}
    return {"type": "object", "properties": outlined}


def with_defaults_optional(schema: Any) -> Any:
    """Some generators list a property as required though it has a default, which the server then applies."""
    if isinstance(schema, list):
        return list(map(with_defaults_optional, schema))
    if not isinstance(schema, dict):
        return schema
    relaxed = {
        key: value if key in ("const", "enum") else with_defaults_optional(value) for key, value in schema.items()
    }
    match schema:
        case {"required": list(required), "properties": dict(properties)}:
            optional = [name for name, each in properties.items() if isinstance(each, dict) and "default" in each]
            relaxed["required"] = [name for name in required if name not in optional]
    return relaxed
