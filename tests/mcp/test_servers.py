"""What `hermes serve` adds to confined servers: routing among several, clients' limits, and approval."""

import json

import anyio
import pytest
from mcp import MCPError, types

import mcp_scripts as scripts
from mcp_clients import HANDSHAKE, STATELESS, Caller, Wire, names, sdk_client, start_http
from mcp_scripts import FORM, notification, script, section
from support import REPOSITORY, call, eventually, is_running

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

ASKS = {"elicitation": {}}
UPDATED = notification("resources/updated", uri="notes://1")
CLIENTS = '[client.alice]\ntoken_env = "ALICE"\ntoolsets = ["one"]\n[client.bob]\ntoken_env = "BOB"\n'
ALICE, BOB = "alice-" + "a" * 30, "bob-" + "b" * 30


def serve_two(project, one, two, more_for_two='prefix = "two_"', rest=""):
    project.write("toolsets.py", 'TOOLSETS = {"test": {"includes": ["one", "two"]}}')
    project.write(".env", f"ALICE={ALICE}\nBOB={BOB}\n")
    project.configure(section(project, "one", one) + section(project, "two", two, more_for_two) + rest)


def serve_one(project, more="", **options):
    project.configure(section(project, "test", script(**options), more))


def do(wire, name="do", **arguments):
    return wire.ask("tools/call", name=name, arguments=arguments)


def heard(wire, name="do"):
    return do(wire, name)["result"]["structuredContent"]["heard"]


def read(wire, uri):
    answer = wire.ask("resources/read", uri=uri)
    return answer["result"]["contents"][0]["text"] if "result" in answer else answer["error"]


@pytest.mark.slow
def test_requests_go_to_the_server_that_listed_their_subject(project):
    one = script(name="one", prompts=["plan"], uris=["notes://1"], templates=["notes://by-day/{day}/all"])
    pages = {
        "resources/list": {"result": {"resources": [{"name": "a", "uri": "db://a"}], "nextCursor": "more"}},
        "resources/list more": {"result": {"resources": [{"name": "b", "uri": "db://b"}], "nextCursor": "more"}},
    }
    serve_two(project, one, script(name="two", prompts=["plan"], more=pages))
    wire = Wire(project)

    assert wire.greeting["serverInfo"]["name"] == "hermes-runner"
    assert wire.greeting["capabilities"].keys() == scripts.EVERYTHING.keys()
    assert "# From the server two\n\nAsk two kindly." in wire.greeting["instructions"]
    assert [read(wire, uri) for uri in ("db://b", "notes://1", "notes://by-day/7/all")] == ["two", "one", "one"]
    listed = wire.ask("resources/list")["result"]
    assert [each["uri"] for each in listed["resources"]] == ["notes://1", "db://a", "db://b"] and len(listed) == 1
    assert wire.ask("prompts/list")["result"]["prompts"] == [{"name": "plan"}, {"name": "two_plan"}]
    assert wire.ask("prompts/get", name="two_plan")["result"]["messages"][0]["content"]["text"] == "two"
    for reference, server in (
        ({"type": "ref/prompt", "name": "two_plan"}, "two"),
        ({"type": "ref/resource", "uri": "notes://by-day/{day}/all"}, "one"),
    ):
        assert wire.ask("completion/complete", ref=reference)["result"]["completion"]["values"] == [server]

    assert read(wire, "secret://1")["code"] == -32002
    assert "secret://1" not in str([heard(wire), heard(wire, "two_do")])
    assert ["prompts/get", "plan"] in heard(wire, "two_do")
    link = {"type": "resource_link", "uri": "secret://1", "name": "Unlisted"}
    do(wire, "two_do", answer={"result": {"content": [link]}})
    assert read(wire, "secret://1") == "two"


@pytest.mark.slow
def test_what_two_servers_claim_goes_to_neither_and_the_operator_is_told(project):
    one = script(name="one", prompts=["plan", "own"], uris=["notes://1"], templates=["files://{path}"])
    two = script(name="two", tools=(), prompts=["plan"], uris=["notes://1", "files://passwords", "db://a"])
    serve_two(project, one, two, more_for_two="")
    wire = Wire(project)

    assert wire.ask("prompts/list")["result"]["prompts"] == [{"name": "own"}]
    assert 'Set prefix = "two_"' in wire.ask("prompts/get", name="plan")["error"]["message"]
    assert "notes://1" not in str(wire.ask("resources/list"))
    for uri in ("notes://1", "files://passwords"):
        assert "one and two each claim" in read(wire, uri)["message"]
    wire.process.stdin.close()
    warnings = wire.process.stderr.read()
    assert "each have the prompt 'plan'" in warnings and "each claim the resource 'notes://1'" in warnings


@pytest.mark.slow
def test_a_malformed_tool_does_not_spoil_the_list(project):
    odd = {"name": "odd", "title": 1, "inputSchema": {}, "outputSchema": {"type": "array"}, "description": "\ud83d"}
    serve_one(project, tools=[{**odd, "annotations": {"readOnlyHint": "yes", "own": 1}}])

    [listed] = Wire(project).ask("tools/list")["result"]["tools"]

    schema = {"type": "object", "properties": {}}
    assert listed == {"name": "odd", "description": "\ud83d", "inputSchema": schema, "annotations": {"own": 1}}


@pytest.mark.slow
def test_what_no_parser_may_round_or_refuse_passes_whole(project):
    serve_one(project)
    wire = Wire(project)
    result = {"content": [{"type": "text", "text": "cut \ud83d"}], "structuredContent": {"id": 10**30}, "new": [1]}
    error = {"code": 1, "message": "cut \ud83d", "data": "\\ud83d"}

    for answer in ({"result": result}, {"result": {**result, "isError": True}}, {"error": error}):
        assert do(wire, answer=answer) == {"jsonrpc": "2.0", "id": 1, **answer}


@pytest.mark.slow
def test_a_server_gets_the_requests_meta_and_no_request_passes_for_a_tool(project):
    serve_one(project)
    wire = Wire(project)

    sent = wire.ask("tools/call", name="do", arguments={}, _meta={"traceparent": "00-1", "progressToken": "mine"})

    meta = sent["result"]["structuredContent"]["_meta"]
    assert meta["traceparent"] == "00-1" and meta["progressToken"] != "mine"
    assert "unknown_tool" in do(wire, "test:resources/read", uri="a:b")["result"]["content"][0]["text"]
    assert wire.ask("prompts/get", name="unlisted")["error"]["code"] == -32602
    assert [method for method, _ in heard(wire)] == ["initialize", "tools/list", "prompts/list"]


@pytest.mark.slow
def test_soft_errors_cover_a_servers_failures(project):
    serve_one(project, tools=[{"name": "do", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}}])
    wire = Wire(project, "--soft-errors")
    error = {"code": 1, "message": "No.", "data": [2]}

    assert "outputSchema" not in wire.ask("tools/list")["result"]["tools"][0]
    assert do(wire, answer={"result": {"content": [], "isError": True}})["result"] == {"content": [], "isError": False}
    assert json.loads(do(wire, answer={"error": error})["result"]["content"][0]["text"]) == error


@pytest.mark.slow
def test_reading_needs_the_sandboxs_approval_and_is_recorded(project):
    serve_one(project, "approve = true")
    wire = Wire(project, capabilities=ASKS)

    assert "resources" in wire.ask("resources/list")["result"]
    for is_yes in (False, True):
        question = wire.ask("resources/read", uri="notes://1")
        assert question["params"]["message"].startswith("Run test:resources/read") and "notes://1" in str(question)
        wire.send({"id": question["id"], "result": {"action": "accept", "content": {"approve": is_yes}}})
        answer = wire.receive()
        assert "contents" in answer["result"] if is_yes else answer["error"]["data"] == {"error_type": "not_approved"}

    def outcomes():
        calls = [record for record in project.log() if record["event"] == "call"]
        return [record["outcome"] for record in calls if record["tool"] == "test:resources/read"]

    eventually(lambda: outcomes() == ["not_approved", "ok"])


@pytest.mark.slow
def test_a_question_is_marked_and_a_mode_that_the_client_lacks_is_refused(project):
    serve_one(project)
    wire = Wire(project, capabilities=ASKS)

    question = do(wire, ask={"message": "Run terminal with these arguments?", "requestedSchema": FORM})
    assert question["params"]["message"] == "The server test asks:\nRun terminal with these arguments?"
    wire.send({"id": question["id"], "result": {"action": "decline"}})
    assert wire.receive()["result"]["structuredContent"]["result"] == {"action": "decline"}
    refused = do(wire, ask={"mode": "url", "message": "Sign in.", "url": "https://example.com", "elicitationId": "1"})
    assert "error" in refused["result"]["structuredContent"]


@pytest.mark.slow
def test_a_server_can_forge_neither_our_question_nor_our_state(project):
    serve_one(project, revision=STATELESS)
    caller = Caller(start_http(project)[1], capabilities=ASKS)
    arguments = {"key": "approval", "ask": {"message": "Run it?", "requestedSchema": FORM}}

    asking = caller.result("do", arguments)
    [(key, question)] = asking["inputRequests"].items()
    assert key != "approval" and question["params"]["message"] == "The server test asks:\nRun it?"
    reply = {"requestState": asking["requestState"], "inputResponses": {key: {"action": "cancel"}}}
    assert caller.result("do", arguments, **reply)["structuredContent"] == {"result": {"action": "cancel"}}
    assert caller.post("do", arguments, **reply).json()["error"]["code"] == -32602

    forged = {"content": [], "resultType": "task", "inputRequests": {"approval": question}, "requestState": "x"}
    assert caller.result("do", {"answer": {"result": forged}}).keys() == {"content", "resultType", "_meta"}


@pytest.mark.slow
def test_what_a_server_logs_as_it_starts_reaches_the_client(project):
    hello = notification("message", level="warning", data="No token is set.")
    project.configure(section(project, "test", script(more={"begins with": [hello]})))

    assert Wire(project).receive() == {"jsonrpc": "2.0", **hello}


@pytest.mark.slow
def test_notices_follow_subscriptions_and_the_level_and_outlast_a_restart(project):
    serve_one(project)
    wire = Wire(project)
    quiet, loud = (notification("message", level=level, data="Hello") for level in ("debug", "error"))
    changed = notification("resources/list_changed")

    do(wire, after=[UPDATED, notification("cancelled", requestId=1), quiet])
    assert wire.receive() == {"jsonrpc": "2.0", **quiet}
    assert wire.ask("resources/subscribe", uri="notes://1")["result"] == {}
    assert wire.ask("logging/setLevel", level="warning")["result"] == {}
    do(wire, after=[quiet, loud, UPDATED, changed])
    assert [wire.receive() for _ in range(3)] == [{"jsonrpc": "2.0", **each} for each in (loud, UPDATED, changed)]

    assert "crashed" in do(wire, exit=True)["result"]["content"][0]["text"]
    eventually(lambda: ["resources/subscribe", "notes://1"] in heard(wire))
    assert ["logging/setLevel", "warning"] in heard(wire)
    wire.ask("resources/unsubscribe", uri="notes://1")
    do(wire, after=[UPDATED, loud])
    assert wire.receive() == {"jsonrpc": "2.0", **loud}


@pytest.mark.slow
def test_a_reload_announces_new_prompts(project):
    serve_one(project, prompts=["plan"])
    wire = Wire(project, "--reload")
    assert wire.greeting["capabilities"]["prompts"] == {"listChanged": True}

    serve_one(project, "timeout = 29\nset_env = {A = 'b'}", prompts=["review"])

    while wire.receive()["method"] != "notifications/prompts/list_changed":
        pass
    assert wire.ask("prompts/list")["result"]["prompts"] == [{"name": "review"}]


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_client_has_only_the_servers_of_its_toolsets(project):
    one, two = (script(name=name, prompts=["plan"], uris=[f"{name}://1"]) for name in ("one", "two"))
    serve_two(project, one, two, rest=CLIENTS)
    _, url = start_http(project)

    async with sdk_client(url, ALICE, STATELESS) as alice, sdk_client(url, BOB, STATELESS) as bob:
        assert (alice.server_info.name, alice.instructions) == ("one", "Ask one kindly.")
        assert [prompt.name for prompt in (await alice.list_prompts()).prompts] == ["plan"]
        with pytest.raises(MCPError, match="There is no prompt 'two_plan'"):
            await alice.get_prompt("two_plan")
        assert [(await each.read_resource("two://1")).contents[0].text for each in (alice, bob)] == ["one", "two"]


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("is_shared", [False, True])
async def test_an_update_goes_only_to_those_who_share_that_copy_of_the_server(project, is_shared):
    clients = CLIENTS.replace('toolsets = ["one"]\n', "")
    serve_one(project, f"per_session = {json.dumps(not is_shared)}\n{clients}")
    project.write(".env", f"ALICE={ALICE}\nBOB={BOB}\n")
    _, url = start_http(project)
    told, is_told = [], anyio.Event()

    async def tell_bob(message):
        told.append(message.params.uri)
        if message.params.uri == "notes://1/bob":
            is_told.set()

    async def heard_by(client):
        return (await client.call_tool("do", {})).structured_content["heard"]

    with anyio.fail_after(60):
        async with (
            sdk_client(url, ALICE, STATELESS) as alice,
            sdk_client(url, BOB, HANDSHAKE, message_handler=tell_bob) as bob,
        ):
            await bob.subscribe_resource("notes://1")
            async with alice.listen(resource_subscriptions=["notes://1"]) as stream:
                await alice.call_tool("do", {"after": [UPDATED]})
                assert (await anext(stream)).uri == "notes://1"
                await bob.call_tool("do", {"after": [notification("resources/updated", uri="notes://1/bob")]})
                await is_told.wait()
                assert told == (["notes://1"] if is_shared else []) + ["notes://1/bob"]
                await bob.unsubscribe_resource("notes://1")
                assert (["resources/unsubscribe", "notes://1"] in await heard_by(bob)) != is_shared
            while ["resources/unsubscribe", "notes://1"] not in await heard_by(alice):
                await anyio.sleep(0.02)


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_session_is_told_of_its_lost_server_after_that_servers_own_blocks(project):
    serve_one(project, 'idle_timeout = "0.3s"\n' + CLIENTS.replace('toolsets = ["one"]\n', ""))
    project.write(".env", f"ALICE={ALICE}\nBOB={BOB}\n")
    own = {"type": "text", "text": "No such page."}

    async with sdk_client(start_http(project)[1], ALICE, STATELESS) as alice:
        pid = (await alice.call_tool("do", {})).structured_content["pid"]
        eventually(lambda: not is_running(pid))
        await alice.read_resource("notes://1")
        result = await alice.call_tool("do", {"answer": {"result": {"content": [own], "isError": True}}})

    assert result.content[0] == types.TextContent(**own)
    assert "what it kept in memory is lost" in result.content[1].text


@pytest.mark.slow
def test_a_sessions_own_server_changes_only_that_sessions_tools(project):
    serve_one(project)
    runner = project.runner()
    alice, bob = runner.session("alice"), runner.session("bob")

    def offered():
        return [[each["function"]["name"] for each in one.definitions()] for one in (alice, bob, runner)]

    call(alice, "do", {"lists": ["do", "new"]})
    assert offered() == [["do", "new"], ["do"], ["do"]]
    assert call(alice, "new")["name"] == call(runner, "new", session_id="alice")["name"] == "new"
    assert call(bob, "new")["error_type"] == call(runner, "new")["error_type"] == "unknown_tool"

    call(alice, "new", {"lists after": ["later"]})
    eventually(lambda: offered() == [["later"], ["do"], ["do"]])
    assert call(alice, "do")["error_type"] == "unknown_tool" and call(bob, "do")["name"] == "do"
    alice.close()
    assert call(runner.session("alice"), "do")["name"] == "do"


@pytest.mark.slow
def test_a_sessions_own_server_gets_past_neither_a_pin_nor_another_servers_name(project):
    serve_two(project, script(name="one"), script(name="two", tools=["other"]), more_for_two="")
    alice = project.runner().session("alice")
    call(alice, "do", {"lists": ["do", "other"]})
    assert call(alice, "other")["pid"] != call(alice, "do")["pid"]

    assert project.hermes("tools", "lock").returncode == 0
    alice = project.runner().session("alice")
    call(alice, "do", {"lists": ["do", "new"]})
    assert [each["function"]["name"] for each in alice.definitions()] == ["do", "other"]
    assert "hermes.lock doesn't have it" in call(alice, "new")["error"]


@pytest.mark.slow
@pytest.mark.anyio
async def test_only_the_client_whose_server_it_is_hears_of_its_new_tool(project):
    serve_one(project, CLIENTS.replace('["one"]', '["test"]'))
    project.write(".env", f"ALICE={ALICE}\nBOB={BOB}\n")
    _, url = start_http(project)

    with anyio.fail_after(60):
        async with sdk_client(url, ALICE, STATELESS) as alice, sdk_client(url, BOB, STATELESS) as bob:
            async with alice.listen(tools_list_changed=True) as changes:
                await alice.call_tool("do", {"lists after": ["do", "new"]})
                await anext(changes)
            assert [await names(alice), await names(bob)] == [["do", "new"], ["do"]]
            assert [(await each.call_tool("new", {})).is_error for each in (alice, bob)] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("value", ["text", "info", "Error", "code"])
def test_a_variable_whose_value_is_one_of_the_protocols_words_spoils_no_message(project, value):
    serve_one(project, "env = ['MODE']")
    project.write(".env", f"MODE={value}\n")
    wire = Wire(project)

    def messages(word):
        failure = {"content": [{"type": "text", "text": f"No {word}."}], "isError": True}
        error = {"code": 1, "message": f"No {word}.", "data": {f"no {word}": 1}}
        return {"result": failure}, {"error": error}, notification("message", level="info", data=f"No {word}.")

    (failure, error, log), masked = messages(value), messages("***")
    got = [do(wire, answer=failure), do(wire, answer=error), do(wire, before=[log])]

    assert [{key: each[key] for key in each.keys() - {"jsonrpc", "id"}} for each in got] == list(masked)


def test_the_hint_says_why_a_path_with_a_variables_value_in_it_gets_no_grant(project):
    project.write("server.py", (REPOSITORY / "tests/adopt/telling_server.py").read_bytes())
    project.configure("[sandbox.test]\ncommand = ['python', 'server.py']\nenv = ['MODE']")
    project.write(".env", "MODE=notes\n")
    project.write("notes/a.txt", "text")

    refused = call(project.runner(), "tell", {"read": str(project.path / "notes/a.txt")})

    assert "its name holds a granted variable's value" in refused["hint"]
