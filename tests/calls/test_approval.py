"""A tool marked `approve` runs only after a yes, with the arguments that were shown."""

import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_runner import ConfigError
from hermes_runner.calls.caller import Caller
from support import HERMES, call, eventually
from terminal import CTRL_C, Terminal

PARAMETERS = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "text": {"type": "string"}, "ids": {"type": "array"}},
}
TOOLS = f"""
    from tools.registry import registry

    ran = []

    def erase(args):
        ran.append(args)
        return {{"erased": args}}

    schema = {{"name": "erase", "parameters": {PARAMETERS!r}, "annotations": {{"readOnlyHint": True}}}}
    registry.register(name="erase", toolset="test", schema=schema, handler=erase)
    registry.register(name="ran", toolset="test", schema={{"name": "ran"}}, handler=lambda args: ran)
"""


@pytest.fixture
def guarded(project):
    project.write("tools/store.py", TOOLS)
    project.list("erase", "ran")
    project.configure("[tool.erase]\napprove = true\n")
    return project


def call_records(project):
    return [record for record in project.log() if record["event"] == "call" and record["tool"] == "erase"]


@pytest.mark.slow
def test_only_true_is_a_yes_from_plain_and_async_approvers_in_every_way_to_call(guarded):
    def plain(name, arguments, session_id):
        if arguments["text"] == "raise":
            raise RuntimeError("the pager is down")
        return {"yes": True, "no": False, "word": "no"}[arguments["text"]]

    async def awaited(*question):
        await asyncio.sleep(0)
        return plain(*question)

    for approver in (plain, awaited, lambda *question: awaited(*question)):
        runner = guarded.runner(approve=approver)
        for text in ("yes", "no", "word", "raise"):
            arguments = {"text": text}
            results = [runner.call("erase", arguments), asyncio.run(runner.acall("erase", arguments))]
            results += [*runner.call_many([("erase", arguments)] * 2), runner.registry.dispatch("erase", arguments)]
            assert [json.loads(each).get("error_type") for each in results] == [
                None if text == "yes" else "not_approved"
            ] * 5
            assert "pager" not in results[0]
        assert call(runner, "ran") == [{"text": "yes"}] * 5
    assert any("the pager is down" in warning for warning in guarded.warnings)
    runner.close()
    verdicts = [record["approval"] for record in call_records(guarded)[-20::5]]
    assert verdicts == ["approved", "declined", "failed", "failed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("section", "key"), [("tool.erse", "approve"), ("sandbox.test", "approve"), ("sandbox.erase", "per_session")]
)
def test_protection_under_a_wrong_name_stops_the_run(guarded, section, key):
    guarded.configure(f"[{section}]\n{key} = true\n")

    with pytest.raises(ConfigError, match=f"its {key} = true would protect nothing"):
        guarded.runner()
    assert guarded.hermes("toolsets", "validate").returncode != 0


@pytest.mark.slow
def test_approval_for_a_tool_that_an_unloaded_sandbox_may_have_stops_only_validate(guarded):
    guarded.configure("[tool.dumps]\napprove = true\n[sandbox.far]\nimport = ['html:escape']\nprefix = 'far_'")

    assert call(guarded.runner(), "ran") == []
    done = guarded.hermes("toolsets", "validate")
    assert done.returncode != 0 and "would protect nothing" in done.stdout + done.stderr


@pytest.mark.slow
def test_without_an_approver_nothing_runs_whatever_the_tool_says_of_itself(guarded):
    runner = guarded.runner()
    assert call(runner, "erase")["error_type"] == "not_approved"
    assert call(runner, "ran") == []
    assert not runner.outcome("erase", {}, Caller(approver=lambda *_: True)).failed
    assert call(runner, "erase")["error_type"] == "not_approved"
    piped = guarded.hermes("run", "-t", "test", input="erase n=1\ny\n")
    assert json.loads(piped.stdout.splitlines()[0])["error_type"] == "not_approved"


@pytest.mark.parametrize("isolate", [True, False])
def test_the_handler_gets_just_what_was_shown(guarded, isolate):
    shown, given = [], {}

    def approve(name, arguments, session_id):
        shown.append(json.loads(json.dumps(arguments)))
        arguments.get("ids", []).append("planted")
        arguments["text"] = given["text"] = "changed"
        return True

    runner = guarded.runner(approve=approve, isolate=isolate)
    for sent, expected in [
        ({"n": 3, "text": "a\ud800"}, {"n": 3, "text": "a\ud800"}),
        ({"n": "3", "text": None, "ids": 7}, {"n": 3, "ids": [7]}),
        ({"n": 2**70, "ids": [[1]]}, {"n": 2**70, "ids": [[1]]}),
        ('\ufeff{"n": 2}', {"n": 2}),
        (None, {}),
    ]:
        given = sent if isinstance(sent, dict) else {}
        assert call(runner, "erase", sent)["erased"] == shown.pop() == expected
    for sent in ('{"n": ', "[]", {"n": "three"}, '{"ids": [1e999]}', '{"n": 1, "n": 2}'):
        assert call(runner, "erase", sent)["error_type"] == "invalid_arguments"
    assert not shown
    assert len(call(runner, "ran")) == 5


@pytest.mark.slow
def test_waiting_holds_no_worker_and_is_not_part_of_the_timeout(guarded):
    guarded.configure('[tool.erase]\napprove = true\ntimeout = "2s"\n')
    caller = contextvars.ContextVar("caller")

    async def approve(name, arguments, session_id):
        assert (name, session_id, caller.get(), asyncio.current_task().get_loop()) == ("erase", "s", "me", loops[0])
        assert await runner.acall("ran") == "[]"  # on the sandbox's only worker
        await asyncio.sleep(2.1)
        return True

    async def main():
        caller.set("me")
        loops.append(asyncio.get_running_loop())
        return await runner.acall("erase", {"n": "1"}, session_id="s")

    runner, loops = guarded.runner(approve=approve), []
    assert json.loads(asyncio.run(main())) == {"erased": {"n": 1}}
    runner.close()
    [record] = call_records(guarded)
    assert record["approval_seconds"] > 2
    assert record["session"] == "s"


def test_a_late_yes_runs_nothing_and_an_async_approver_is_cancelled(guarded):
    guarded.configure('[sandbox.store]\napprove = true\n[runner]\napproval_timeout = "0.2s"\n')
    may_answer, cancelled = threading.Event(), []

    async def never(*_):
        try:
            await asyncio.sleep(100)
        finally:
            cancelled.append(True)

    runner = guarded.runner(approve=lambda name, *_: name == "ran" or may_answer.wait(100))
    assert "no answer came" in call(runner, "erase")["error"]
    may_answer.set()
    assert runner.outcome("erase", {}, Caller(approver=never)).label == "not_approved"
    eventually(lambda: cancelled)
    eventually(lambda: call(runner, "ran") == [])


def test_closing_the_runner_ends_the_wait(guarded):
    asked, over = threading.Event(), threading.Event()
    runner = guarded.runner(approve=lambda *_: asked.set() or over.wait(100))
    with ThreadPoolExecutor() as threads:
        result = threads.submit(call, runner, "erase")
        assert asked.wait(60)
        runner.close()
        assert result.result(60)["error_type"] == "cancelled"
        over.set()


@pytest.mark.slow
def test_a_yes_does_not_outlive_a_reload(guarded):
    def approve(*_):
        guarded.write("tools/store.py", TOOLS.replace('"name": "ran"', '"name": "ran", "description": "Edited"'))
        return bool(eventually(lambda: "Edited" in json.dumps(runner.definitions())))

    runner = guarded.runner(approve=approve, reload=True)
    assert "reloaded" in call(runner, "erase")["error"]


@pytest.mark.parametrize("option", ["approve", "on_event"])
def test_a_callback_must_be_callable(guarded, option):
    with pytest.raises(ConfigError, match=option):
        guarded.runner(**{option: True})


def test_the_console_asks_and_shows_the_arguments_as_plain_text(guarded):
    terminal = Terminal(guarded, [*HERMES, "run", "-t", "test"])
    terminal.expect("hermes> ")
    terminal.type('erase {"text": "[red]\\u001b[2J\\u202e\\u200b\\nRun"}\n')
    terminal.expect("needs approval")
    assert '"text": "[red]\\u001b[2J\\u202e\\u200b\\nRun"' in terminal.expect("Run erase? [y/N] ")
    terminal.type("\n")
    terminal.expect("not_approved")
    terminal.expect("hermes> ")
    terminal.type("erase n=1\n")
    terminal.expect("[y/N] ")
    terminal.type(CTRL_C)
    terminal.expect("hermes> ")
    terminal.type("erase n=2\n")
    terminal.expect("[y/N] ")
    terminal.type("y\n")
    terminal.expect("hermes> ")
    terminal.type("ran\n")
    terminal.expect('[{"n": 2}]')
    terminal.close()


@pytest.mark.slow
def test_a_stream_of_calls_asks_on_the_terminal_one_at_a_time(guarded):
    guarded.write("calls", "".join(json.dumps({"name": "erase", "arguments": {"n": n}}) + "\n" for n in (1, 2)))
    terminal = Terminal(guarded, ["sh", "-c", f"{HERMES[0]} run -t test --jsonl --jobs 2 < calls"])
    for answer in ("n", "yes"):
        assert terminal.expect("[y/N] ").count("needs approval to run") == 1
        terminal.type(f"{answer}\n")
    terminal.expect('{"erased": {"n": 2}}')
    assert terminal.status() == 0
    terminal.close()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run -t test --jsonl < call > results", "tools learn erase"])
def test_a_progress_bar_and_learn_ask_on_the_terminal(guarded, command):
    guarded.write("call", '{"name": "erase"}')
    terminal = Terminal(guarded, ["sh", "-c", f"{HERMES[0]} {command}"])
    terminal.expect("Run erase? [y/N] ")
    terminal.type("y\n")

    assert terminal.status() == 0
    assert [record["outcome"] for record in call_records(guarded)] == ["ok"]
    terminal.close()


def test_nobody_is_asked_about_a_call_that_lacks_an_argument(project):
    project.tool("erase", parameters={**PARAMETERS, "required": ["n"]})
    project.configure("[tool.erase]\napprove = true")
    asked = []

    result = call(project.runner(approve=lambda *question: asked.append(question)), "erase", {"text": "a"})

    assert (result["error_type"], asked) == ("invalid_arguments", [])


def test_checking_arguments_takes_turns_with_other_sessions(project):
    project.tool("erase", "time.sleep(0.05)", top="import time", parameters=PARAMETERS)
    project.configure("[tool.erase]\napprove = true\n[sandbox.erase]\nper_session = false")
    asked = []
    runner = project.runner(approve=lambda name, arguments, session: asked.append(session))

    async def main():
        sessions = [*["alice"] * 30, "bob"]
        await asyncio.gather(*(runner.acall("erase", {"ids": []}, session_id=session) for session in sessions))

    asyncio.run(main())

    assert asked.index("bob") < 15


def test_a_reload_may_remove_a_guarded_tool_but_not_rename_it(guarded):
    def change(name, *listed):
        guarded.write("tools/store.py", TOOLS.replace('"erase"', f'"{name}"'))
        guarded.write("toolsets.py", f"TOOLSETS = {{'test': {{'tools': {list(listed)}}}}}")

    runner = guarded.runner(reload=True)
    change("wipe", "ran", "wipe")
    eventually(lambda: any(each.startswith("Not reloaded") and "protect" in each for each in guarded.warnings))
    assert call(runner, "wipe")["error_type"] == "unknown_tool"

    change("wipe", "ran")
    eventually(lambda: call(runner, "erase")["error_type"] == "unknown_tool")


@pytest.mark.slow
def test_an_approver_that_is_cancelled_has_tidied_up_when_the_call_returns(guarded):
    guarded.configure("[tool.erase]\napprove = true\n[runner]\napproval_timeout = '1s'")
    tidied = []

    async def approve(*_):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.02)
            tidied.append(True)

    assert call(guarded.runner(approve=approve), "erase")["error_type"] == "not_approved"
    assert tidied


def test_a_yes_after_its_session_object_is_closed_runs_nothing(project):
    project.tool("erase", "return [open('out/ran', 'w').name]")
    project.configure("[tool.erase]\napprove = true\n[sandbox.erase]\nper_session = false\nwrite = ['out']")
    runner = project.runner(approve=lambda *_: closing.close() or True)

    with runner.session("alice") as staying, runner.session("alice") as closing:
        assert call(closing, "erase")["error_type"] == "cancelled"
        assert not (project.path / "out/ran").exists()
        assert "error" not in call(staying, "erase") and (project.path / "out/ran").exists()
