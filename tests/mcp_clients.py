"""Ways to reach `hermes serve`: the SDK's client, and bare JSON-RPC."""

import contextlib
import json
import os

import httpx
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support import HERMES

HANDSHAKE, STATELESS = REVISIONS = ("2025-11-25", "2026-07-28")
# `make test` has each transport and each revision once.
each_client = pytest.mark.parametrize(
    ("transport", "revision"),
    [
        ("stdio", HANDSHAKE),
        ("http", STATELESS),
        pytest.param("stdio", STATELESS, marks=pytest.mark.slow),
        pytest.param("http", HANDSHAKE, marks=pytest.mark.slow),
    ],
)
TOKEN = "made-up-for-this-test"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}
_HTTP = httpx.Client(
    headers={"Accept": "application/json, text/event-stream", "Connection": "close"}, trust_env=False, timeout=100
)


def opening(revision, tool="echo"):
    """A first request's body and headers."""
    if revision == HANDSHAKE:
        return INITIALIZE, {}
    meta = {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "_meta": meta}}
    return body, {"MCP-Protocol-Version": revision, "Mcp-Method": "tools/call", "Mcp-Name": tool}


def start_http(project, *flags, token=TOKEN):
    """The process, and its URL."""
    process = project.start("serve", "-t", "test", "--http", 0, *flags, env={**os.environ, "HERMES_MCP_TOKEN": token})
    return process, next(line for line in process.stderr if line.startswith("Serving")).split()[-1]


def connect(project, transport="stdio", revision=STATELESS, *flags, **options):
    if transport == "http":
        return sdk_client(start_http(project, *flags)[1], TOKEN, revision, **options)
    arguments = ["serve", "-t", "test", *flags]
    server = StdioServerParameters(command=HERMES[0], args=arguments, cwd=project.path, env=dict(os.environ))
    return _client(server, revision, **options)


def connect_directly(project, command, revision, **options):
    """Reaches a server with no runner in between."""
    return _client(StdioServerParameters(command=command[0], args=command[1:], cwd=project.path), revision, **options)


@contextlib.asynccontextmanager
async def sdk_client(url, token, revision, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=100, trust_env=False) as http,
        _client(streamable_http_client(url, http_client=http), revision, **options) as client,
    ):
        yield client


@contextlib.asynccontextmanager
async def _client(server, revision, **options):
    async with Client(server, mode="legacy" if revision == HANDSHAKE else "auto", **options) as client:
        assert client.protocol_version == revision
        yield client


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


def parsed(result):
    [content] = result.content
    return json.loads(content.text)


class Caller:
    """A stateless client on HTTP, without the SDK."""

    def __init__(self, url, token=TOKEN, capabilities=None):
        self._url = url
        self._bearer = {"Authorization": f"Bearer {token}"}
        self._meta = {
            "io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        }

    def get(self, path):
        return _HTTP.get(self._url.removesuffix("/mcp") + path, headers=self._bearer)

    def post(self, name, arguments=None, **more):
        params = {"name": name, "arguments": arguments or {}, "_meta": self._meta, **more}
        headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call", "Mcp-Name": name, **self._bearer}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return _HTTP.post(self._url, json=body, headers=headers)

    def result(self, name, arguments=None, **more):
        """A slow call's response is a stream of events."""
        last_line = self.post(name, arguments, **more).text.strip().splitlines()[-1]
        return json.loads(last_line.removeprefix("data:"))["result"]

    def call(self, name, arguments=None, **more):
        return json.loads(self.result(name, arguments, **more)["content"][0]["text"])


class Wire:
    """A client on stdio that has shaken hands."""

    def __init__(self, project, *flags, capabilities=None):
        self.process = project.start("serve", "-t", "test", *flags)
        self.send({**INITIALIZE, "params": {**INITIALIZE["params"], "capabilities": capabilities or {}}})
        self.greeting = self.receive()["result"]
        self.send({"method": "notifications/initialized"})

    def send(self, message):
        line = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})
        print(line, file=self.process.stdin, flush=True)

    def call(self, name, arguments=None, id=1):
        self.send({"id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments or {}}})

    def ask(self, method, **params):
        """The next message, which is the answer unless the server has something else to say first."""
        self.send({"id": 1, "method": method, "params": params})
        return self.receive()

    def receive(self):
        line = self.process.stdout.readline()
        assert line, f"The server ended with {self.process.wait()}: {self.process.stderr.read()}"
        return json.loads(line)
