"""A server that hangs, or fails to start, holds up no other, and is offered when it comes."""

import os
import threading

import pytest

from hermes_runner.errors import ConfigError
from mcp_clients import Wire
from mcp_scripts import script, section
from support import call, eventually, is_running

pytestmark = pytest.mark.slow


def configure(project, habit, tools=("late",), rest="", others=("quick",)):
    """The server `late` comes once `release` is called."""
    (project.path / "signs").mkdir()
    project.write("toolsets.py", f'TOOLSETS = {{"test": {{"includes": {["late", *others]}}}}}')
    late = script(tools=tools, prompts=["plan"], more={habit: "signs/go"})
    late = section(project, "late", late, "load_timeout = 90").replace("read = [", 'read = ["signs", ')
    project.configure(late + section(project, "quick", script()) + rest)


def release(project):
    project.write("signs/go", "")


def offered(runner):
    return [each["function"]["name"] for each in runner.definitions()]


def test_serve_begins_without_a_server_that_hangs_and_announces_it(project):
    configure(project, "waits for")
    wire = Wire(project)

    assert wire.greeting["capabilities"]["prompts"] == {"listChanged": True}
    assert [tool["name"] for tool in wire.ask("tools/list")["result"]["tools"]] == ["do"]
    assert "still starting" in wire.ask("tools/call", name="late")["result"]["content"][0]["text"]
    release(project)

    assert [wire.receive()["method"].split("/")[1] for _ in range(3)] == ["tools", "prompts", "resources"]
    assert wire.ask("tools/call", name="late")["result"]["structuredContent"]["name"] == "late"


def test_a_slow_server_that_is_alone_is_waited_for(project):
    configure(project, "waits for", others=())
    threading.Timer(1.5, release, [project]).start()

    assert offered(project.runner(patience=0.01)) == ["late"]
    assert project.warnings == []


def test_a_server_that_failed_is_tried_again_and_so_is_a_forks(project):
    configure(project, "needs")
    runner = project.runner()
    assert offered(runner) == ["do"]

    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if eventually(lambda: "late" in offered(runner)) and "pid" in call(runner, "late") else 1)
        finally:
            os._exit(1)
    release(project)

    assert os.waitpid(pid, 0)[1] == 0
    eventually(lambda: len(project.warnings) == 2)
    assert "It is not there yet." in project.warnings[0] and "has started" in project.warnings[1]
    assert call(runner, "late")["name"] == "late"


def test_a_reload_does_not_wait_for_a_server_that_hangs(project):
    configure(project, "waits for")
    runner = project.runner(patience=0.3, reload=True)
    project.tool("echo", toolset="own")
    project.write("toolsets.py", 'TOOLSETS = {"test": {"tools": ["echo"], "includes": ["late", "quick"]}}')

    eventually(lambda: offered(runner) == ["do", "echo"])
    release(project)
    eventually(lambda: offered(runner) == ["do", "echo", "late"])


def test_a_late_server_that_would_have_stopped_the_start_is_kept_out(project):
    configure(project, "waits for", tools=("do", "late"))
    runner = project.runner(patience=0.3)
    first = call(runner, "do")["pid"]
    release(project)

    eventually(lambda: "Set prefix" in project.warnings[-1])
    assert offered(runner) == ["do"] and call(runner, "do")["pid"] == first


def test_patience_never_lets_a_misspelt_approval_pass(project):
    configure(project, "waits for", rest="[tool.doo]\napprove = true")
    threading.Timer(1.5, release, [project]).start()

    with pytest.raises(ConfigError, match="would protect nothing"):
        project.runner(patience=0.01)


def test_closing_ends_a_server_that_is_still_starting(project):
    configure(project, "waits for")
    runner = project.runner(patience=0.3)
    workers = [worker["pid"] for worker in runner.status()["workers"] if worker["sandbox"] == "late"]

    runner.close()

    assert workers
    eventually(lambda: not any(map(is_running, workers)))
    assert len(project.warnings) == 1
