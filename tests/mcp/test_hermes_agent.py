"""Real Hermes Agent as the client, when HERMES_AGENT_PYTHON names the Python of an environment that has it."""

import json
import os
import subprocess
from urllib.parse import urlsplit

import pytest

from agent import sample_tools
from mcp_clients import TOKEN, start_http

PYTHON = os.environ.get("HERMES_AGENT_PYTHON")

pytestmark = [
    pytest.mark.skipif(not PYTHON, reason="HERMES_AGENT_PYTHON names no environment with hermes-agent[mcp]"),
    pytest.mark.timeout(400),
]

_PROGRAM = """
import json, sys
import model_tools
from tools import mcp_tool

def call(name, arguments):
    return json.loads(model_tools.handle_function_call(f"mcp__hermes_runner__{name}", arguments, task_id="test"))

try:
    seen = {"tools": mcp_tool.discover_mcp_tools()}
    seen["before"] = call("word_count", {"text": "a b c"})
    seen["crashes"] = [call("crash", {}) for _ in range(3)]
    seen["after"] = call("word_count", {"text": "a b c d"})
finally:
    mcp_tool.shutdown_mcp_servers()
with open(sys.argv[1], "w") as report:
    json.dump(seen, report)
"""


def test_it_lists_our_tools_and_still_calls_one_after_three_crashes_of_another(project, tmp_path, transport):
    sample_tools.add_crash(project)
    sample_tools.add_odd_schemas(project)
    project.list("word_count")
    flags = ("--http", urlsplit(start_http(project, "--soft-errors")[1]).port) if transport == "http" else ()
    home, report = tmp_path / "hermes-agent", tmp_path / "report.json"
    home.mkdir()
    snippet = project.hermes("serve", "-t", "test", *flags, "--print-config", "hermes-agent").stdout
    (home / "config.yaml").write_text(snippet)
    variables = {"PATH": os.defpath, "HOME": str(home), "HERMES_HOME": str(home), "HERMES_MCP_TOKEN": TOKEN}
    variables["HERMES_DISABLE_LAZY_INSTALLS"] = "1"

    subprocess.run([PYTHON, "-c", _PROGRAM, report], cwd=home, env=variables, check=True, timeout=300)

    seen = json.loads(report.read_text())
    ours = {"word_count", "crash", *sample_tools.ODD_SCHEMAS}
    assert set(seen["tools"]) == {f"mcp__hermes_runner__{name}" for name in ours}
    assert json.loads(seen["before"]["result"]) == {"words": 3}
    assert [json.loads(crash["result"])["error_type"] for crash in seen["crashes"]] == ["crashed"] * 3
    assert json.loads(seen["after"]["result"]) == {"words": 4}
