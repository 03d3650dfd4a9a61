"""A server of the MCP SDK behind `hermes serve`, beside the same one with no sandbox, and behind FastMCP's proxy.

All three are on stdio. The client is bare JSON-RPC, since the SDK's would add the same large share to each.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import SMALL, race, repeated, row, shown, within

SERVER = """
from mcp.server import MCPServer

server = MCPServer("peer", log_level="ERROR")

@server.tool()
async def count(text: str) -> str:
    return f"{len(text.split())} words"

server.run()
"""
PROXY = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

create_proxy(StdioTransport(sys.executable, ["server.py"])).run(show_banner=False, log_level="ERROR")
"""
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
DIRECT, FASTMCP = "The server alone", "FastMCP's proxy"
COMMANDS = {
    "ours": [Path(sys.executable).with_name("hermes"), "serve", "-t", "peer"],
    DIRECT: [sys.executable, "server.py"],
    FASTMCP: [sys.executable, "proxy.py"],
}


class Client:
    """It has had its first result by the time that it is made."""

    def __init__(self, command, folder):
        began = time.perf_counter()
        self._process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ask("initialize", HELLO)
        self._send(method="notifications/initialized")
        self._ask("tools/list", {})
        self.call()
        self.seconds_to_start = time.perf_counter() - began

    def call(self):
        result = self._ask("tools/call", {"name": "count", "arguments": SMALL})
        assert result["content"][0]["text"] == "4 words", result

    def megabytes(self):
        first = psutil.Process(self._process.pid)
        return sum(process.memory_full_info().pss for process in (first, *first.children(recursive=True))) / 2**20

    def close(self):
        self._process.communicate()

    def _send(self, **message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()

    def _ask(self, method, params):
        self._send(id=time.perf_counter_ns(), method=method, params=params)
        while "method" in (answer := json.loads(self._process.stdout.readline())):
            pass
        return answer["result"]


def confined_server(folder):
    folder.mkdir()
    (folder / "server.py").write_text(SERVER)
    (folder / "proxy.py").write_text(PROXY)
    (folder / "hermes.toml").write_text('[sandbox.peer]\ncommand = ["python", "server.py"]')
    sizes = {name: [] for name in COMMANDS}

    def launch(name):
        # Each is measured alone, as they would otherwise share their libraries' pages.
        with contextlib.closing(Client(COMMANDS[name], folder)) as client:
            sizes[name].append(client.megabytes())
            return client.seconds_to_start

    times = race({name: lambda name=name: launch(name) for name in COMMANDS}, 5)
    compare("A confined server, from launch to the first result", times, 1.8)
    with contextlib.ExitStack() as stack:
        clients = {name: stack.enter_context(contextlib.closing(Client(COMMANDS[name], folder))) for name in COMMANDS}
        compare("A call to it", race({name: repeated(client.call, 40) for name, client in clients.items()}), 2)
    ours, direct, proxied = (statistics.median(sizes[name]) for name in COMMANDS)
    what, ratio = "The memory of all its processes (PSS)", ours / direct
    row(what, f"{ours:.0f} MB", f"{DIRECT}, {direct:.0f} MB", f"{ratio:.2f}×", "≤ 2×", ratio <= 2)
    row("", "", f"{FASTMCP}, {proxied:.0f} MB", f"{ours / proxied:.2f}×")


def compare(what, times, target):
    within(what, times, DIRECT, target)
    row("", "", f"{FASTMCP}, {shown(times[FASTMCP])}", f"{times['ours'] / times[FASTMCP]:.2f}× as long")
