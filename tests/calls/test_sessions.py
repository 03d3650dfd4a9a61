"""Sessions of a `per_session` sandbox share nothing, and no session starves another."""

import asyncio
import hashlib
import json
import os
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_runner import ConfigError, RunnerError
from hermes_runner.calls.caller import Caller
from hermes_sandbox.parent import scheduler
from support import call, eventually, is_running

NOTES = """
    import os, pathlib, time
    from tools.registry import registry

    seen = []

    def note(args):
        seen.append(args.get("text"))
        with open(pathlib.Path.home() / "notes", "a+") as file:
            file.write(args.get("text", ""))
            file.seek(0)
            kept = file.read()
        variables = {name: os.environ.get(name) for name in ("TOKEN", "REGION", "OTHER")}
        return {"calls": len(seen), "kept": kept, "home": os.environ["HOME"], "pid": os.getpid(), **variables}

    def reach(args):
        reached = []
        for path in args["paths"]:
            try:
                reached.append(pathlib.Path(path).read_text())
            except PermissionError:
                pass
        return reached

    def leak(args):
        print(os.environ["TOKEN"])
        return {"error": os.environ["TOKEN"]}

    def wait(args):
        (pathlib.Path.home() / "waiting").touch()
        time.sleep(60)

    handlers = dict(note=note, reach=reach, wait=wait, crash=lambda args: os._exit(3), give=lambda args: args["text"])
    for name, handler in handlers.items():
        registry.register(name=name, toolset="test", schema={"name": name}, handler=handler)
    registry.register(name="leak", toolset="test", schema={"name": "leak"}, handler=leak, requires_env=["TOKEN"])
"""


@pytest.fixture
def start(project, monkeypatch):
    monkeypatch.delenv("TOKEN", raising=False)
    project.write("tools/notes.py", NOTES)
    project.list("note", "reach", "leak", "wait", "crash", "give")

    def start(max_workers=128, notes=None, tool=None, **options):
        section = {"per_session": True, "env": ["TOKEN", "REGION"], **(notes or {})}
        config = {"sandbox": {"notes": section}, "runner": {"max_workers": max_workers}, "tool": tool or {}}
        return project.runner(config=config, **options)

    return start


def test_session_that_lacks_a_value_is_not_advised_to_share_the_runners(start):
    hint = call(start().session("alice"), "leak")["hint"]

    assert "runner.session(id, env=" in hint and ".env" not in hint


@pytest.mark.slow
@pytest.mark.parametrize("notes", [{}, {"home": "data"}], ids=["usual home", "chosen home"])
def test_any_id_has_a_worker_and_a_home_that_no_other_can_reach(start, project, state_folder, notes):
    runner = start(notes=notes)
    ids = [None, "alice", "Alice", "", "..", "../../x", "a\0/\n", "\ud83d\ude00", "😀", "x" * 100_000]
    first = [call(runner, "note", {"text": str(n)}, session_id=id) for n, id in enumerate(ids)]
    assert [(each["calls"], each["kept"]) for each in first] == [(1, str(n)) for n in range(len(ids))]
    assert all(Path(each["home"]).is_relative_to(project.path / "data" if notes else state_folder) for each in first)
    paths = [f"{each['home']}/notes" for each in first]
    for n, id in enumerate(ids):
        environments = [f"/proc/{each['pid']}/environ" for each in first if each is not first[n]]
        assert call(runner, "reach", {"paths": paths + environments}, session_id=id) == [str(n)]
    runner.session("alice").forget()
    assert [os.path.exists(path) for path in paths] == [id != "alice" for id in ids]


def test_a_grant_that_reaches_the_homes_is_refused(start):
    with pytest.raises(ConfigError, match="every session's home"):
        start(notes={"home": "data/homes", "read": ["data"]})


def test_forgetting_follows_no_link(start, project):
    runner = start(notes={"home": "data"})
    canary = project.write("kept/canary", "")
    home = Path(call(runner, "note", session_id="alice")["home"])
    (home / "link").symlink_to(canary.parent)
    runner.session("alice").forget()
    home.parent.symlink_to(canary.parent)
    with pytest.raises(RunnerError, match="link"):
        runner.session("alice").forget()
    assert canary.exists()


@pytest.mark.slow
def test_a_session_supplies_only_granted_values_and_they_are_masked(start, project, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    project.tool("shared", "return [os.environ.get('TOKEN')]", top="import os")
    project.configure(
        '[sandbox.notes]\nper_session = true\nenv = ["TOKEN", "REGION"]\n'
        '[sandbox.shared]\nper_session = false\nenv = ["TOKEN"]\n'
    )
    runner = project.runner()
    alice, bob = runner.session("alice", env={"TOKEN": "alices-token", "OTHER": "x"}), runner.session("bob")
    results = [call(alice, "note"), json.loads(asyncio.run(alice.acall("note")))]
    results += [json.loads(alice.call_many([("note", {})])[0]), call(runner, "note", session_id="alice")]
    assert [(each["calls"], each["TOKEN"], each["REGION"], each["OTHER"]) for each in results] == [
        (n, "alices-token", "north", None) for n in (1, 2, 3, 4)
    ]
    assert call(bob, "note")["TOKEN"] is call(runner, "note")["TOKEN"] is call(alice, "shared")[0] is None
    assert any("OTHER is not used" in warning for warning in project.warnings)

    assert call(alice, "leak") == {"error": "***"}
    assert call(bob, "leak")["error_type"] == "unavailable"
    offers = [[tool["name"] for tool in each.definitions("anthropic")] for each in (alice, bob, runner)]
    assert ["leak" in names for names in offers] == [True, False, False]

    renewed = call(runner.session("alice", env={"TOKEN": "a-new-token"}), "note")
    assert (renewed["TOKEN"], "session_notice" in renewed) == ("a-new-token", True)
    runner.close()
    log = project.log()
    assert "alices-token" not in json.dumps(log)
    assert [(each["session"], each["text"].strip()) for each in log if each["event"] == "output"] == [("alice", "***")]


@pytest.mark.parametrize(("id", "env"), [(7, None), ("a", ["TOKEN"]), ("a", {"TOKEN": None}), ("a", {"TOKEN": "x\0"})])
def test_unusable_ids_and_values_are_refused(project, id, env):
    with pytest.raises(ConfigError, match="session's"):
        project.runner(["text_processing"], isolate=False).session(id, env)


def test_closing_ends_the_workers_and_the_values_and_forgetting_ends_the_home(start):
    runner = start()
    bob = call(runner, "note", session_id="bob")
    with runner.session("alice", env={"TOKEN": "alices-token"}) as alice:
        with runner.session("alice") as again:
            first = call(again, "note", {"text": "a"})
        assert call(again, "note")["error_type"] == "cancelled"
        assert call(alice, "note")["calls"] == 2
    assert not is_running(first["pid"])
    assert is_running(bob["pid"])
    assert "session is closed" in call(alice, "note")["error"]
    later = call(runner, "note", session_id="alice")
    assert (later["calls"], later["kept"], later["TOKEN"], "session_notice" in later) == (1, "a", None, False)
    alice.forget()
    assert not is_running(later["pid"])
    assert call(runner, "note", session_id="alice")["kept"] == ""


def test_closing_cancels_calls_that_run_wait_or_await_approval(start):
    asked, over = threading.Event(), threading.Event()
    runner = start(tool={"give": {"approve": True}}, approve=lambda *_: asked.set() or over.wait(100))
    alice = runner.session("alice")
    home = Path(call(alice, "note")["home"])
    with ThreadPoolExecutor() as threads:
        results = [threads.submit(call, alice, name) for name in ("wait", "wait", "give")]
        eventually(lambda: (home / "waiting").exists() and runner.status()["sandboxes"][0]["waiting"] == 1)
        assert asked.wait(60)
        alice.close()
        assert [result.result(30)["error_type"] for result in results] == ["cancelled"] * 3
        over.set()


@pytest.mark.slow
def test_an_idle_session_expires_keeps_its_values_and_is_told_once(start):
    runner = start(notes={"idle_timeout": "1s"})
    first = call(runner.session("alice", env={"TOKEN": "alices-token"}), "note", {"text": "a"})
    assert "session_notice" not in first
    eventually(lambda: not is_running(first["pid"]) and not runner._dispatcher.sessions._by_session)
    second, third = map(json.loads, runner.session("alice").call_many([("note", {})] * 2))
    assert "memory is lost" in second["session_notice"]
    assert (second["calls"], second["kept"], second["TOKEN"]) == (1, "a", "alices-token")
    assert "session_notice" not in third
    assert "session_notice" not in call(runner, "note")  # the worker that expired had only loaded the file


@pytest.mark.parametrize("session", [None, "alice"])
def test_a_restart_is_counted_however_long_after_the_crash_it_comes(start, session):
    runner = start()
    for restarts in range(3):
        assert call(runner, "crash", session_id=session)["error_type"] == "crashed"
        assert runner.status()["sandboxes"][0]["restarts"] == restarts
        eventually(lambda: not runner._dispatcher.sessions._by_session)
    assert "session_notice" not in call(runner, "note", session_id=session)
    call(runner, "note", session_id="bob")
    assert runner.status()["sandboxes"][0]["restarts"] == 3


def test_max_workers_holds_and_any_result_can_carry_the_notice(start):
    runner = start(max_workers=1)
    call(runner, "note", session_id="alice")
    multimodal = json.dumps({"_multimodal": True, "content": ["words"]})
    for text, expected in [("{ } ", {}), ("[1]", {"result": [1]}), ("words", {"result": "words"}), (multimodal, None)]:
        bob = call(runner, "note", session_id="bob")
        outcome = runner.outcome("give", {"text": text}, Caller("alice"))
        eventually(lambda pid=bob["pid"]: not is_running(pid))
        value = json.loads(outcome.text)
        notice = value.pop("session_notice")
        assert value == expected or outcome.parts == ["words", notice]
    assert "memory is lost" in call(runner, "crash", session_id="alice")["error"]
    assert "session_notice" not in call(runner, "note", session_id="alice")


@pytest.mark.slow
def test_a_reload_reaches_every_session_that_it_touches(start, project):
    runner = start(reload=True)
    alice = runner.session("alice", env={"TOKEN": "alices-token"})
    first = call(alice, "note", {"text": "a"})
    project.tool("added")
    eventually(lambda: runner.registry.get_entry("added"))
    assert call(alice, "note")["calls"] == 2
    project.write("tools/notes.py", NOTES.replace("len(seen)", "-len(seen)"))
    eventually(lambda: not is_running(first["pid"]) and any("notes.py" in each for each in project.warnings))
    after = call(alice, "note")
    assert (after["calls"], after["kept"], after["TOKEN"], "session_notice" in after) == (-1, "a", "alices-token", True)


def test_no_isolate_is_refused_by_name(start):
    with pytest.raises(ConfigError, match=r"per_session in \[sandbox.notes\] can't be used with --no-isolate"):
        start(isolate=False)


def finishing_order(runner, sessions):
    async def one(n, session):
        result = json.loads(await runner.acall("work", {"n": n}, session_id=session))
        order.append((session, result.get("n", result.get("error_type"))))

    async def main():
        await asyncio.gather(*(one(n, session) for n, session in enumerate(sessions)))

    order = []
    asyncio.run(main())
    return order


def test_sessions_take_turns_at_a_shared_sandbox_and_none_can_fill_its_queue(project, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 200)
    project.tool("work")
    project.configure("[sandbox.work]\nper_session = false")
    order = finishing_order(project.runner(), ["busy"] * 202 + ["quiet"] * 2)
    assert order[:5] == [("busy", "busy"), ("busy", 0), ("busy", 1), ("quiet", 202), ("busy", 2)]
    assert [n for session, n in order[1:] if session == "busy"] == list(range(201))


@pytest.mark.slow
def test_cap_on_waiting_calls_is_for_the_sandbox_and_not_for_each_session(project, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 100)
    project.tool("work")
    project.configure("[sandbox.work]\nper_session = true\n[runner]\nmax_workers = 1\n")
    order = finishing_order(project.runner(), ["a", "b", "c"] * 50)
    assert sum(result == "busy" for _, result in order) == 150 - 101  # One runs, and 100 wait.


def test_backlogs_take_turns_with_a_newcomer_at_max_workers(project):
    project.tool("work")
    project.configure("[sandbox.work]\nper_session = true\n[runner]\nmax_workers = 1\n")
    order = finishing_order(project.runner(), ["a", "b"] * 6 + ["quiet"])
    assert order.index(("quiet", 12)) <= 3


def test_a_worker_that_is_never_idle_gives_way_at_max_workers(project):
    project.tool("work", "await asyncio.sleep(args['s']); return args", top="import asyncio", is_async=True)
    project.configure("[sandbox.work]\nper_session = true\nconcurrency = 4\n[runner]\nmax_workers = 1\n")
    runner = project.runner()

    async def keep_busy(seconds):
        while True:
            await runner.acall("work", {"s": seconds}, session_id="busy")

    async def main():
        await runner.acall("work", {"s": 0}, session_id="busy")
        busy = [asyncio.create_task(keep_busy(0.03 + n / 100)) for n in range(12)]
        await asyncio.sleep(0)
        assert await asyncio.wait_for(runner.acall("work", {"s": 0}, session_id="quiet"), 30) == '{"s": 0}'
        assert not any(task.done() for task in busy)

    asyncio.run(main())


def test_a_mapping_takes_the_place_of_the_file_and_is_checked_as_it_is(project):
    project.tool("read", "return open('data/a').read()")
    project.write("data/a", "[1]")
    project.configure("not TOML at all")
    config = types.MappingProxyType({"sandbox": {"read": types.MappingProxyType({"read": (Path("data"),)})}})
    assert call(project.runner(config=config), "read") == [1]
    assert call(project.runner(config={}), "read")["error_type"] == "denied"
    for config, complaint in [
        ({"limits": {"timout": "5s"}}, r"config: unknown key 'timout' in \[limits\].*timeout"),
        ({"limits": {"timeout": object()}}, "config: timeout"),
        ({"limits": {"timeout": None}}, "is None"),
        ({"limits": {1: 2}}, "must be strings"),
        ({"sandbox": {"read": {"write": ["tools"]}}}, "is refused"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            project.runner(config=config)


def test_record_tells_sessions_apart_even_if_their_ids_are_masked(start):
    records = []
    runner = start(on_event=records.append)
    for name in ("alice", "carol"):
        runner.session(name, env={"REGION": name}).call("give")
    runner.close()

    hashes = [record["session_hash"] for record in records if record["event"] == "call"]
    assert hashes == [hashlib.sha256(name).hexdigest()[:32] for name in (b"alice", b"carol")]
