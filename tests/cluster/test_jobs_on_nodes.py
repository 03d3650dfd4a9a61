"""The driver's scheduler must know of the jobs that run on a node."""

import time

import pytest

from support import call, eventually


def start(caller, command):
    return call(caller, "terminal", {"command": command, "background": True})["session_id"]


def poll(caller, job):
    return call(caller, "process", {"action": "poll", "session_id": job})


@pytest.mark.parametrize("session", [None, "alice"])
def test_worker_is_idle_only_once_its_job_has_ended(project, cluster, session):
    project.configure("[sandbox.terminal]\nidle_timeout = '0.5s'")
    runner = project.runner("terminal", ray=cluster.address)
    caller = runner.session(session) if session else runner
    job = start(caller, "sleep 3; echo done")

    time.sleep(3)
    eventually(lambda: not runner.status()["workers"])

    result = poll(caller, job)
    assert (result["status"], result["output"]) == ("exited", "done\n")


def test_job_that_a_limit_ends_says_so(project, cluster):
    project.configure("[sandbox.terminal]\ncpu = '1s'")
    alice = project.runner("terminal", ray=cluster.address).session("alice")
    job = start(alice, "while [ $SECONDS -lt 30 ]; do :; done")

    eventually(lambda: poll(alice, job).get("status") == "lost")

    assert poll(alice, job)["error_type"] == "cpu_limit"
