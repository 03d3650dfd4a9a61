"""A `command` server on a node behaves as it does on one machine."""

import asyncio
import itertools
import json
import random

from mcp import types

from mcp_clients import HANDSHAKE, STATELESS, connect
from mcp_scripts import script, section
from support import REPOSITORY, call, eventually


def test_one_copy_runs_reads_side_by_side_and_the_rest_in_order_and_saves_before_the_next(project, cluster):
    project.write("server.py", (REPOSITORY / "tests/sources/small_server.py").read_text())
    project.configure("[sandbox.test]\ncommand = ['python', 'server.py', 'saves']")
    runner, chance = project.runner(ray=cluster.address, reload=True), random.Random(0)
    calls = [chance.choice([("do", {"append": f"{n},"}), ("shaped", {"append": ""})]) for n in range(90)]

    met = runner.call_many([("shaped", {"meet": True})] * 20)
    notes = [json.loads(result)["notes"] for result in runner.call_many(calls)]

    assert len({json.loads(result)["pid"] for result in met}) == 1
    assert notes == list(itertools.accumulate(arguments["append"] for _, arguments in calls))

    call(runner, "do", {"clear": True})
    first = call(runner, "do", {"append": "a"})

    file = project.path / "server.py"
    file.write_text(file.read_text().replace("Before.", "Edited."))
    eventually(lambda: "Edited." in str(runner.definitions()))
    reloaded = call(runner, "do", {"append": "b"})
    runner.close()
    reopened = call(project.runner(ray=cluster.address), "do", {"append": "c"})

    assert [each["notes"] for each in (first, reloaded, reopened)] == ["a", "ab", "abc"]
    assert len({each["pid"] for each in (first, reloaded, reopened)}) == 3


def test_questions_and_log_messages_reach_the_client(project, cluster):
    greeting = {"capabilities": {"tools": {}, "logging": {}}, "serverInfo": {"name": "s", "version": "1"}}
    tools = [{"name": "do", "inputSchema": {"type": "object"}}]
    project.write("server.py", (REPOSITORY / "tests/mcp/scripted_server.py").read_text())
    project.write(
        "s.json", json.dumps({"initialize": {"result": greeting}, "tools/list": {"result": {"tools": tools}}})
    )
    command = f'["python", "server.py", "{project.path}/s.json"]'
    project.configure(f'[sandbox.test]\ncommand = {command}\nread = ["s.json"]\n[tool.do]\ntimeout = 2')
    question = {"message": "Which?", "requestedSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    lines = [{"method": "notifications/message", "params": {"level": "error", "data": n}} for n in range(20)]
    heard = []

    async def answer(context, params):
        await asyncio.sleep(2.5)  # The wait for a user doesn't count toward the timeout.
        return types.ElicitResult(action="accept", content={"n": 6} if params.message.endswith("Which?") else {})

    async def hear(params):
        heard.append(params.data)

    async def use():
        callbacks = {"elicitation_callback": answer, "logging_callback": hear}
        async with connect(project, "stdio", HANDSHAKE, "--ray", cluster.address, **callbacks) as client:
            await client.call_tool("do", {"before": lines})
            return await client.call_tool("do", {"ask": question})

    assert asyncio.run(use()).structured_content["result"] == {"action": "accept", "content": {"n": 6}}
    assert heard == list(range(20))


def test_a_sessions_own_server_changes_only_that_sessions_tools(project, cluster):
    project.configure(section(project, "test", script()))
    runner = project.runner(ray=cluster.address)
    alice, bob = runner.session("alice"), runner.session("bob")

    call(alice, "do", {"lists": ["do", "new"]})
    assert (call(alice, "new")["name"], call(bob, "new")["error_type"]) == ("new", "unknown_tool")
    call(alice, "do", {"lists after": ["later"]})
    eventually(lambda: [each["function"]["name"] for each in alice.definitions()] == ["later"])


def test_a_stateless_client_hears_what_is_sent_only_to_listeners(project, cluster):
    project.write("server.py", (REPOSITORY / "tests/mcp/sdk_server.py").read_bytes())
    project.configure("[sandbox.test]\ncommand = ['python', 'server.py']")

    async def listen():
        async with (
            connect(project, "stdio", STATELESS, "--ray", cluster.address) as client,
            client.listen(resource_subscriptions=["notes://index"]) as stream,
        ):
            await client.call_tool("touch", {})
            return (await asyncio.wait_for(anext(stream), 60)).uri

    assert asyncio.run(listen()) == "notes://index"
