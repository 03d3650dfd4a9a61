"""A server's start, its end, and a list of tools that changes."""

import asyncio
import json
import os
import signal

import psutil
import pytest

from support import call, eventually, is_running


def description(runner, name):
    return {tool["function"]["name"]: tool["function"]["description"] for tool in runner.definitions()}.get(name)


@pytest.mark.parametrize("concurrency", [1, 64])
def test_server_that_hangs_is_restarted(project, add_server, concurrency):
    add_server(project, "blocking", more=f'concurrency = {concurrency}\n[tool.do]\ntimeout = "0.3s"')
    runner = project.runner(["small"])
    before = call(runner, "fickle")["pid"]
    assert call(runner, "do", {"sleep": 60})["error_type"] == "timeout"
    assert call(runner, "fickle")["pid"] != before
    eventually(lambda: not is_running(before))


@pytest.mark.parametrize("concurrency", [1, 64])
def test_death_between_calls_costs_no_call(project, add_server, concurrency):
    add_server(project, more=f"concurrency = {concurrency}")
    runner = project.runner(["small"])
    before = call(runner, "do")["pid"]
    worker = psutil.Process(before).ppid()
    os.kill(before, signal.SIGTERM)
    eventually(lambda: not is_running(worker))
    after = call(runner, "do")["pid"]
    runner.close()
    assert after != before and not is_running(after)


def test_log_has_its_last_output_and_its_junk(project, add_server):
    add_server(project)
    runner = project.runner(["small"])
    call(runner, "do", {"exit": 1})
    runner.close()
    assert "last words" in str(project.log()) and "Starting the server" in str(project.log())


def test_fresh_gives_each_call_a_server(project, add_server):
    add_server(project, more="fresh = true")
    runner = project.runner(["small"])
    assert call(runner, "do")["pid"] != call(runner, "do")["pid"]


def test_without_isolation_it_is_restarted_too(project, add_server):
    add_server(project)
    result = project.hermes(
        "run",
        "--toolset",
        "small",
        "--no-isolate",
        "--jsonl",
        input='{"name": "do", "arguments": {"exit": 3}}\n{"name": "do"}\n',
    )
    crash, following = result.stdout.splitlines()
    assert "exited with status 3" in crash and "pid" in following


@pytest.mark.parametrize(("era", "concurrency"), [("handshake", 1), ("stateless", 64)])
def test_changed_tool_is_offered_as_it_is_now(project, add_server, era, concurrency):
    add_server(project, era, more=f"concurrency = {concurrency}")
    runner = project.runner(["small"])
    before = call(runner, "do", {"change": True})["pid"]
    eventually(lambda: not is_running(before))
    assert call(runner, "do")["pid"] != before
    assert description(runner, "fickle") == "After."


def test_pinned_tool_that_changes_later_is_withdrawn(project, add_server):
    add_server(project)
    assert project.hermes("tools", "lock").returncode == 0
    runner = project.runner(["small"])
    assert "pid" in call(runner, "fickle")
    call(runner, "do", {"change": True})
    failure = call(runner, "fickle")
    assert failure["error_type"] == "unavailable" and "tools lock --check" in str(failure)
    assert description(runner, "fickle") is None


def test_changed_tool_is_refused_while_other_calls_finish(project, add_server):
    add_server(project)
    runner = project.runner(["small"])

    async def scenario():
        began = asyncio.Event()
        other = asyncio.create_task(runner.acall("do", {"sleep": 60}, on_progress=lambda *_: began.set()))
        await began.wait()
        await runner.acall("do", {"change": True})
        results = await runner.acall("fickle"), await runner.acall("do"), other.done()
        other.cancel()
        return results

    changed, unchanged, was_cut_short = asyncio.run(scenario())
    assert json.loads(changed)["error_type"] == "unavailable"
    assert "pid" in json.loads(unchanged) and not was_cut_short


def test_added_tool_keeps_the_server_and_its_state(project, add_server):
    add_server(project)
    runner = project.runner(["small"])
    assert call(runner, "do", {"add": "later"})["pid"] == call(runner, "do")["pid"]
    assert call(runner, "later")["error_type"] == "unknown_tool"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["python", "server.py", "endless"], "more than 1000 pages"),
        (["python", "-c", "raise SystemExit('no key was given')"], "no key was given"),
        (["python", "-c", "import os; os.fork()"], "subprocess = true"),
        (["no-such-program"], "no-such-program is not in the project's .venv or on the PATH"),
        (["python server.py"], "Give each word by itself"),
        (["./server.py"], "chmod +x"),
        (["uvx", "some-server"], "tools sync"),
        (["npx", "-y", "some-server"], "tools sync"),
        (["npx", "github:a/b"], "not a name and a version"),
    ],
)
def test_server_that_does_not_start_says_why(project, add_server, command, words):
    add_server(project, command=command)
    project.runner(["small"])
    assert words in "\n".join(project.warnings)
