"""How the runner looks to one client at one moment."""

import itertools
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Raw

from hermes_runner import __version__
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.servers import Server
from hermes_runner.mcp import listing, wire
from hermes_runner.mcp.prompts import Prompts
from hermes_runner.mcp.request import ServerKey, key_of

LISTS = ("tools", "prompts", "resources")
_CAPABILITIES = (*LISTS, "completions", "logging")
_TASKS = "io.modelcontextprotocol/tasks"
_OWN_INFO = {"name": "hermes-runner", "version": __version__}


class View:
    def __init__(self, catalog: Catalog, servers: Sequence[Server], reloads: bool) -> None:
        """`catalog` and `servers` have only what the client may use."""
        self.catalog = catalog
        self.servers = servers
        self._reloads = reloads
        self._awaits_server = any(each.fault and each.source.is_toolset for each in catalog.sandboxes.values())

    def server(self, key: ServerKey) -> Server | None:
        return next((server for server in self.servers if key_of(server) == key), None)

    def having(self, capability: str) -> list[Server]:
        """A server that is alone is asked whatever it has declared, as a client of its own could ask it."""
        return [self.sole] if self.sole else [server for server in self.servers if capability in server.capabilities]

    @cached_property
    def sole(self) -> Server | None:
        """The server that is all that the client gets, if there is one. We then stand in for it."""
        if len(self.servers) != 1 or self._awaits_server:
            return None
        [server] = self.servers
        others = (tool for tool in self.catalog.tools.values() if tool.sandbox.name != server.sandbox.name)
        return None if any(others) else server

    @cached_property
    def info(self) -> Raw:
        own = self.sole.info if self.sole else {}
        is_valid = isinstance(own.get("name"), str) and isinstance(own.get("version"), str)
        return wire.exact(own if is_valid else _OWN_INFO)

    @cached_property
    def capabilities(self) -> dict[str, Any]:
        if self.sole:
            return _servable(self.sole.capabilities, self._reloads)
        # A client that shakes hands is told only once, so it is also told of what a server may yet bring.
        names = [name for name in _CAPABILITIES if name == "tools" or self._awaits_server or self.having(name)]
        merged = {name: {"listChanged": True} if name in LISTS else {} for name in names}
        declared = [server.capabilities["resources"] for server in self.having("resources")]
        if self._awaits_server or any(isinstance(each, dict) and each.get("subscribe") for each in declared):
            merged["resources"]["subscribe"] = True
        return merged

    @cached_property
    def stateless_capabilities(self) -> dict[str, Any]:
        """A server that has denied its notifications in a handshake may yet send them to a stateless client."""
        capabilities = dict(self.capabilities)
        for server, name in itertools.product(self.servers, LISTS):
            if isinstance(declared := server.capabilities.get(name), dict):
                denied = {key: True for key in ("listChanged", "subscribe") if declared.get(key) is False}
                capabilities[name] = {**capabilities[name], **denied}
        return capabilities

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.servers)

    @cached_property
    def instructions(self) -> str:
        if self.sole:
            return self.sole.instructions
        speaking = [server for server in self.servers if server.instructions]
        return "\n\n".join(f"# From the server {server.sandbox.name}\n\n{server.instructions}" for server in speaking)

    @cached_property
    def tools(self) -> dict[str, Tool]:
        """By the names that they are listed under. The project's own are sorted, and a server's keep its order."""
        available = {name: tool for name, tool in self.catalog.offered.items() if not tool.registration.unavailable}
        listed = {name: tool for name, tool in sorted(available.items()) if not tool.registration.definition}
        sandboxes = {tool.sandbox.name: tool.sandbox for tool in available.values() if tool.registration.definition}
        for _, sandbox in sorted(sandboxes.items()):
            for registration in sandbox.registrations:
                tool = available.get(registration.name)
                if tool and tool.sandbox is sandbox and registration.definition:
                    listed[tool.listed["name"]] = tool
        return listed

    @cached_property
    def definitions(self) -> list[listing.Schema]:
        """If these are equal, so are the lists of tools."""
        return [
            tool.listed if tool.registration.definition else tool.registration.schema for tool in self.tools.values()
        ]

    @cached_property
    def header_schemas(self) -> dict[str, listing.Schema]:
        """The input schemas of the tools whose arguments are repeated in HTTP headers."""
        return {
            name: listing.tool(tool, wire.STATELESS)["inputSchema"]
            for name, tool in self.tools.items()
            if '"x-mcp-header"' in json.dumps(tool.registration.schema)
        }

    @cached_property
    def _real_names(self) -> dict[str, str]:
        return {tool.listed["name"]: name for name, tool in self.catalog.tools.items() if tool.registration.definition}

    def real_name(self, listed: str) -> str:
        """A server's tool can be listed with a dot or a slash, which the catalog's names don't have."""
        return self._real_names.get(listed, listed)


def _servable(declared: dict[str, Any], reloads: bool) -> dict[str, Any]:
    """A server's own capabilities, less tasks. A reload can change any of its lists."""
    kept = {name: each for name, each in declared.items() if name != "tasks" and isinstance(each, dict)}
    if "extensions" in kept:
        kept["extensions"] = {name: each for name, each in kept["extensions"].items() if name != _TASKS}
    return {name: {**each, "listChanged": True} if reloads and name in LISTS else each for name, each in kept.items()}
