"""A tool marked `approve` runs only after the client's user has said yes in an elicitation."""

import asyncio
import json

import pytest
from mcp import types

from mcp_clients import Caller, connect, each_client, parsed, start_http
from support import eventually

CAN_ELICIT = {"elicitation": {}}
YES = {"approval": {"action": "accept", "content": {"approve": True}}}


@pytest.fixture(autouse=True)
def guarded(project):
    body = """
        with open("ran/calls", "a") as calls:
            print(json.dumps(args), file=calls)
        progress("Deleting", done=1)
        return args
    """
    parameters = {"type": "object", "properties": {"id": {"type": "integer"}, "note": {"type": "string"}}}
    project.tool("delete", body, top="import json\nfrom hermes_runner import progress", parameters=parameters)
    project.tool("echo")
    project.write("ran/calls", "")
    configure(project)


def configure(project, more=""):
    project.configure(f'[sandbox.delete]\nwrite = ["ran"]\n[tool.delete]\napprove = true\n{more}')


def ran(project):
    return [json.loads(line) for line in (project.path / "ran/calls").read_text().splitlines()]


@pytest.mark.slow
@each_client
@pytest.mark.anyio
async def test_only_a_yes_runs_it_and_with_the_arguments_that_were_shown(project, transport, revision):
    noes = [("decline", {"approve": True}), ("cancel", {"approve": True}), ("accept", None), ("accept", {})]
    noes += [("accept", {"approve": value}) for value in (False, "true", 1, None)]
    answers, questions, reports = [*noes, ("accept", {"approve": True})], [], []

    async def answer(_, params):
        questions.append(params.message)
        form = params.requested_schema
        assert form["required"] == ["approve"] and "default" not in form["properties"]["approve"]
        action, content = answers.pop(0)
        return types.ElicitResult(action=action, content=content)

    async def on_progress(done, total, message):
        reports.append(message)

    async with connect(project, transport, revision, elicitation_callback=answer) as client:
        assert parsed(await client.call_tool("echo")) == {}
        assert parsed(await client.call_tool("delete", {"id": "seven"}))["error_type"] == "invalid_arguments"
        for _ in noes:
            assert parsed(await client.call_tool("delete", {"id": 1}))["error_type"] == "not_approved"
        result = await client.call_tool("delete", {"id": "7", "note": "汉\u202e\x1b"}, progress_callback=on_progress)
        await asyncio.to_thread(eventually, lambda: reports == ["Deleting"])
    opening, shown = questions[-1].split("\n", 1)
    assert opening == "Run delete with these arguments?" and "汉\\u202e\\u001b" in shown
    assert [json.loads(shown)] == [parsed(result)] == ran(project) == [{"id": 7, "note": "汉\u202e\x1b"}]


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_client_that_cannot_elicit_gets_not_approved(project, revision):
    async with connect(project, "stdio", revision) as client:
        result = await client.call_tool("delete", {"id": 1})
    assert (result.is_error, parsed(result)["error_type"], ran(project)) == (True, "not_approved", [])


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_yes_that_comes_too_late_runs_nothing(project, revision):
    configure(project, '[runner]\napproval_timeout = "100ms"')

    async def answer_late(*_):
        await asyncio.to_thread(eventually, lambda: any(each.get("approval") == "unanswered" for each in project.log()))
        return types.ElicitResult(action="accept", content={"approve": True})

    async with connect(project, "http", revision, elicitation_callback=answer_late) as client:
        assert parsed(await client.call_tool("delete", {"id": 1}))["error_type"] == "not_approved"
    assert ran(project) == []


@pytest.mark.slow
def test_a_stateless_answer_serves_once_for_its_own_call_and_client(project):
    configure(project, '[client.alice]\ntoken_env = "ALICE_TOKEN"\n[client.bob]\ntoken_env = "BOB_TOKEN"')
    project.write(".env", "ALICE_TOKEN=made-up-for-alice\nBOB_TOKEN=made-up-for-bob")
    process, url = start_http(project, "--drain", "1h")
    alice, bob = (Caller(url, f"made-up-for-{name}", CAN_ELICIT) for name in ("alice", "bob"))
    only_urls = Caller(url, "made-up-for-bob", {"elicitation": {"url": {}}})
    assert only_urls.call("delete", {"id": 1})["error_type"] == "not_approved"

    def answer(caller, id, state):
        return caller.call("delete", {"id": id}, requestState=state, inputResponses=YES)

    state = alice.result("delete", {"id": 1}, inputResponses=YES)["requestState"]  # an answer before the question
    assert alice.result("delete", {"id": 1}, requestState=state)["resultType"] == "input_required"
    for refused in (answer(alice, 2, state), answer(bob, 1, state), answer(alice, 1, "made-up")):
        assert refused["error_type"] == "not_approved"
    assert ran(project) == []
    assert answer(alice, 1, state) == {"id": 1}
    assert answer(alice, 1, state)["error_type"] == "not_approved"

    oldest, *others = (bob.result("delete", {"id": id})["requestState"] for id in range(101))
    assert answer(bob, 0, oldest)["error_type"] == "not_approved"
    process.terminate()  # open questions can still be answered
    eventually(lambda: bob.get("/healthz").status_code == 503)
    assert answer(bob, 1, others[0]) == {"id": 1}
    assert ran(project) == [{"id": 1}, {"id": 1}]


@pytest.mark.slow
def test_a_stateless_answer_may_have_the_arguments_in_another_order(project):
    caller = Caller(start_http(project)[1], capabilities=CAN_ELICIT)
    state = caller.result("delete", {"id": 1, "note": "a"})["requestState"]
    assert caller.call("delete", {"note": "a", "id": 1}, requestState=state, inputResponses=YES) == ran(project)[0]


@pytest.mark.slow
def test_a_yes_runs_nothing_once_the_tool_has_been_taken_from_its_client(project):
    project.list("echo", toolset="harmless")
    client = '[client.alice]\ntoken_env = "ALICE_TOKEN"'
    configure(project, client)
    project.write(".env", "ALICE_TOKEN=made-up-for-alice")
    _, url = start_http(project, "-t", "test,harmless", "--reload")
    alice = Caller(url, "made-up-for-alice", CAN_ELICIT)
    state = alice.result("delete", {"id": 1})["requestState"]

    configure(project, f'{client}\ntoolsets = ["harmless"]')
    eventually(lambda: "unknown_tool" in str(alice.result("delete", {"id": "seven"})), 60)

    assert alice.call("delete", {"id": 1}, requestState=state, inputResponses=YES)["error_type"] == "not_approved"
    assert ran(project) == []
