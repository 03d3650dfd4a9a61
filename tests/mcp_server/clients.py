"""Ways to reach `hermes serve`: the SDK's client, and bare JSON-RPC."""

import contextlib
import json
import os

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support import HERMES

HANDSHAKE, STATELESS = REVISIONS = ("2025-11-25", "2026-07-28")
TOKEN = "made-up-for-this-test"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}


def start_http(project, *flags, token=TOKEN):
    """The process, and its URL."""
    process = project.start("serve", "-t", "test", "--http", 0, *flags, env={**os.environ, "HERMES_MCP_TOKEN": token})
    return process, next(line for line in process.stderr if line.startswith("Serving")).split()[-1]


@contextlib.asynccontextmanager
async def connect(project, transport="stdio", revision=STATELESS, *flags, **options):
    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            arguments = ["serve", "-t", "test", *flags]
            server = StdioServerParameters(command=HERMES[0], args=arguments, cwd=project.path, env=dict(os.environ))
        else:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=BEARER, timeout=100, trust_env=False))
            server = streamable_http_client(start_http(project, *flags)[1], http_client=http)
        mode = "legacy" if revision == HANDSHAKE else "auto"
        client = await stack.enter_async_context(Client(server, mode=mode, **options))
        assert client.protocol_version == revision
        yield client


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


def parsed(result):
    [content] = result.content
    return json.loads(content.text)


class Wire:
    """A client on stdio that has shaken hands."""

    def __init__(self, project, *flags):
        self.process = project.start("serve", "-t", "test", *flags)
        self.send(INITIALIZE)
        assert self.receive()["id"] == 0
        self.send({"method": "notifications/initialized"})

    def send(self, message):
        line = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})
        print(line, file=self.process.stdin, flush=True)

    def call(self, name, arguments=None, id=1):
        self.send({"id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments or {}}})

    def receive(self):
        return json.loads(self.process.stdout.readline())
