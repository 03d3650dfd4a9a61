"""A hermes.lock that a release wrote still pins its tools, and still finds their sandboxes unchanged."""

import json
import shutil
from pathlib import Path

import pytest

# Each sandbox notes that it has started, in a folder that it is granted.
MARK = "open('started/{}', 'w').close()\n"
REGISTERED = """
from tools.registry import registry
from tools.shared import WORD

parameters = {"type": "object", "properties": {"$filter": {"type": "string", "description": "筛选\\u200b"}}}
schema = {"name": "NAME", "description": "One line.\\nAs accepted.", "parameters": parameters}
registry.register(name="NAME", toolset="mine", schema=schema, handler=lambda args: [WORD])
"""
TYPED = '''
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from hermes_runner import tool

class Line(BaseModel):
    price: Decimal
    count: int = 1

@tool(toolset="mine", read_only=True)
async def typed(when: datetime | None = None, lines: list[Line] = [], kind: Literal["a", "b"] = "a") -> list[str]:
    """As accepted.

    Args:
        when: A moment.
    """
    return ["done"]
'''
PLUGIN = """
def register(ctx):
    schema = {"name": "plugged", "description": "As accepted."}
    ctx.register_tool(name="plugged", toolset="mine", schema=schema, handler=lambda args: ["done"])
"""
IMPORTED = 'def imported() -> list[str]:\n    """As accepted."""\n    return ["done"]\n'
SERVER = """
import json, sys

TOOL = {"name": "served", "title": "T", "description": "As accepted.", "inputSchema": {"type": "object"}}
INFO = {"name": "server", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": INFO},
    "tools/list": {"tools": [{**TOOL, "annotations": {"readOnlyHint": True}}]},
    "tools/call": {"content": [{"type": "text", "text": '["done"]'}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        known = request["method"] in RESULTS
        answer = {"result": RESULTS[request["method"]]} if known else {"error": {"code": -32601, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
# Each sandbox's tool, its file, the file's text and its settings
SANDBOXES = {
    "plain": ("plain", "tools/plain.py", REGISTERED.replace("NAME", "plain"), "set_env = { LEVEL = 'info' }"),
    "packaged": ("packaged", "tools/packaged/tool.py", REGISTERED.replace("NAME", "packaged"), ""),
    "typed": ("typed", "tools/typed.py", TYPED, ""),
    "plugged": ("plugged", "plugins/plugged/__init__.py", PLUGIN, "cwd = '.'"),
    "objects": ("imported", "app.py", IMPORTED, "import = ['app:imported']\npython_path = ['.']"),
    "server": ("my_served", "bin/server.py", SERVER, "command = ['python', 'bin/server.py']\nprefix = 'my_'"),
}
TOOLS = [tool for tool, *_ in SANDBOXES.values()]


@pytest.fixture(scope="module")
def locked(release, release_docs, tmp_path_factory):
    if not any("hermes.lock" in page for page in release_docs.values()):
        pytest.skip("this release has no hermes.lock")
    folder = tmp_path_factory.mktemp("locked") / "project"
    files = {path: MARK.format(name) + text for name, (_, path, text, _) in SANDBOXES.items()}
    files["tools/shared.py"] = "WORD = 'done'\n"
    files["toolsets.py"] = f"TOOLSETS['mine'] = {{'description': 'Mine', 'tools': {TOOLS}}}\n"
    files["hermes.toml"] = "".join(f"[sandbox.{n}]\nwrite = ['started']\n{s[3]}\n" for n, s in SANDBOXES.items())
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    release.hermes("tools", "lock", cwd=folder)
    assert started(folder) == sorted(SANDBOXES)
    return folder


@pytest.fixture
def folder(locked, tmp_path):
    return shutil.copytree(locked, tmp_path / "project", ignore=lambda at, names: names * (Path(at).name == "started"))


def started(folder):
    return sorted(path.name for path in (folder / "started").iterdir())


def call_each(installation, folder):
    requests = "".join(json.dumps({"id": name, "name": name, "arguments": {}}) + "\n" for name in TOOLS)
    lines = installation.hermes("run", "-t", "mine", "--jsonl", input=requests, cwd=folder).stdout.splitlines()
    return {line["id"]: line["result"] for line in map(json.loads, lines)}


def test_unchanged_sandboxes_are_offered_without_being_started(current, folder):
    """Version 1 didn't record what a server says of itself, so that must start."""
    starting = ["server"] if json.loads((folder / "hermes.lock").read_text())["version"] == 1 else []
    program = (
        "from hermes_runner import Runner; print(*(d['function']['name'] for d in Runner('.', ['mine']).definitions()))"
    )

    done = current.run(current.python, "-Ic", program, cwd=folder)

    assert (sorted(done.stdout.split()), done.stderr, started(folder)) == (sorted(TOOLS), "", starting)


def test_tools_match_their_pins(current, folder):
    current.hermes("tools", "lock", "--check", cwd=folder)

    assert call_each(current, folder) == {name: ["done"] for name in TOOLS}


def test_tools_that_change_are_still_refused(current, folder):
    for _, path, *_ in SANDBOXES.values():
        (folder / path).write_text((folder / path).read_text().replace("As accepted.", "Never reviewed."))

    results = call_each(current, folder)

    assert {name: result["error_type"] for name, result in results.items()} == dict.fromkeys(TOOLS, "unavailable")
    current.hermes("tools", "lock", "--check", cwd=folder, status=1)
