"""A model that calls a tool as it was offered reaches it under its real names, by every way in."""

import json

import pytest

from hermes_runner.adapters.offer import offers
from hermes_runner.calls.caller import Caller
from mcp_clients import STATELESS, connect, parsed
from support import call

IDS = {"type": "object", "properties": {"ids[]": {"type": "array", "items": {"type": "integer"}}}}
PARAMETERS = {"type": "object", "properties": {"$filter": IDS}, "required": ["$filter"], "additionalProperties": False}
SENT, MEANT = {"filter": {"ids": [1]}}, {"$filter": {"ids[]": [1]}}


@pytest.fixture(autouse=True)
def tools(project):
    project.list("2fa", "_2fa")
    source = f"""
        from tools.registry import registry
        registry.register("2fa", "test", {{"name": "2fa", "parameters": {PARAMETERS!r}}}, lambda args: args)
        registry.register("_2fa", "test", {{"name": "_2fa"}}, lambda args: ["the other"])
    """
    project.write("tools/codes.py", source)


def test_the_handler_and_the_approver_get_the_real_names(project):
    project.configure("[tool.2fa]\napprove = true")
    asked = []
    runner = project.runner(approve=lambda name, arguments, _: not asked.append((name, arguments)))

    for caller in (runner, runner.session("a")):
        renamed, other = caller.definitions("anthropic")
        assert renamed["name"].startswith("_2fa_") and renamed["input_schema"]["required"] == ["filter"]
        assert call(caller, other["name"]) == ["the other"]
        assert call(caller, renamed["name"], SENT) == call(caller, "2fa", json.dumps(MEANT)) == MEANT
        assert json.loads(caller.call_many([(renamed["name"], json.dumps(SENT))])[0]) == MEANT
        assert json.loads(offers(caller, False)[0].call(SENT, Caller()).text) == MEANT
    assert asked == [("2fa", MEANT)] * 8
    assert call(runner, "2fa", SENT | MEANT)["error_type"] == "invalid_arguments"


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_server_renames_properties_but_no_tool(project, anyio_backend):
    async with connect(project, "stdio", STATELESS) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(listed["2fa"].input_schema["properties"]) == ["filter"]
        assert parsed(await client.call_tool("2fa", SENT)) == MEANT
