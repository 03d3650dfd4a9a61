"""With nothing set, a session has its own workers, home and workspace, and never acts with another's token."""

import gc
import io
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_runner import ConfigError, RunnerError
from hermes_runner.calls import sessions
from hermes_runner.calls.caller import Caller
from support import call, eventually, is_running

NOTE = """
memory.extend(args.get("add", []))
with open(os.path.expanduser("~/notes"), "a+") as file:
    file.write("".join(args.get("add", [])))
    file.seek(0)
    return {"memory": memory, "home": file.read(), "token": os.environ.get("TOKEN"), "pid": os.getpid()}
"""
FROM_SESSION = "[sandbox.note]\nenv = ['TOKEN']\nfrom_session = ['TOKEN']\n"


@pytest.fixture(autouse=True)
def note(project):
    project.tool("note", NOTE, top="import os\nmemory = []")


def kept(result):
    return result["memory"], result["home"]


def offered(caller):
    return [each["function"]["name"] for each in caller.definitions()]


@pytest.mark.parametrize("config", ["", "[sandbox.note]\nhome = 'data'"])
def test_sessions_share_nothing_with_each_other_or_with_calls_that_have_none(project, config):
    project.configure(config)
    runner = project.runner()
    call(runner, "note", {"add": ["nobody's"]})
    call(runner, "note", {"add": ["alice's"]}, session_id="alice")

    assert kept(call(runner.session("bob"), "note")) == ([], "")
    assert kept(call(runner.session("alice"), "note")) == (["alice's"], "alice's")
    assert kept(call(runner, "note")) == (["nobody's"], "nobody's")
    if config:  # Calls with no session can read all of it, so it must hold nothing of a session's.
        assert os.listdir(project.path / "data") == ["notes"]


def test_per_session_false_shares_what_was_stored_without_a_session(project):
    with project.runner() as runner:
        call(runner, "note", {"add": ["old"]})
    project.configure("[sandbox.note]\nper_session = false")

    assert call(project.runner(), "note", session_id="alice")["home"] == "old"


def test_built_in_tools_that_keep_nothing_start_no_worker_for_a_session(project):
    runner = project.runner(["text_processing"])
    before = len(runner.status()["workers"])

    assert [call(runner, "word_count", {"text": "a"}, session_id=name) for name in "abc"] == [{"words": 1}] * 3
    assert len(runner.status()["workers"]) == before


@pytest.mark.parametrize(("config", "home"), [("", "x"), ("[sandbox.note]\nper_session = true", "")])
def test_conversations_of_hermes_run_keep_their_homes_and_the_projects_workspace(project, config, home):
    project.configure(config + "\n[sandbox.file]\nper_session = true")
    runner = project.runner(["test", "file"])
    first, second = (Caller(name, is_operator=True) for name in ("one", "two"))

    runner.outcome("note", {"add": ["x"]}, first)
    runner.outcome("write_file", {"path": "a.txt", "content": "kept"}, first)

    assert json.loads(runner.outcome("note", {}, second).text)["home"] == home
    assert (project.path / "workspace/a.txt").read_text() == "kept"


@pytest.mark.parametrize(
    "config", ["", "[sandbox.terminal]\nper_session = true", "[sandbox.terminal]\nwrite = ['./workspace', 'more']"]
)
def test_one_tools_file_is_the_next_ones_input_within_a_session_only(project, config):
    project.tool("shout", "open('out.txt', 'w').write(open('made.txt').read().upper())\nreturn {}")
    project.configure(f"{config}\n[sandbox.shout]\nworkspace = true")
    project.write("workspace/operators.txt", "canary")
    runner = project.runner(["test", "terminal"])
    alice, bob = runner.session("alice"), runner.session("bob")

    alice.write_file("in/a.txt", b"hers")
    folder = call(alice, "terminal", {"command": "cp in/a.txt made.txt; pwd"})["output"].strip()
    call(alice, "shout")

    assert (alice.list_files(), alice.read_file("out.txt")) == (["in/a.txt", "made.txt", "out.txt"], b"HERS")
    snoop = f"ls; cat {folder}/made.txt {project.path}/workspace/operators.txt; rm {folder}/made.txt"
    output = call(bob, "terminal", {"command": snoop})["output"]
    assert "hers" not in output and "canary" not in output and output.count("Permission denied") == 3
    assert (bob.list_files(), alice.read_file("made.txt")) == ([], b"hers")


def test_write_that_leaves_out_the_workspace_still_takes_it_from_a_built_in(project):
    project.configure("[sandbox.file]\nwrite = []")
    (project.path / "workspace").mkdir()

    assert "error" in call(project.runner(["file"]), "write_file", {"path": "a", "content": ""}, session_id="alice")


@pytest.mark.slow
def test_workspace_lasts_until_forget_and_counts_toward_disk(project):
    project.configure("[sandbox.terminal]\ndisk = '1MB'")
    with project.runner(["terminal"]) as runner:
        runner.session("alice").write_file("big", bytes(2_000_000))
    runner = project.runner(["terminal"])
    alice = runner.session("alice")

    assert call(alice, "terminal", {"command": "true"})["error_type"] == "disk_limit"
    assert call(runner.session("bob"), "terminal", {"command": "true"})["exit_code"] == 0
    alice.forget()
    assert runner.session("alice").list_files() == []


def test_upload_that_is_under_way_at_forget_fails_and_leaves_nothing(project):
    runner = project.runner()

    class Upload(io.BytesIO):
        def read(self, size):
            if self.tell():
                runner.session("alice").forget()
            return super().read(size)

    with pytest.raises(RunnerError, match="closed"):
        runner.session("alice").write_file("in/a.txt", Upload(b"hers"))
    assert runner.session("alice").list_files() == []


def test_forget_cancels_a_call_that_is_writing_and_leaves_nothing(project, state_folder):
    project.tool(
        "busy", "for n in range(3000):\n    open(f'{n % 50}', 'w').close()\n    time.sleep(0.005)", top="import time"
    )
    project.configure("[sandbox.busy]\nworkspace = true")
    alice = project.runner().session("alice")

    with ThreadPoolExecutor() as threads:
        running = threads.submit(call, alice, "busy")
        eventually(alice.list_files, 60)
        alice.forget()

    assert running.result()["error_type"] == "cancelled"
    assert list(state_folder.glob("homes/*.sessions-v1/*")) == []


def test_fresh_sandbox_keeps_only_the_sessions_workspace(project):
    project.tool("tally", "with open('tally', 'a') as file: file.write('x')\nreturn {'tally': open('tally').read()}")
    project.configure("[sandbox.tally]\nfresh = true\nworkspace = true")
    runner = project.runner()

    tallies = [call(runner, "tally", session_id=name) for name in ("alice", "bob", "alice", None)]
    assert tallies == [{"tally": each} for each in ("x", "x", "xx", "x")]


@pytest.mark.slow
def test_pinned_sandbox_keeps_sessions_apart_across_a_reload_and_a_fork(project):
    project.configure(FROM_SESSION)
    assert project.hermes("tools", "lock").returncode == 0
    runner = project.runner(reload=True)
    alice, bob = (runner.session(name, env={"TOKEN": f"{name}'s"}) for name in ("alice", "bob"))
    first = call(alice, "note", {"add": ["hers"]})
    project.configure(FROM_SESSION + "memory = '300MB'")
    eventually(lambda: call(alice, "note")["pid"] != first["pid"])

    def seen():
        return [(each["home"], each["token"]) for each in (call(alice, "note"), call(bob, "note"))]

    expected = [("hers", "alice's"), ("", "bob's")]
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(seen() != expected))
    child.start()
    child.join(60)
    assert (child.exitcode, seen()) == (0, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "said"),
    [
        ("terminal", "its own workers, home and workspace"),
        ("note", "must supply TOKEN"),
        ("word_count", "All sessions"),
    ],
)
def test_tools_show_says_what_a_session_gets(project, tool, said):
    project.configure(FROM_SESSION)
    assert said in project.hermes("tools", "show", tool).stdout


@pytest.mark.slow
def test_no_hint_leads_sessions_into_the_projects_workspace_unawares(project):
    for name in ("inside", "outside"):
        project.tool(name, "open(args['path'], 'w')")
    project.configure("[sandbox.inside]\nworkspace = true")
    (project.path / "out").mkdir()
    alice = project.runner().session("alice")

    def hint(tool, path):
        return call(alice, tool, {"path": str(project.path / path)})["hint"]

    assert "relative" in hint("inside", "workspace/a") and "write =" not in hint("inside", "workspace/a")
    assert "workspace = true" in hint("outside", "workspace/a")
    assert hint("inside", "out/a").endswith('write = ["out"]')
    arguments = json.dumps({"path": str(project.path / "out/a")})
    learnt = project.hermes("tools", "learn", "inside", "--args", arguments, "--json")
    assert json.loads(learnt.stdout)["grants"] == {"write": ["out"]}


def test_host_can_name_a_folder_which_forget_leaves(project, tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    alice = project.runner(["file"]).session("alice", workspace=checkout)

    call(alice, "write_file", {"path": "a.txt", "content": "made"})
    assert alice.list_files() == ["a.txt"]
    alice.forget()

    assert (checkout / "a.txt").read_text() == "made"


def test_named_folder_is_held_to_the_rules_for_a_grant(project, state_folder, tmp_path):
    runner = project.runner(["file"])
    for folder, said in [
        (state_folder, "state folder"),
        (project.path / "tools", "tools"),
        (tmp_path / "x", "no such"),
    ]:
        with pytest.raises(ConfigError, match=said):
            runner.session("alice", workspace=folder)


@pytest.mark.slow
def test_workspace_option_starts_from_the_current_folder(project, tmp_path, monkeypatch):
    arguments = '{"path": "a", "content": "x"}'
    project.hermes("run", "-t", "file", "--workspace", "../one", "--call", "write_file", "--args", arguments)
    project.hermes("exec", "--sandbox", "terminal", "--workspace", "../two", "--", "touch", "a")
    monkeypatch.chdir(tmp_path)
    project.runner(["file"], workspace="three").call("write_file", arguments)

    assert [os.listdir(tmp_path / name) for name in ("one", "two", "three")] == [["a"]] * 3


def test_name_in_from_session_never_has_the_runners_value(project):
    project.configure(FROM_SESSION)
    project.write(".env", "TOKEN=operators")
    runner = project.runner()
    alice, empty = runner.session("alice", env={"TOKEN": "hers"}), runner.session("eve", env={"TOKEN": ""})

    assert call(alice, "note")["token"] == "hers"
    for caller in (runner, runner.session("bob"), empty):
        refused = call(caller, "note")
        assert (refused["error_type"], "TOKEN" in refused["error"], offered(caller)) == ("unavailable", True, [])
    assert (offered(alice), project.warnings) == (["note"], [])


@pytest.mark.parametrize("more", ["", "per_session = true", "per_session = false"])
def test_supplying_a_name_that_the_runner_has_too_is_an_error(project, more):
    project.configure(f"[sandbox.note]\nenv = ['TOKEN']\n{more}")
    project.write(".env", "TOKEN=operators")

    with pytest.raises(ConfigError, match=r"TOKEN.*from_session under \[sandbox.note\]") as raised:
        project.runner().session("alice", env={"TOKEN": "hers"})
    assert "hers" not in str(raised.value) and "operators" not in str(raised.value)


@pytest.mark.parametrize(
    ("config", "options", "said"),
    [
        ("[sandbox.note]\nfrom_session = ['TOKEN']", {}, "Add it to env or secrets"),
        (FROM_SESSION + "per_session = false", {}, "Drop one"),
        (FROM_SESSION, {"isolate": False}, "from_session .* --no-isolate"),
    ],
)
def test_from_session_that_cannot_hold_stops_the_start(project, config, options, said):
    project.configure(config)
    with pytest.raises(ConfigError, match=said):
        project.runner(**options)


def test_session_stays_warm_between_handles_and_dropped_ones_are_let_go(project, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_UNHELD", 5)
    project.configure(FROM_SESSION)
    runner = project.runner()
    first = call(runner.session("alice", env={"TOKEN": "hers"}), "note")

    for number in range(200):
        runner.session(f"user {number}", env={"TOKEN": "theirs"})
    gc.collect()

    eventually(lambda: len(runner._dispatcher.sessions._opened) <= 5 + 1)
    assert call(runner.session("alice", env={"TOKEN": "hers"}), "note") == first


@pytest.mark.slow
def test_reload_that_stops_sharing_keeps_sessions_apart(project):
    project.configure("[sandbox.note]\nper_session = false")
    runner = project.runner(reload=True)
    shared = call(runner, "note", {"add": ["alice's"]}, session_id="alice")

    project.configure("")

    eventually(lambda: kept(call(runner, "note", session_id="bob")) == ([], ""))
    eventually(lambda: not is_running(shared["pid"]))


class HeldApprover:
    def __init__(self):
        self.asked, self.answer, self.times = threading.Event(), threading.Event(), 0

    def __call__(self, *_):
        self.times += 1
        self.asked.set()
        return self.answer.wait(60)


@pytest.mark.parametrize("whose", ["session", "runner"])
def test_token_that_is_refreshed_during_the_wait_keeps_the_yes(project, whose):
    project.configure((FROM_SESSION if whose == "session" else "[sandbox.note]\nenv = ['TOKEN']\n") + "approve = true")
    project.write(".env", "TOKEN=old")
    approver = HeldApprover()
    runner = project.runner(approve=approver, reload=True)
    alice = runner.session("alice", env={"TOKEN": "old"} if whose == "session" else None)

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(call, alice, "note")
        approver.asked.wait(60)
        if whose == "session":
            runner.session("alice", env={"TOKEN": "new"})
        else:
            project.write(".env", "TOKEN=new")
            eventually(lambda: project.warnings)
        approver.answer.set()

    assert (waiting.result()["token"], approver.times) == ("new", 1)


def test_yes_is_void_in_another_workspace(project, tmp_path):
    project.configure("[sandbox.note]\nworkspace = true\napprove = true")
    (tmp_path / "other").mkdir()
    approver = HeldApprover()
    runner = project.runner(approve=approver)

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(call, runner.session("alice"), "note")
        approver.asked.wait(60)
        runner.session("alice", workspace=tmp_path / "other")
        approver.answer.set()

    assert waiting.result()["error_type"] == "not_approved"


HOST = """
from hermes_runner import Runner
Runner(".", ["test"], approve=lambda *_: True).call("wipe", session_id="alice", task_id="t", tool_call_id="call_1")
"""


@pytest.mark.slow
def test_approved_call_is_on_disk_before_its_handler_starts(project):
    project.tool("wipe", "open('gate/began', 'w').close()\ntime.sleep(30)", top="import time")
    project.configure("[sandbox.wipe]\napprove = true\nwrite = ['gate']")
    host = subprocess.Popen([sys.executable, "-c", HOST], cwd=project.path)
    try:
        eventually((project.path / "gate/began").exists, 60)
    finally:
        host.send_signal(signal.SIGKILL)
        host.wait()

    [record] = [record for record in project.log() if record.get("tool") == "wipe"]
    expected = {"event": "approved", "session": "alice", "task_id": "t", "tool_call_id": "call_1"}
    assert expected.items() <= record.items()
    assert "wipe approved" in project.hermes("runner", "logs").stdout


@pytest.mark.slow
def test_approved_call_that_cannot_be_recorded_is_not_run(project):
    project.configure("[sandbox.note]\napprove = true")
    runner = project.runner(approve=lambda *_: True)
    log = runner._runtime.state.log(project.path)
    log.unlink(missing_ok=True)
    log.mkdir()

    assert "can't be written to the log" in call(runner, "note", {"add": ["x"]})["error"]
    log.rmdir()
    assert call(runner, "note")["memory"] == []
    runner.close()
    approved, finished = [record for record in project.log() if "call_id" in record][-2:]
    assert (approved["event"], approved["call_id"]) == ("approved", finished["call_id"])


@pytest.mark.slow
def test_status_is_what_the_command_shows(project):
    runner = project.runner()
    call(runner, "note", session_id="alice")

    def shown():
        [runners] = json.loads(project.hermes("runner", "status", "--json").stdout)["runners"]
        return len(runners["workers"]) == 2 and runners

    theirs, ours = eventually(shown, 60), runner.status()
    assert ours.keys() == theirs.keys() and ours["workers"][0].keys() == theirs["workers"][0].keys()
    assert (ours["pid"], ours["sandboxes"]) == (theirs["pid"], theirs["sandboxes"])


@pytest.fixture
def in_subfolder(project):
    project.tool("where", "return {'cwd': os.getcwd(), 'files': os.listdir()}", top="import os")
    project.write("workspace/a/b/shared", "")
    project.configure("[sandbox.where]\nworkspace = true\ncwd = 'workspace/a/b'")
    return project.runner()


def test_a_cwd_inside_the_workspace_is_inside_each_sessions_own(in_subfolder, tmp_path):
    alice, bob = in_subfolder.session("alice"), in_subfolder.session("bob")
    alice.write_file("a/b/hers", b"")
    (tmp_path / "named/a/b").mkdir(parents=True)
    carol = in_subfolder.session("carol", workspace=tmp_path / "named")

    assert [call(each, "where")["files"] for each in (in_subfolder, alice, bob)] == [["shared"], ["hers"], []]
    assert call(carol, "where")["cwd"] == str(tmp_path / "named/a/b")


def test_a_sessions_cwd_is_not_made_through_a_link(in_subfolder, tmp_path):
    with in_subfolder.session("alice") as alice:
        above = os.path.dirname(call(alice, "where")["cwd"])
    shutil.rmtree(above)
    (tmp_path / "outside").mkdir()
    os.symlink(tmp_path / "outside", above)

    assert call(in_subfolder.session("alice"), "where")["error_type"] == "unavailable"
    assert not os.listdir(tmp_path / "outside")
