"""Serves the one client that started this process, until it goes."""

from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server

from hermes_runner.mcp.server import ToolServer


async def serve(server: ToolServer, out: TextIO) -> None:
    try:
        async with stdio_server(stdout=anyio.wrap_file(out)) as (requests, responses):
            await server.run(requests, responses, server.create_initialization_options())
    except* (ConnectionError, anyio.BrokenResourceError):
        pass  # it went without reading its last response
