"""A client gets through `hermes serve` what it gets from the server itself."""

import functools
import sys
from pathlib import Path
from random import Random

import pytest

import mcp_scripts as scripts
from mcp_clients import HANDSHAKE, STATELESS, connect, connect_directly
from mcp_tour import HEADING, tour

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def both_ways(project, command, plan, transport, revision):
    direct = await tour(functools.partial(connect_directly, project, command, revision), plan)
    return direct, await tour(functools.partial(connect, project, transport, revision), plan, HEADING)


async def test_generated_definitions_results_and_errors(project, transport, revision):
    script, plan = scripts.generated(Random(f"{transport} {revision}"), revision)
    plan["calls"].append(["do", {"ask": {"mode": "form", "message": "Who?", "requestedSchema": scripts.FORM}}])
    plan["calls"][-1][1]["answer"] = {"result": {"content": []}}
    project.configure(scripts.section(project, "test", script))

    direct, confined = await both_ways(project, scripts.direct_command("test"), plan, transport, revision)

    assert confined == direct
    assert {"log", "progress", "question", "prompt 14"} <= {each[0] for each in direct[1:]}


@pytest.mark.parametrize(
    ("source", "transport", "revision"),
    [
        ('command = ["python", "server.py"]', "stdio", STATELESS),
        ('command = ["python", "server.py"]', "http", HANDSHAKE),
        ('import = "server:server"', "stdio", HANDSHAKE),
        ('import = "server:server"', "http", STATELESS),
    ],
)
async def test_a_server_of_the_sdk(project, source, transport, revision):
    project.write("server.py", Path(__file__).with_name("sdk_server.py").read_bytes())
    project.configure(f"[sandbox.test]\n{source}" + ('\npython_path = ["."]' if source.startswith("import") else ""))
    answers = [scripts.tool_answer(Random(seed)) for seed in range(40)]
    calls = [["say", each] for each in answers if "result" in each]
    calls += [
        ["find", arguments] for arguments in ({"name": "Grace"}, {"name": ""}, {"name": 1}, {"name": "A", "b": 1})
    ]
    calls += [["fail", {}], ["work", {}], ["touch", {}], *([["greet", {}]] if revision == HANDSHAKE else [])]
    plan = {
        "calls": calls,
        "uris": ["notes://index", "notes://by-id/7", "notes://by-id/seven", "notes://nothing"],
        "prompts": [["review", {"topic": "tests"}], ["review", {}]],
        "completions": [[{"type": "ref/prompt", "name": "review"}, {"name": "topic", "value": "test"}]],
    }

    direct, confined = await both_ways(project, [sys.executable, "server.py"], plan, transport, revision)

    assert confined == direct
    assert "testing" in str(direct) and "Step 2" in str(direct)
