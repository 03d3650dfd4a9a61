import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_runner import RunnerError
from support import call, eventually, is_running

NOTE = """
memory.extend(args.get("add", []))
print("token", os.environ.get("TOKEN"))
if args.get("exit"):
    os._exit(1)
if args.get("wait"):
    open("waiting", "w").close()
    time.sleep(30)
return {"memory": memory, "files": os.listdir(), "cwd": os.getcwd(), "token": os.getenv("TOKEN"), "pid": os.getpid()}
"""


def add_tools(project, more=""):
    for name in ("note", "other"):
        project.tool(name, NOTE, top="import os, time\nmemory = []")
    project.configure(f"[sandbox.other]\nworkspace = true\n[sandbox.note]\nworkspace = true\n{more}")


def node_of(cluster, session, tool="note"):
    return Path(call(session, tool)["cwd"]).relative_to(cluster.folder).parts[0]


def test_sessions_are_apart_and_each_has_its_files_on_one_node(project, cluster, tmp_path):
    add_tools(project, "env = ['TOKEN']\nfrom_session = ['TOKEN']")
    runner = project.runner(ray=cluster.address)
    alice, bob = (runner.session(name, env={"TOKEN": f"canary-of-{name}"}) for name in ("alice", "bob"))
    content = os.urandom(9 * 2**20)
    alice.write_file("in", io.BytesIO(content))
    call(alice, "note", {"add": [1]})

    seen = [call(each, "note") for each in (alice, bob)]
    assert [(each["memory"], each["files"]) for each in seen] == [([1], ["in"]), ([], [])]
    assert [each["token"] for each in seen] == ["canary-of-alice", "canary-of-bob"]
    assert call(alice, "other")["cwd"] == seen[0]["cwd"]
    assert alice.read_file("in") == content and bob.list_files() == []
    with pytest.raises(FileNotFoundError):
        bob.read_file("in")
    with pytest.raises(RunnerError, match="relative path"):
        bob.write_file("../in", b"")
    (tmp_path / "named").mkdir()
    named = call(runner.session("carol", workspace=tmp_path / "named"), "other")
    assert (named["cwd"], named["files"]) == (str(tmp_path / "named"), [])

    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(call, bob, "note", {"wait": True})
        eventually(bob.list_files)
        bob.forget()
        assert waiting.result()["error_type"] == "cancelled"
    assert not is_running(seen[1]["pid"]) and not Path(seen[1]["cwd"]).parent.exists()
    runner.close()
    outputs = [record for record in project.log() if record["event"] == "output"]
    printed = {(record["session"], line) for record in outputs for line in record["text"].splitlines()}
    assert {("alice", "token ***"), ("bob", "token ***")} <= printed
    assert "canary" not in json.dumps(project.log())
    assert project.runner(ray=cluster.address).session("alice").list_files() == ["in"]


def test_an_ended_worker_is_told_once_and_leaves_no_slot(project, cluster):
    add_tools(project, "[runner]\nmax_workers = 2")
    runner = project.runner(ray=cluster.address)
    for index in range(16):
        assert call(runner, "note", {"add": [index]}, session_id=str(index))["memory"] == [index]

    nodes = runner._dispatcher.runtime.backend._nodes.ready
    eventually(lambda: sum(len(node.session_slots) for node in nodes) <= 4)
    told = ["files are still there" in runner.call("note", {}, session_id="0") for _ in range(2)]
    assert told == [True, False]
    assert "memory is lost" in runner.call("note", {"exit": True}, session_id="0")
    assert "is lost" not in runner.call("note", {}, session_id="0")


def test_a_lost_node_is_told_as_lost_files_and_its_return_undoes_nothing(project, cluster):
    cluster.add("doomed")
    add_tools(project)
    runner = project.runner(ray=cluster.address)
    sessions = (runner.session(str(index)) for index in range(60))
    session = next(each for each in sessions if node_of(cluster, each) == "doomed")
    session.write_file("old", b"")
    assert node_of(cluster, session, "other") == "doomed"

    cluster.remove("doomed")
    eventually(lambda: len(runner.status()["cluster"]["nodes"]) == 2, 60)

    with pytest.raises(RunnerError, match=r"node doomed/\w+ was lost"):
        session.write_file("new", b"")
    session.write_file("new", b"")
    assert "so are its files" in session.call("note", {})
    assert "is lost" not in session.call("other", {})
    runner.close()
    cluster.add("doomed")
    assert project.runner(ray=cluster.address).session(session.id).list_files() == ["new"]


def test_the_arguments_that_a_node_repaired_are_shown_and_recorded_calls_have_their_session(project, cluster):
    project.tool("erase", parameters={"type": "object", "properties": {"n": {"type": "integer"}}})
    project.configure("[tool.erase]\napprove = true\n")
    heard = []
    runner = project.runner(ray=cluster.address, approve=lambda _, shown, __: shown == {"n": 1}, on_event=heard.append)
    with runner.session("alice") as alice:
        assert call(alice, "erase", {"n": "1"}) == {"n": 1}
        assert call(alice, "erase", {"n": 2})["error_type"] == "not_approved"
    runner.close()
    calls = [(record["session"], record["approval"]) for record in heard if record["event"] == "call"]
    assert calls == [("alice", "approved"), ("alice", "declined")]
