"""A server's start, its end, and a list of tools that changes."""

import os
import signal
import time

import psutil
import pytest

from support import call, eventually, is_running


def description(runner, name):
    return {tool["function"]["name"]: tool["function"]["description"] for tool in runner.definitions()}.get(name)


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 64])
def test_server_that_hangs_is_restarted_and_the_error_says_so(project, add_server, concurrency):
    add_server(project, "blocking", more=f'concurrency = {concurrency}\n[tool.do]\ntimeout = "0.3s"')
    runner = project.runner(["small"])
    before = call(runner, "fickle")["pid"]
    failure = call(runner, "do", {"sleep": 60})
    assert failure["error_type"] == "timeout" and "state is lost" in failure["error"]
    assert call(runner, "fickle")["pid"] != before
    assert not is_running(before)


@pytest.mark.slow
def test_server_that_still_answers_keeps_its_state_after_a_timeout(project, add_server):
    add_server(project, more='[tool.do]\ntimeout = "0.3s"')
    runner = project.runner(["small"])
    before = call(runner, "fickle")["pid"]
    failure = call(runner, "do", {"sleep": 60})
    assert failure["error_type"] == "timeout" and "lost" not in str(failure)
    assert call(runner, "fickle")["pid"] == before


def closed(project, runner):
    runner.close()
    return project.runner(["small"])


def reloaded(project, runner):
    script = project.path / "server.py"
    script.write_text(script.read_text().replace("Before.", "Edited."))
    eventually(lambda: description(runner, "fickle") == "Edited.")
    return runner


def left_idle(project, runner):
    pid = call(runner, "do")["pid"]
    eventually(lambda: not is_running(pid))
    return runner


def evicted(project, runner):
    call(runner, "bystander")
    return runner


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "more"),
    [
        (closed, ""),
        (reloaded, ""),
        pytest.param(left_idle, 'idle_timeout = "1s"', marks=pytest.mark.slow),
        (evicted, "[runner]\nmax_workers = 1"),
    ],
)
def test_server_saves_before_its_next_copy_starts(project, add_server, end, more):
    add_server(project, "saves", more=more)
    project.tool("bystander", "return 1")
    runner = project.runner(["small", "test"], reload=True)
    before = call(runner, "do", {"append": "kept"})["pid"]

    after = call(end(project, runner), "do", {"append": ""})

    assert after["notes"] == "kept" and after["pid"] != before


@pytest.mark.slow
def test_server_that_will_not_end_is_killed(project, add_server):
    add_server(project, "lingers")
    runner = project.runner(["small"])
    pid = call(runner, "do")["pid"]
    runner.close()
    assert not is_running(pid)


def test_cursor_that_repeats_ends_the_list(project, add_server):
    add_server(project, "circular")
    assert len(project.runner(["small"]).definitions()) == 4


def test_roots_keep_the_order_in_which_the_command_names_them(project, add_server, tmp_path):
    (granted := tmp_path / "notes").mkdir()
    add_server(project, str(granted), ".", more=f"write = ['{granted}']\nworkspace = true")
    answer = call(project.runner(["small"]), "do", {"ask": "roots/list"})["answer"]
    assert [root["name"] for root in answer["result"]["roots"]] == ["notes", "workspace"]


def test_roots_are_the_granted_folders(project, add_server, tmp_path):
    (granted := tmp_path / "two words").mkdir()
    add_server(project, more=f"read = ['{granted}']")
    answer = call(project.runner(["small"]), "do", {"ask": "roots/list"})["answer"]
    assert answer["result"] == {"roots": [{"uri": granted.as_uri(), "name": "two words"}]}


@pytest.mark.slow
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


@pytest.mark.slow
def test_log_has_its_last_output_and_its_junk(project, add_server):
    add_server(project)
    runner = project.runner(["small"])
    call(runner, "do", {"exit": 1})
    runner.close()
    assert "last words" in str(project.log()) and "Starting the server" in str(project.log())


@pytest.mark.slow
def test_reload_restarts_an_edited_server_and_no_other_sandbox(project, add_server):
    add_server(project)
    project.tool("bystander", "import os; return os.getpid()")
    runner = project.runner(["small", "test"], reload=True)
    before = call(runner, "bystander")
    script = project.path / "server.py"

    script.write_text(script.read_text().replace("Before.", "Edited."))

    eventually(lambda: description(runner, "fickle") == "Edited.")
    assert call(runner, "bystander") == before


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
    assert description(runner, "fickle") == "After."
    assert call(runner, "fickle")["pid"] == before


@pytest.mark.slow
def test_each_change_is_offered_when_its_call_returns(project, add_server):
    """The runner asks for the list as soon as it is announced, so that request and the call race to bring it."""
    add_server(project, more="concurrency = 64")
    runner = project.runner(["small"])
    for number in range(60):
        call(runner, "do", {"add": f"later{number}"})
        assert description(runner, f"later{number}")
        time.sleep(0.11)  # The runner pauses between its requests.


@pytest.mark.slow
@pytest.mark.parametrize(("change", "name"), [({"change": True}, "fickle"), ({"add": "later"}, "later")])
def test_pinned_server_that_changes_later_loses_that_tool_alone(project, add_server, change, name):
    add_server(project)
    assert project.hermes("tools", "lock").returncode == 0
    runner = project.runner(["small"])
    before = call(runner, "do", change)["pid"]
    assert description(runner, name) is None
    failure = call(runner, name)
    assert failure["error_type"] == "unavailable" and "tools lock --check" in str(failure)
    assert call(runner, "do")["pid"] == before


@pytest.mark.slow
def test_change_between_calls_is_found_before_the_pinned_tool_runs(project, add_server):
    add_server(project)
    assert project.hermes("tools", "lock").returncode == 0
    runner = project.runner(["small"])
    os.kill(call(runner, "fickle")["pid"], signal.SIGUSR1)
    eventually(lambda: "Announced" in str(project.log()))
    assert call(runner, "fickle")["error_type"] == "unavailable"
    assert description(runner, "fickle") is None
    eventually(lambda: any("not as pinned" in str(record) and "After." in str(record) for record in project.log()))


def test_added_tool_is_offered_and_the_server_keeps_its_state(project, add_server):
    add_server(project)
    runner = project.runner(["small"])
    assert call(runner, "do", {"add": "later"})["pid"] == call(runner, "later")["pid"]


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
        (["npx", "github:a/b"], "tools sync"),
        (["npx", "./a.tgz"], "./a.tgz"),
    ],
)
def test_server_that_does_not_start_says_why(project, add_server, command, words):
    add_server(project, command=command)
    project.runner(["small"])
    assert words in "\n".join(project.warnings)
