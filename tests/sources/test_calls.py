"""A `command`'s tools, on either era of the protocol."""

import asyncio
import contextlib
import itertools
import json
import random

import pytest

from support import Project, call, eventually, is_running

IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture(scope="module", params=["handshake", "stateless"])
def runner(request, tmp_path_factory, add_server):
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Project(tmp_path_factory.mktemp("p"))) as project:
        patch.setenv("HERMES_RUNNER_HOME", str(tmp_path_factory.mktemp("state")))
        add_server(project, request.param, more='prefix = "s_"')
        yield project.runner(["small"])


def pid_of(runner):
    return call(runner, "s_do")["pid"]


def test_every_page_is_offered_under_the_prefix(runner):
    assert [tool["function"]["name"] for tool in runner.definitions()] == ["s_a_b", "s_do", "s_fickle", "s_shaped"]
    assert call(runner, "s_a_b")["name"] == "a.b"


def test_arguments_are_checked_before_the_server_sees_them(runner):
    assert call(runner, "s_fickle", {"n": "many"})["error_type"] == "invalid_arguments"


@pytest.mark.parametrize(
    ("tool", "answer", "expected"),
    [
        ("s_do", {"content": [text("plain")]}, {"result": "plain"}),
        ("s_do", {"content": [text("[1, 2]")]}, [1, 2]),
        ("s_do", {"content": []}, {"result": ""}),
        ("s_do", {"content": [text("no"), text("way")], "isError": True}, {"error": "no\nway"}),
        ("s_do", {"isError": True}, {"error": "The server reported an error, with no message."}),
        ("s_do", {"content": [text("see"), IMAGE]}, {"_multimodal": True, "content": [text("see"), IMAGE_PART]}),
        (
            "s_do",
            {"content": [IMAGE, text("no")], "isError": True},
            {"error": "no", "_multimodal": True, "content": [IMAGE_PART]},
        ),
        ("s_do", {"content": [], "structuredContent": {"n": 1}}, {"n": 1}),
        ("s_shaped", {"content": [text('{"n": 1}')], "structuredContent": {"n": 1}}, {"n": 1}),
        ("s_shaped", {"content": [text("1 of 9")], "structuredContent": {"n": 1}}, {"n": 1, "_text": "1 of 9"}),
        (
            "s_do",
            {"content": [text("Found 1.")], "structuredContent": {"n": 1}},
            {"result": "Found 1.", "structuredContent": {"n": 1}},
        ),
        ("s_do", {"content": [text('{"error": "none"}')]}, {"result": {"error": "none"}}),
        (
            "s_shaped",
            {"content": [text("The job failed.")], "structuredContent": {"error": "full"}},
            {"result": {"error": "full"}, "_text": "The job failed."},
        ),
        (
            "s_shaped",
            {"content": [IMAGE], "structuredContent": {"n": 1}},
            {"_multimodal": True, "content": [IMAGE_PART, text('{"n": 1}')], "structuredContent": {"n": 1}},
        ),
    ],
)
def test_result(runner, tool, answer, expected):
    assert call(runner, tool, {"answer": answer}) == expected


def test_embedded_resource_is_a_file(runner):
    resource = {"type": "resource", "resource": {"uri": "file:///a/b.txt", "text": "hi"}}
    [part] = call(runner, "s_do", {"answer": {"content": [resource]}})["content"]
    assert part["file"] == {"filename": "b.txt", "file_data": "data:text/plain;base64,aGk="}


def test_progress_reaches_the_caller(runner):
    reports = []
    steps = [{"progress": 1, "total": 2, "message": "half"}, {"progress": "much", "total": 10**400}]
    runner.call("s_do", {"progress": steps}, on_progress=lambda *report: reports.append(report))
    assert reports == [("half", 1, 2), ("", None, None)]


def test_read_only_calls_run_side_by_side_in_one_server(runner):
    results = runner.call_many([("s_shaped", {"meet": True})] * 20)
    assert len({json.loads(result)["pid"] for result in results}) == 1


@pytest.mark.parametrize("seed", range(3))
def test_other_calls_run_in_order_of_arrival(runner, seed):
    """Each read sees the edits that came before it, and no other."""
    choice = random.Random(seed)
    call(runner, "s_do", {"clear": True})
    calls = [choice.choice([("s_do", {"append": f"{n},"}), ("s_shaped", {"append": ""})]) for n in range(30)]

    results = [json.loads(result)["notes"] for result in runner.call_many(calls)]

    assert results == list(itertools.accumulate(arguments["append"] for _, arguments in calls))


def test_screenshot_of_a_few_megabytes_gets_through(runner):
    assert len(call(runner, "s_do", {"size": 6 << 20})["result"]) == 6 << 20


def test_cancellation_is_passed_on(runner):
    async def cancel():
        began = asyncio.Event()
        task = asyncio.create_task(runner.acall("s_do", {"sleep": 30}, on_progress=lambda *_: began.set()))
        await began.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    eventually(lambda: call(runner, "s_do")["cancelled"])


def test_sampling_is_declined(runner):
    method = "sampling/createMessage"
    assert "declined" in call(runner, "s_do", {"ask": method})["answer"]["error"]["message"]
    asking = {"resultType": "input_required", "inputRequests": {"a": {"method": method}}}
    assert "declined" in call(runner, "s_do", {"answer": asking})["error"]


def test_server_that_only_wants_to_be_asked_again_is(runner):
    assert call(runner, "s_do", {"again": True})["name"] == "do"


@pytest.mark.parametrize(
    "junk",
    ["hello\n", "no newline", '{"a": 1}', '{"a": 1}\n', "[" * 100_000 + "\n", '{"jsonrpc": 2, "id": []}\n'],
    ids=range(6),
)
def test_junk_costs_nothing(runner, junk):
    assert pid_of(runner) == call(runner, "s_do", {"print": junk})["pid"]


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        ({"size": 17 << 20}, "output_limit"),
        ({"size": 40 << 20}, "output_limit"),
        ({"answer": None}, "bad_result"),
        ({"answer": {"content": 3}}, "bad_result"),
        ({"raw": '{"jsonrpc": "2.0", "id": ID, "result": {oops}}\n'}, "bad_result"),
        ({"raw": '{"result": {oops}, "jsonrpc": "2.0", "id": ID}\n'}, "bad_result"),
    ],
)
def test_unusable_answer_costs_only_its_call(runner, arguments, error_type):
    before = pid_of(runner)
    assert call(runner, "s_do", arguments)["error_type"] == error_type
    assert pid_of(runner) == before


def test_error_of_the_protocol_is_the_tools_own(runner):
    raw = '{"jsonrpc": "2.0", "id": ID, "error": {"code": -32603, "message": "it broke"}}\n'
    assert call(runner, "s_do", {"raw": raw}) == {"error": "it broke"}


@pytest.mark.parametrize(
    ("arguments", "words"), [({"exit": 3}, "status 3"), ({"exit": "segv"}, "SIGSEGV"), ({"close": True}, "SIGTERM")]
)
def test_crash_is_reported_and_the_server_restarted(runner, arguments, words):
    before = pid_of(runner)
    failure = call(runner, "s_do", arguments)
    assert failure["error_type"] == "crashed" and words in failure["error"]
    assert pid_of(runner) != before and not is_running(before)
