"""Loads the Python objects that a sandbox's `import` names, and makes tools of them.

No framework is a dependency. An object's class shows which one it is from, and the modules here then import the
sandbox's own copy by name.
"""

import dataclasses
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hermes_runner.errors import did_you_mean
from hermes_runner.in_worker.typed import decorator, function
from hermes_runner.in_worker.typed.agent_context import lineage
from hermes_runner.in_worker.typed.parameters import UnfitToolError
from hermes_runner.protocol import setups
from hermes_runner.registry import ToolEntry, finish, registry

if TYPE_CHECKING:
    from hermes_runner.in_worker.mcp.hosting import Servers
    from hermes_runner.in_worker.mcp.server import Server

# The module here for each kind of object, by its class's top-level package and name.
_KINDS = {
    ("langchain_core", "BaseTool"): "langchain_tool",
    ("pydantic_ai", "Tool"): "pydantic_ai_tool",
    ("agents", "FunctionTool"): "openai_agents_tool",
}
_SERVERS = (("fastmcp", "FastMCP"), ("mcp", "FastMCP"), ("mcp", "MCPServer"), ("mcp", "Server"))


def load(setup: setups.Setup, remark: Callable[[str], None]) -> "Servers | None":
    common, own = setups.read(setups.CommonSetup, setup), setups.read(setups.ImportSetup, setup)
    # Only what is named is offered, whatever else these modules register as they are imported.
    listener, registry.on_register = registry.on_register, None
    try:
        named = {reference: _resolve(reference) for reference in own.references}
    finally:
        registry.on_register = listener

    entries: list[ToolEntry] = []
    servers: list[Server] = []
    origins: dict[str, str] = {}
    refusals = []
    for place, found in _members(named):
        try:
            if any(kind in lineage(type(found)) for kind in _SERVERS):
                servers.append(_start(found, len(servers), setup, remark))
                names = list(servers[-1].tools)
            else:
                made = _entries(found, common.name)
                entries += (_with_prefix(own.prefix, entry) for entry in made)
                names = [entry.name for entry in made]
        except UnfitToolError as error:
            refusals.append(f"{place}: {error}")
            continue
        for name in names:
            if name in origins:
                fix = "Rename one, or import it in another sandbox"
                refusals.append(f"{origins[name]} and {place} are both named {name}. {fix}")
            origins[name] = place
    if refusals:
        raise UnfitToolError("; ".join(refusals))
    if servers:
        from hermes_runner.in_worker.mcp import hosting

        return hosting.Servers(servers, common.name, own.prefix, remark, entries).register()
    for entry in entries:
        function.register(entry)
    return None


def _start(found: Any, number: int, setup: setups.Setup, remark: Callable[[str], None]) -> "Server":
    from hermes_runner.in_worker.loaders.imported.mcp_server import ServerObject

    server = ServerObject(found, number, setup, remark)
    finish(server.start())
    return server


def _with_prefix(prefix: str, entry: ToolEntry) -> ToolEntry:
    name = prefix + entry.name
    return dataclasses.replace(entry, name=name, schema={**entry.schema, "name": name})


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
