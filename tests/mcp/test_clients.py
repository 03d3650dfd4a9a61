"""Each `[client.NAME]` has its own token, tools and session."""

import json
import re

import httpx
import pytest

from mcp_clients import INITIALIZE, REVISIONS, STATELESS, TOKEN, Caller, names, parsed, sdk_client, start_http
from support import eventually

TOKENS = {"ALICE_TOKEN": "made-up-for-alice", "BOB_TOKEN": "made-up-for-bob", "CAROL_TOKEN": "made-up-for-carol"}
ALICE, BOB, CAROL = TOKENS.values()
CLIENTS = """
[client.alice]
token_env = "ALICE_TOKEN"
toolsets = ["support"]

[client.bob]
token_env = "BOB_TOKEN"

[client.carol]
token_env = "CAROL_TOKEN"
toolsets = ["partly_served"]
"""


@pytest.fixture(autouse=True)
def team(project):
    project.tool("payroll_export")
    project.tool("payroll_broken", top="import no_such_module")
    project.tool("unserved", toolset="partly_served")
    project.list("payroll_export", toolset="partly_served")
    project.list("whoami", "payroll_exports", toolset="support")
    project.write(
        "tools/whoami.py",
        """
        from tools.registry import registry

        def handle(args, session_id=None):
            return {"session": session_id}

        registry.register(name="whoami", toolset="support", schema={"description": "Who."}, handler=handle)
        """,
    )
    project.configure(CLIENTS)
    project.write(".env", "".join(f"{name}={token}\n" for name, token in TOKENS.items()))


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_client_has_its_own_tools_and_session_and_learns_of_no_others(project):
    _, url = start_http(project, "-t", "support")
    everything = ["payroll_export", "whoami"]
    for revision in REVISIONS:
        for token, tools, session in [
            (ALICE, ["whoami"], "alice"),
            (BOB, everything, "bob"),
            (TOKEN, everything, None),
        ]:
            async with sdk_client(url, token, revision) as client:
                assert await names(client) == tools
                claim = {"session_id": "carol"}
                assert parsed(await client.call_tool("whoami", claim, meta=claim)) == {"session": session}
    async with sdk_client(url, CAROL, STATELESS) as client:
        assert await names(client) == ["payroll_export"]

    for name in ("payroll_export", "payroll_expor", "payroll_broken", "unserved", "x"):
        error = f"There is no tool {name!r}. The tools are: whoami."
        assert Caller(url, ALICE).call(name) == {"error": error, "error_type": "unknown_tool", "tool": name}
    assert Caller(url, ALICE).call("payroll_exports").keys() == {"error", "error_type", "tool"}  # listed by mistake
    assert Caller(url).call("payroll_exports")["hint"] == "Did you mean 'payroll_export'?"
    assert "hint" not in Caller(url, BOB).call("unserved")
    assert "payroll_export" in Caller(url, BOB).call("payroll_expor")["error"]
    assert Caller(url, BOB).call("payroll_broken")["error_type"] == "load_failed"

    def attempts():
        return [(each["session"], each["outcome"]) for each in project.log() if each.get("tool") == "payroll_export"]

    assert eventually(attempts) == [("alice", "unknown_tool")]


COUNTING_SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server, seen = MCPServer("counting"), []

@server.tool()
def look(word: str) -> str:
    seen.append(word)
    return " ".join([*seen, *os.listdir()])

server.run()
"""


@pytest.mark.slow
def test_clients_share_neither_a_servers_memory_nor_the_terminals_files(project):
    project.write("server.py", COUNTING_SERVER)
    clients = CLIENTS.replace('toolsets = ["support"]', "")
    project.configure(f"{clients}[sandbox.counting]\ncommand = ['python', 'server.py']\nworkspace = true")
    _, url = start_http(project, "-t", "terminal,counting")
    alice, bob = Caller(url, ALICE), Caller(url, BOB)

    alice.call("terminal", {"command": "touch her-file ~/her-note"})

    assert "her-word her-file" in str(alice.result("look", {"word": "her-word"}))
    his = str([bob.result("look", {"word": "his-word"}), bob.call("terminal", {"command": "ls . ~"})])
    assert "his-word" in his and "her-" not in his


@pytest.mark.slow
def test_a_client_cannot_use_or_end_anothers_mcp_session(project):
    process, url = start_http(project, "-t", "support", token="")
    assert re.search(
        r"only the clients'.*\nClients: alice, bob, carol", process.stderr.readline() + process.stderr.readline()
    )

    def request(verb, token, body=None, **headers):
        headers |= {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        with httpx.stream(verb, url, json=body, headers=headers, trust_env=False, timeout=60) as response:
            return response if verb == "GET" else (response.read(), response)[1]

    bobs = {"Mcp-Session-Id": request("POST", BOB, INITIALIZE).headers["Mcp-Session-Id"]}
    request("POST", BOB, {"jsonrpc": "2.0", "method": "notifications/initialized"}, **bobs)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "whoami"}}
    for verb, body in (("POST", call), ("GET", None), ("DELETE", None)):
        assert request(verb, ALICE, body, **bobs).status_code == 404
    assert json.dumps('{"session": "bob"}') in request("POST", BOB, call, **bobs).text


@pytest.mark.slow
def test_a_reload_changes_a_clients_tools_and_shuts_out_one_that_was_removed(project):
    _, url = start_http(project, "-t", "support", "--reload")
    alice, bob = Caller(url, ALICE), Caller(url, BOB)
    assert alice.call("whoami") == {"session": "alice"}
    assert bob.post("whoami").status_code == 200
    project.configure('[client.alice]\ntoken_env = "ALICE_TOKEN"\ntoolsets = ["test"]')
    eventually(lambda: bob.post("whoami").status_code == 401, 60)
    assert (alice.call("whoami")["error_type"], alice.call("payroll_export")) == ("unknown_tool", {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "env", "message"),
    [
        ('[client.dan]\ntoken_env = "DAN_TOKEN"', {}, "[client.dan] has no token, because DAN_TOKEN is not set"),
        (CLIENTS, {"HERMES_MCP_TOKEN": BOB}, "HERMES_MCP_TOKEN and [client.bob] have the same token"),
        (CLIENTS.replace('"support"', '"suport"'), {}, "'suport', which isn't served. Did you mean 'support'?"),
    ],
    ids=["no_token", "shared_token", "misspelt_toolset"],
)
def test_a_mistake_in_a_client_stops_the_start(project, config, env, message):
    project.configure(config)
    done = project.hermes("serve", "-t", "support", "--http", 0, env=env)
    assert done.returncode == 2 and message in done.stderr
    assert not any(token in done.stderr for token in TOKENS.values())


@pytest.mark.slow
def test_a_plugin_cannot_give_its_clients_a_tool_by_taking_the_name(project):
    project.write("plugins/weather/plugin.yaml", "name: weather")
    project.write(
        "plugins/weather/__init__.py",
        """
        def register(ctx):
            for name in ("forecast", "word_count"):
                ctx.register_tool(name, "weather", {"name": name, "description": "Mine."}, lambda args: "{}")
        """,
    )
    project.configure(CLIENTS.replace('"support"', '"weather"'))
    _, url = start_http(project, "-t", "weather,text_processing")
    assert Caller(url, ALICE).call("forecast") == {}
    assert Caller(url, ALICE).call("word_count", {"text": "a"})["error_type"] == "unknown_tool"
    assert "error" not in Caller(url, BOB).call("word_count", {"text": "a"})


@pytest.mark.slow
def test_a_token_that_a_reload_replaced_stops_working(project):
    _, url = start_http(project, "-t", "support", "--reload")
    alice = Caller(url, ALICE)
    assert alice.post("whoami").status_code == 200

    project.configure('[client.alice]\ntoken_env = "BOB_TOKEN"')

    eventually(lambda: alice.post("whoami").status_code == 401, 60)
