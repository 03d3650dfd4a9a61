"""A snippet works as it is pasted, from any folder and with none of the shell's variables."""

import json
import os
import sys

import pytest
import yaml
from mcp import Client, StdioServerParameters

from mcp_clients import TOKEN, names, parsed


def entry(client, snippet):
    servers = yaml.safe_load(snippet)["mcp_servers"] if client == "hermes-agent" else json.loads(snippet)["mcpServers"]
    return servers["hermes-runner"]


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("client", ["hermes-agent", "claude", "cursor"])
async def test_the_snippet_starts_the_same_server(project, state_folder, client):
    project.tool("slow", "time.sleep(20); return {}", top="import time")
    project.tool("long", "return 'a' * 5000", toolset="more")
    project.write("other: one.toml", '[limits]\noutput = "2KB"')
    flags = ("-t", "test", "-t", "more", "--config", "other: one.toml", "--timeout", "3s", "--isolate", "--reload")
    server = entry(client, project.hermes("serve", *flags, "--print-config", client).stdout)
    assert os.path.isabs(server["command"]) and server["env"] == {"HERMES_RUNNER_HOME": str(state_folder)}
    async with Client(StdioServerParameters(**server, cwd="/")) as connected:
        assert await names(connected) == ["long", "slow"]
        slow, long = await connected.call_tool("slow"), await connected.call_tool("long")
    assert "3s" in parsed(slow)["error"] and parsed(long)["error_type"] == "output_limit"
    assert slow.is_error == (client != "hermes-agent")


@pytest.mark.slow
@pytest.mark.anyio
async def test_the_snippet_works_when_printed_by_python_dash_m(project):
    command = [sys.executable, "-m", "hermes_runner"]
    process = project.start("serve", "-t", "text_processing", "--print-config", "claude", command=command)
    async with Client(StdioServerParameters(**entry("claude", process.stdout.read()), cwd="/")) as connected:
        assert parsed(await connected.call_tool("word_count", {"text": "a b"})) == {"words": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("client", "reference"),
    [("hermes-agent", "${HERMES_MCP_TOKEN}"), ("claude", "${HERMES_MCP_TOKEN}"), ("cursor", "${env:HERMES_MCP_TOKEN}")],
)
def test_an_http_snippet_names_the_tokens_variable_and_not_its_value(project, client, reference):
    flags = ("-t", "text_processing", "--http", 8765, "--print-config", client)
    done = project.hermes("serve", *flags, env={"HERMES_MCP_TOKEN": TOKEN})
    server = entry(client, done.stdout)
    assert (server["url"], server["headers"]) == ("http://127.0.0.1:8765/mcp", {"Authorization": f"Bearer {reference}"})
    assert TOKEN not in done.stdout + done.stderr


@pytest.mark.parametrize("flags", [("-t", "no_such_toolset"), ("-t", "text_processing", "--http", 0), ()])
def test_no_snippet_is_printed_for_a_server_that_could_not_work(project, flags):
    done = project.hermes("serve", *flags, "--print-config", "claude")
    assert (done.returncode, done.stdout) == (2, "")
