"""Through `serve`, a client's code has that client's tools, and its questions reach that client."""

import json
import os

import pytest
from mcp import types

from mcp_clients import Caller, connect, each_client, names, parsed, start_http


@pytest.fixture(autouse=True)
def tools(project):
    project.tool("echo")
    project.tool("delete")
    project.tool("payroll", toolset="private")


@pytest.mark.slow
@each_client
@pytest.mark.anyio
async def test_code_mode_lists_two_tools_and_each_inner_approval_is_asked(project, transport, revision):
    project.configure("[tool.delete]\napprove = true")
    questions = []

    async def answer(_, params):
        questions.append(json.loads(params.message.partition("\n")[2]))
        return types.ElicitResult(action="accept", content={"approve": len(questions) < 3})

    code = """
from hermes_tools import ToolError, delete
for n in range(5):
    try: print(delete(n=n))
    except ToolError as error: print(error.error_type)"""

    async with connect(project, transport, revision, "--code-mode", elicitation_callback=answer) as client:
        assert await names(client) == ["execute_code", "search_tools"]
        assert parsed(await client.call_tool("echo"))["error_type"] == "unknown_tool"
        output = parsed(await client.call_tool("execute_code", {"code": code}))["output"]

    assert output.splitlines() == ["{'n': 0}", "{'n': 1}", *["not_approved"] * 3]
    assert questions == [{"n": 0}, {"n": 1}, {"n": 2}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "toolsets"), [("--code-mode", ["test"]), ("-tcode_execution", ["test", "code_execution"])]
)
def test_clients_code_neither_reaches_nor_hears_of_anothers_tools(project, monkeypatch, flag, toolsets):
    monkeypatch.setitem(os.environ, "ALICE", "alices-made-up-token")
    project.configure(f"[client.alice]\ntoken_env = 'ALICE'\ntoolsets = {toolsets}")
    _, url = start_http(project, "-t", "private", flag)
    alice, owner = Caller(url, "alices-made-up-token"), Caller(url)
    code = {"code": "from hermes_runner import call_tool\nsecret = 1\ncall_tool('payroll', {'a': 1})"}

    assert owner.call("execute_code", code) == {"output": "{'a': 1}\n"}

    assert "NameError" in alice.call("execute_code", {"code": "secret"})["error"]
    assert "There is no tool 'payroll'. The tools are: delete, echo." in alice.call("execute_code", code)["error"]
    for name, arguments in [("search_tools", {"query": "payrol"}), ("execute_code", {"code": "payrol()"})]:
        assert "payroll" not in str(alice.call(name, arguments)) and "payroll" in str(owner.call(name, arguments))


def test_printed_configuration_keeps_code_mode(project):
    printed = project.hermes("serve", "-t", "test", "--code-mode", "--print-config", "claude").stdout
    assert "--code-mode" in json.loads(printed)["mcpServers"]["hermes-runner"]["args"]
