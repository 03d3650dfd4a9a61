"""How the runner looks to one client at one moment."""

import json
from functools import cached_property
from typing import Any

from hermes_runner import __version__
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.mcp import listing, wire


class View:
    def __init__(self, catalog: Catalog) -> None:
        """`catalog` has only what the client may use."""
        self.catalog = catalog
        self.info: dict[str, Any] = {"name": "hermes-runner", "version": __version__}
        self.capabilities: dict[str, Any] = {"tools": {"listChanged": True}}

    @cached_property
    def schemas(self) -> list[listing.Schema]:
        tools = sorted(self.catalog.tools.items())
        return [tool.registration.schema for _, tool in tools if not tool.registration.unavailable]

    @cached_property
    def header_schemas(self) -> dict[str, listing.Schema]:
        """The input schemas of the tools whose arguments are repeated in HTTP headers."""
        with_headers = [schema for schema in self.schemas if '"x-mcp-header"' in json.dumps(schema)]
        return {schema["name"]: listing.input_schema(schema, wire.STATELESS) for schema in with_headers}
