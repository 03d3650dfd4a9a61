"""A confined server's tools and results reach a client as the server sent them."""

import json
from pathlib import Path

from mcp_clients import Wire

TOOLS = [
    {"name": "zebra.run", "inputSchema": {"type": "object", "properties": {"$top": {}}}, "_meta": {"a": 1}},
    {"name": "apple", "description": "", "inputSchema": {"type": "object"}, "icons": [{"src": "data:,"}]},
]
GREETING = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}, "instructions": "Be kind."}


def test_tools_and_results_pass_whole(project):
    project.write("server.py", Path(__file__).with_name("scripted_server.py").read_text())
    project.write(
        "s.json", json.dumps({"initialize": {"result": GREETING}, "tools/list": {"result": {"tools": TOOLS}}})
    )
    project.configure('[sandbox.test]\ncommand = ["python", "server.py", "s.json"]\nread = ["s.json"]')
    wire = Wire(project)
    assert (wire.greeting["serverInfo"], wire.greeting["instructions"]) == (GREETING["serverInfo"], "Be kind.")
    wire.send({"id": 1, "method": "tools/list"})
    assert wire.receive()["result"] == {"tools": TOOLS}
    for answer in (
        {"result": {"content": [{"type": "text", "text": '{"error": "none"}'}], "_meta": {"b": 2}}},
        {"result": {"content": [{"type": "resource_link", "uri": "a:b", "name": "c"}], "isError": True}},
        {"error": {"code": -32042, "message": "Sign in.", "data": {"url": "https://example.com"}}},
    ):
        wire.call("zebra.run", {"answer": answer})
        assert wire.receive() == {"jsonrpc": "2.0", "id": 1, **answer}
    wire.call("test:resources/list")
    assert "unknown_tool" in wire.receive()["result"]["content"][0]["text"]
