"""Loads the Python objects that a sandbox's `import` names, and makes tools of them.

No framework is a dependency. An object's class shows which one it is from, and the modules here then import the
sandbox's own copy by name.
"""

import dataclasses
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hermes_runner.errors import did_you_mean
from hermes_runner.in_worker.typed import decorator, function
from hermes_runner.in_worker.typed.agent_context import lineage
from hermes_runner.in_worker.typed.parameters import UnfitToolError
from hermes_runner.protocol import setups
from hermes_runner.registry import ToolEntry, registry

# The module here for each kind of object, by its class's top-level package and name.
_KINDS = {
    ("langchain_core", "BaseTool"): "langchain_tool",
    ("pydantic_ai", "Tool"): "pydantic_ai_tool",
    ("agents", "FunctionTool"): "openai_agents_tool",
    ("fastmcp", "FastMCP"): "mcp_server",
    ("mcp", "FastMCP"): "mcp_server",
    ("mcp", "MCPServer"): "mcp_server",
    ("mcp", "Server"): "mcp_server",
}


def load(setup: setups.Setup, _: Callable[[str], None]) -> None:
    common, own = setups.read(setups.CommonSetup, setup), setups.read(setups.ImportSetup, setup)
    # Only what is named is offered, whatever else these modules register as they are imported.
    listener, registry.on_register = registry.on_register, None
    try:
        named = {reference: _resolve(reference) for reference in own.references}
    finally:
        registry.on_register = listener

    entries: dict[str, ToolEntry] = {}
    origins: dict[str, str] = {}
    refusals = []
    for place, found in _members(named):
        try:
            made = _entries(found, common.name)
        except UnfitToolError as error:
            refusals.append(f"{place}: {error}")
            continue
        for entry in made:
            if entry.name in entries:
                fix = "Rename one, or import it in another sandbox"
                refusals.append(f"{origins[entry.name]} and {place} are both named {entry.name}. {fix}")
            entries[entry.name], origins[entry.name] = entry, place
    if refusals:
        raise UnfitToolError("; ".join(refusals))
    for entry in entries.values():
        name = own.prefix + entry.name
        function.register(dataclasses.replace(entry, name=name, schema={**entry.schema, "name": name}))


def _resolve(reference: str) -> Any:
    path, _, attributes = reference.partition(":")
    found = importlib.import_module(path)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            advice = did_you_mean(attribute, dir(found), "Correct it in import.")
            raise UnfitToolError(f"{reference} doesn't exist: {path} has no {attribute}. {advice}")
        found, path = getattr(found, attribute), f"{path}.{attribute}"
    return found


def _members(named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each object that isn't a list, with how a message names it."""
    for place, found in named.items():
        if isinstance(found, list | tuple):
            yield from _members({f"{place}[{index}]": member for index, member in enumerate(found)})
        else:
            yield place, found


def _entries(found: Any, toolset: str) -> list[ToolEntry]:
    classes = lineage(type(found))
    for kind, module in _KINDS.items():
        if kind in classes:
            entries: list[ToolEntry] = importlib.import_module(f"{__name__}.{module}").entries(found, toolset)
            return entries
    if callable(found):
        return [function.entry_for(found, toolset, decorator.options_of(found))]
    raise UnfitToolError(
        f"its type is {type(found).__name__}. Name a function, a LangChain, pydantic-ai or OpenAI Agents tool, "
        "a list of those, or an MCP server object"
    )
