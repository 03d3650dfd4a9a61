"""Calls over `hermes serve --http`. Run as a program, it is their peer: the MCP SDK's own server, unconfined."""

import asyncio
import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import work
from harness import SMALL, make_project, race, row, shown, within
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

TOKEN = "made-up-for-this-benchmark"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
REVISION = "2026-07-28"
LARGE = 10 << 20
LONGEST_WAIT = 0.2


def over_http(folder):
    make_project(folder, {"count": "count"})
    for mode, what in (("auto", "A call over `serve --http`"), ("legacy", "The same, after a handshake")):
        with (
            our_server(folder) as ours,
            listening([sys.executable, __file__]) as theirs,
            sdk_client(ours, mode) as our_calls,
            sdk_client(theirs, mode) as their_calls,
        ):
            times = race({"ours": our_calls, "the SDK's server": their_calls})
        within(what, times, "the SDK's server", 1.25)


def beside_a_large_request(folder):
    make_project(folder, dict.fromkeys(["count", "under", "over"], "count"), '[sandbox.over]\ninput = "8MB"')
    text, numbers = {"text": "a word, " * (LARGE // 8)}, {**SMALL, "values": [1] * (LARGE // 2)}
    objects = {**SMALL, "values": [{"name": "a" * 110, "n": 12345}] * (LARGE // 128)}  # near the most values allowed
    requests = {
        "one string": ("under", text, b"words"),
        "one string, over `input`": ("over", text, b"input limit"),
        "objects": ("under", objects, b"words"),
        "objects, over `input`": ("over", objects, b"input limit"),
        "objects, cut short": ("under", objects, b"Parse error", {}, True),
        "objects in `_meta`": ("under", SMALL, b"outside params.arguments", objects),
        "too many numbers": ("under", numbers, b"values"),
        "too many numbers, cut short": ("under", numbers, b"values", {}, True),
        "too many numbers in `_meta`": ("under", SMALL, b"values", numbers),
    }
    with our_server(folder) as port:
        for shape, request in requests.items():
            large = bare_call(port, *request)
            longest = max(longest_wait(bare_call(port, "count", SMALL, b"words"), large) for _ in range(2))
            what = f"The slowest small call beside 10 MB as {shape}"
            row(what, shown(longest), "", "", f"≤ {shown(LONGEST_WAIT)}", longest <= LONGEST_WAIT)


def longest_wait(small, large):
    small()
    waits = []
    with ThreadPoolExecutor(1) as other_client:
        sending = other_client.submit(large)
        while not sending.done():
            began = time.perf_counter()
            small()
            waits.append(time.perf_counter() - began)
            time.sleep(0.005)  # leaves a core for the large request
        sending.result()
    return max(waits)


def bare_call(port, tool, arguments, expected, more_meta=(), is_cut=False):
    """A function that makes the call. It is encoded beforehand, so that one client doesn't hold up the other."""
    meta = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": tool, "arguments": arguments, "_meta": meta | dict(more_meta)}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, separators=(",", ":"))
    body = (body[:-9] if is_cut else body).encode()
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream", **BEARER}
    headers |= {"MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call", "Mcp-Name": tool}

    def call():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/mcp", body, headers)
            answer = connection.getresponse().read()
        assert expected in answer, answer

    return call


@contextlib.contextmanager
def sdk_client(port, mode, times=25):
    """A contestant that calls through the SDK's client."""

    async def session():
        async with (
            httpx2.AsyncClient(headers=BEARER, timeout=60, trust_env=False) as pool,
            Client(streamable_http_client(f"http://127.0.0.1:{port}/mcp", http_client=pool), mode=mode) as client,
        ):
            while await wanted.get():
                began = time.perf_counter()
                for _ in range(times):
                    result = await client.call_tool("count", SMALL)
                measured.put_nowait((time.perf_counter() - began) / times)
                assert result.content[0].text == work.count(SMALL), result

    async def one_round():
        wanted.put_nowait(True)
        seconds = asyncio.ensure_future(measured.get())
        await asyncio.wait([seconds, running], return_when=asyncio.FIRST_COMPLETED)
        return running.result() if running.done() else seconds.result()

    wanted, measured = asyncio.Queue(), asyncio.Queue()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        running = loop.create_task(session())
        yield lambda: loop.run_until_complete(one_round())
        wanted.put_nowait(False)
        loop.run_until_complete(running)


def our_server(folder):
    return listening([Path(sys.executable).with_name("hermes"), "serve", "--project", folder, "-t", "bench", "--http"])


@contextlib.contextmanager
def listening(command):
    """Starts a server whose last argument is its port, and gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {**os.environ, "HERMES_MCP_TOKEN": TOKEN}
    with subprocess.Popen([*command, str(port)], env=env, stderr=subprocess.DEVNULL) as server:
        try:
            while not accepts(port):
                assert server.poll() is None, f"{command} ended with status {server.returncode}"
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def serve_unconfined(port):
    """At its quickest: no thread for the tool, no second copy of the result, and no log."""
    from mcp.server import MCPServer

    server = MCPServer("peer", log_level="ERROR")

    @server.tool(structured_output=False)
    async def count(text: str):
        return work.count({"text": text})

    server.run("streamable-http", host="127.0.0.1", port=port)


if __name__ == "__main__":
    serve_unconfined(int(sys.argv[1]))
