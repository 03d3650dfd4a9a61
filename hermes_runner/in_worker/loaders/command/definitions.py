"""A server's list of tools, as the registry's schemas."""

import re
from collections.abc import Callable
from typing import Any

from hermes_runner.in_worker.loaders.command.connection import Message

_OPTIONAL = {"title": str, "annotations": dict, "outputSchema": dict}
_REFUSED_BY_MODELS = re.compile(r"[./]")  # MCP allows these in a name


def read(listed: list[Any], remark: Callable[[str], None]) -> dict[str, Message]:
    """Each tool's schema, less its name, by the name that the server knows it by."""
    tools: dict[str, Message] = {}
    for tool in listed:
        if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
            remark("lists a tool with no name, which is left out")
        elif tool["name"] in tools:
            remark(f"lists {tool['name'][:100]} twice, and the first is used")
        else:
            tools[tool["name"]] = {
                "description": tool.get("description") or "",
                "parameters": tool.get("inputSchema") or {"type": "object"},
                **{key: tool[key] for key, kind in _OPTIONAL.items() if isinstance(tool.get(key), kind)},
            }
    return tools


def offered_name(prefix: str, name: str) -> str:
    return prefix + _REFUSED_BY_MODELS.sub("_", name)
