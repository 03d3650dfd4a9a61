"""A right that a reload takes back is gone at once: for calls that wait, while every worker is busy, and in forks."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import call, eventually

HOLD = """
if args.get("hold"):
    open("gate/entered", "w").close()
    give_up = time.monotonic() + 60
    while not os.path.exists("gate/open") and time.monotonic() < give_up:
        time.sleep(0.01)
return {"token": os.environ.get("MINE") or os.environ.get("TOKEN")}
"""
GRANTS = "[sandbox.subject]\nwrite = ['gate']\n"


@pytest.fixture
def threads(project):
    project.tool("subject", HOLD, top="import os, time")
    project.write(".env", "TOKEN=granted")
    with ThreadPoolExecutor(4) as pool:
        yield pool
        project.write("gate/open", "")


def hold_the_worker(project, caller, threads):
    running = threads.submit(call, caller, "subject", {"hold": True})
    eventually((project.path / "gate/entered").exists)
    return running


def wait_in_line(runner, caller, threads):
    waiting = threads.submit(call, caller, "subject")
    eventually(lambda: any(sandbox["waiting"] for sandbox in runner.status()["sandboxes"]))
    return waiting


def reload(project, name, text):
    project.warnings.clear()
    project.write(name, text)
    eventually(lambda: any(warning.startswith("Reloaded") for warning in project.warnings))


@pytest.mark.parametrize(
    ("name", "edit", "expected"),
    [
        ("hermes.toml", GRANTS, {"token": None}),
        (".env", "TOKEN=replaced", {"token": "replaced"}),
        ("hermes.toml", GRANTS + "env = ['TOKEN']\napprove = true", {"error_type": "not_approved"}),
        ("hermes.toml", GRANTS + "env = ['TOKEN']\n[tool.subject]\napprove = true", {"error_type": "not_approved"}),
        ("hermes.toml", GRANTS + "env = ['TOKEN']\n[tool.subject]\noutput = '5B'", {"error_type": "output_limit"}),
        ("toolsets.py", "TOOLSETS = {'test': {'tools': ['word_count']}}", {"error_type": "unknown_tool"}),
    ],
)
def test_call_that_was_only_waiting_is_judged_again(project, threads, name, edit, expected):
    project.configure(GRANTS + "env = ['TOKEN']")
    runner = project.runner(reload=True)
    running = hold_the_worker(project, runner, threads)
    waiting = wait_in_line(runner, runner, threads)

    reload(project, name, edit)
    project.write("gate/open", "")

    assert running.result() == {"token": "granted"}
    assert expected.items() <= waiting.result().items()


def test_yes_does_not_carry_over_to_other_grants(project, threads):
    project.configure(GRANTS + "approve = true")
    runner = project.runner(reload=True, approve=lambda *_: True)
    hold_the_worker(project, runner, threads)
    waiting = wait_in_line(runner, runner, threads)

    reload(project, "hermes.toml", GRANTS + "approve = true\nenv = ['TOKEN']")

    assert waiting.result()["error_type"] == "not_approved"


def test_waiting_call_gets_its_sessions_new_values(project, threads):
    project.configure(GRANTS + "env = ['TOKEN']\nfrom_session = ['TOKEN']")
    runner = project.runner()
    session = runner.session("alice", env={"TOKEN": "old"})
    hold_the_worker(project, session, threads)
    waiting = wait_in_line(runner, session, threads)

    runner.session("alice", env={"TOKEN": "new"})
    project.write("gate/open", "")

    assert waiting.result()["token"] == "new"


@pytest.mark.slow
def test_rights_go_while_calls_fill_max_workers(project, threads):
    project.tool("other", "return {'token': os.environ.get('TOKEN')}", top="import os")
    project.tool("doomed")
    base = "[runner]\nmax_workers = 1\n" + GRANTS
    project.configure(base + "[sandbox.other]\nenv = ['TOKEN']\n[client.a]\ntoken_env = 'TOKEN'")
    runner = project.runner(reload=True)
    hold_the_worker(project, runner, threads)

    project.configure(base + "[client.a]\ntoken_env = 'TOKEN'")  # Loading `other` again must now wait for a place.
    eventually(lambda: "TOKEN" not in runner.catalog.sandboxes["other"].policy.env)
    project.configure(base)
    eventually(lambda: not runner.settings.clients)
    project.write("toolsets.py", "TOOLSETS = {'test': {'tools': ['subject', 'other']}}")
    eventually(lambda: "doomed" not in runner.catalog.tools)
    project.write("gate/open", "")

    assert call(runner, "other") == {"token": None}


@pytest.mark.slow
def test_sandbox_that_found_no_place_is_loaded_later(project, threads):
    project.configure("[runner]\nmax_workers = 1\nqueue_timeout = '0.1s'\n" + GRANTS)
    runner = project.runner(reload=True)
    hold_the_worker(project, runner, threads)
    project.tool("added")
    eventually(lambda: "added" in runner.catalog.missing and runner.catalog.missing["added"].retry)

    project.write("gate/open", "")

    eventually(lambda: "added" in runner.registry.get_all_tool_names())


@pytest.mark.slow
def test_reload_that_failed_is_tried_again_with_no_further_edit(project):
    project.tool("subject")
    runner = project.runner(["all"], reload=True)
    project.configure("[runner]\ntool_dirs = ['later']")
    eventually(lambda: any(warning.startswith("Not reloaded") for warning in project.warnings))

    project.write("draft/more.py", "from hermes_runner import tool\n@tool(toolset='x')\ndef more() -> int: return 1")
    (project.path / "draft").rename(project.path / "later")

    eventually(lambda: call(runner, "more") == 1)
    assert sum(warning.startswith("Not reloaded") for warning in project.warnings) == 1


@pytest.mark.slow
def test_mistake_elsewhere_keeps_no_right(project, threads):
    project.configure(GRANTS + "env = ['TOKEN']\n[client.a]\ntoken_env = 'TOKEN'")
    runner = project.runner(reload=True)

    project.write("toolsets.py", "TOOLSETS = {")
    project.configure(GRANTS + "[client.a]\ntoken_env = 'TOKEN'")
    eventually(lambda: call(runner, "subject") == {"token": None})
    project.configure("[sandbox.subject]\nwrite = ['tools']")
    eventually(lambda: not runner.settings.clients)


def test_protection_that_becomes_misspelt_stays(project, threads):
    project.configure("[tool.subject]\napprove = true")
    runner = project.runner(reload=True)

    project.configure("[tool.subjcet]\napprove = true")
    eventually(lambda: any(warning.startswith("Not reloaded") for warning in project.warnings))

    assert call(runner, "subject")["error_type"] == "not_approved"


FORKING_HOST = """
import os, pathlib, select, socket, time
from hermes_runner import Runner

runner = Runner(".", ["test"], reload=True, on_warning=lambda _: None)
runner.session("alice", env={"MINE": "old"}).call("subject")
parents = runner.call("subject")
if os.fork() == 0:
    pairs = [socket.socketpair() for _ in range(40)]  # These take the numbers of the descriptors that the fork closed.
    print(runner.session("alice", env={"MINE": "new"}).call("subject"), flush=True)
    pathlib.Path("hermes.toml").write_text("")
    give_up = time.monotonic() + 30
    while "granted" in runner.call("subject") and time.monotonic() < give_up:
        time.sleep(0.05)
    print(runner.call("subject"))
    print(len(select.select([end for pair in pairs for end in pair], [], [], 0)[0]), flush=True)
    runner.close()
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_fork_of_the_host_reloads_and_leaves_its_parents_workers_alone(project, threads):
    project.configure("[sandbox.subject]\nenv = ['TOKEN', 'MINE']")

    done = subprocess.run([sys.executable, "-c", FORKING_HOST], cwd=project.path, capture_output=True, timeout=100)

    replaced, reloaded, stray_writes = map(json.loads, done.stdout.splitlines())
    assert (replaced["token"], reloaded, stray_writes) == ("new", {"token": None}, 0)
