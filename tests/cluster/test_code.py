"""A model's Python on a node, whose calls to tools go back through the driver."""

import asyncio
import json
import time

import pytest

from support import call, eventually, is_running

TOOLS = """
import os, threading, time
from hermes_runner import call_tool, tool

meeting = threading.Barrier(8)

@tool(toolset="desk")
def act(how: str, amount: float = 0):
    "Do something for a test."
    match how:
        case "large": return {"text": "x" * int(amount)}
        case "meet": meeting.wait(20)
        case "sleep": open("asleep", "w").close(); time.sleep(amount)
    return {"pid": os.getpid(), "home": os.environ["HOME"]}

@tool(toolset="desk")
def wipe(what: str):
    "Delete things."
    return {"wiped": what}

@tool(toolset="desk")
def nest(depth: int):
    "Call itself."
    return [call_tool("nest", {"depth": depth - 1})] if depth else []
"""


@pytest.fixture
def open_runner(project, cluster):
    def open_(config="", **options):
        project.write("tools/desk.py", TOOLS)
        project.configure(f"[sandbox.desk]\nworkspace = true\n{config}")
        return project.runner("code_execution,desk", ray=cluster.address, **options)

    return open_


def cell(runner, code):
    return call(runner, "execute_code", {"code": f"from hermes_tools import *\n{code}"})


def value(runner, code):
    result = cell(runner, code)
    assert result.keys() == {"output"}, result
    return eval(result["output"])


def test_code_keeps_its_variables_and_calls_tools_as_its_session(open_runner, cluster):
    events = []
    runner = open_runner("concurrency = 8", on_event=events.append)
    one, two = runner.session("one"), runner.session("two")

    inner = value(one, "kept = act('pid'); kept")

    assert inner == call(one, "act", {"how": "pid"}) == value(one, "kept") != value(two, "act('pid')")
    assert inner["home"].startswith(str(cluster.folder))
    assert "NameError" in cell(two, "kept")["error"]
    assert value(one, "len(act('large', 15 << 20)['text'])") == 15 << 20
    meet = "from concurrent.futures import ThreadPoolExecutor\nlen([*ThreadPoolExecutor(40).map(act, ['meet'] * 40)])"
    assert value(one, meet) == 40
    assert json.loads(asyncio.run(two.acall("execute_code", {"code": meet}))) == {"output": "40\n"}
    check_cancelling_and_a_crash(two)
    runner.close()
    child, parent = [event for event in events if event["event"] == "call"][:2]
    assert (child["tool"], child["session"], child["parent_id"]) == ("act", "one", parent["call_id"])


def test_approval_stops_the_clock_and_a_timeout_keeps_the_variables(open_runner):
    asked = []

    def approve(name, arguments, session):
        asked.append(arguments["what"])
        time.sleep(2.5 * (arguments["what"] == "slow"))
        return arguments["what"] == "slow"

    session = open_runner("[tool.wipe]\napprove = true\n[tool.execute_code]\ntimeout = 2", approve=approve).session("a")
    pid = call(session, "act", {"how": "pid"})["pid"]

    assert value(session, "kept = wipe('slow'); kept") == {"wiped": "slow"}
    late = cell(session, "for what in 'ab':\n try: wipe(what)\n except ToolError: print('no')\nact('sleep', 30)")

    assert (late["error_type"], late["output"], asked) == ("timeout", "no\nno\n", ["slow", "a"])
    eventually(lambda: not is_running(pid))
    assert value(session, "kept") == {"wiped": "slow"}


def check_cancelling_and_a_crash(session):
    pid = value(session, "kept = 1; act('pid')['pid']")

    async def cancel():
        task = asyncio.create_task(session.acall("execute_code", {"code": "act('sleep', 30)"}))
        await asyncio.to_thread(eventually, session.list_files)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())

    eventually(lambda: not is_running(pid))
    assert cell(session, "kept")["output"] == "1\n"
    assert cell(session, "import os; os._exit(1)")["error_type"] == "crashed"
    assert "kept" in cell(session, "1")["variables_lost"]


def test_calls_nest_with_one_worker_in_code_mode(open_runner):
    runner = open_runner("calls = true\n[runner]\nmax_workers = 1\nqueue_timeout = 20", code_mode=True)

    assert [each["function"]["name"] for each in runner.definitions()] == ["execute_code", "search_tools"]
    assert call(runner, "nest", {"depth": 0})["error_type"] == "unknown_tool"
    for caller in (runner, runner.session("a")):
        assert call(caller, "search_tools", {"query": "delete"})["tools"][0]["signature"].startswith("wipe(what: str)")
        assert value(caller, "kept = nest(3); kept") == [[[[]]]]
        assert "nest only 4 deep" in cell(caller, "nest(4)")["error"]
        assert cell(caller, "kept")["output"] == "[[[[]]]]\n"
