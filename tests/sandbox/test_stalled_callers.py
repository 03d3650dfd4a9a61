"""Callers that aren't there to read their replies, as when an event loop is blocked. The tests drive calls by hand."""

import json
import os
import signal
import time
from time import monotonic
from unittest.mock import Mock

import pytest

from hermes_runner.calls.caller import Caller
from hermes_sandbox.faults import Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.parent import monitor, waiting
from hermes_sandbox.parent import worker as worker_module
from hermes_sandbox.parent.pool import WorkerPool
from support import call, eventually

SOURCE = """
import asyncio, os, time
from tools.registry import registry

async def on_loop(args):
    await asyncio.sleep(args.get("sleep", 0))
    time.sleep(args.get("block", 0))
    return {"pid": os.getpid()}

def on_thread(args):
    time.sleep(args["sleep"])
    return {}

registry.register("patient", "test", {"name": "patient"}, on_loop)
registry.register("hasty", "test", {"name": "hasty"}, on_loop)
registry.register("threaded", "test", {"name": "threaded"}, on_thread)
"""


class Stalled:
    def __init__(self, project, more=""):
        project.write("tools/shared.py", SOURCE)
        project.list("patient", "hasty", "threaded")
        project.configure(f"[tool.hasty]\ntimeout = 0.2\n[sandbox.shared]\nconcurrency = 4\n{more}")
        self.runner = project.runner()
        self.pid = call(self.runner, "patient")["pid"]
        self.supervisor = self.runner._runtime.backend.supervisor
        [self.worker] = [worker for worker in self.supervisor.workers() if worker.link.worker_pid == self.pid]

    def send(self, name, **arguments):
        """Returns the call's steps, which go no further until they are driven, and the call."""
        steps = self.runner._dispatcher.call(name, arguments, Caller())
        next(steps)
        return steps, list(self.worker.tickets.values())[-1]

    @staticmethod
    def finish(steps):
        return json.loads(waiting.run(steps).text)


@pytest.mark.slow
def test_call_that_times_out_meanwhile_gives_timeout_and_spares_the_worker(project, monkeypatch):
    monkeypatch.setattr(worker_module, "_LATE_STOP_TIMEOUT", 1.0)
    stalled = Stalled(project)
    steps, _ = stalled.send("hasty", sleep=20)

    eventually(lambda: not stalled.worker.unanswered or stalled.worker.is_ending)

    assert stalled.finish(steps)["error_type"] == "timeout"
    assert call(stalled.runner, "patient")["pid"] == stalled.pid


def test_unread_call_that_has_timed_out_goes_to_no_other_worker(project):
    stalled = Stalled(project)
    blocker, _ = stalled.send("patient", block=20)
    eventually(lambda: not stalled.worker.has_unread_requests())
    steps, late = stalled.send("hasty")
    eventually(lambda: late.stop_by)

    os.kill(stalled.pid, signal.SIGKILL)
    eventually(lambda: stalled.worker.link.ended)

    assert stalled.finish(steps).get("error_type") == "timeout"
    blocker.close()


def test_call_within_its_deadline_is_not_blamed_for_anothers_timeout(project):
    stalled = Stalled(project)
    steps, _ = stalled.send("patient", sleep=20)
    eventually(lambda: not stalled.worker.has_unread_requests())

    stalled.worker.kill(Fault(Cause.TIMEOUT))  # for a call that would not stop, and then did

    assert stalled.finish(steps)["error_type"] == "interrupted"


def test_call_that_is_cancelled_just_before_its_deadline_has_time_to_stop(project):
    stalled = Stalled(project)
    steps, cancelled = stalled.send("threaded", sleep=20)
    now = monotonic()
    cancelled.deadline = now + 0.05

    steps.close()

    assert cancelled.stop_by >= now + worker_module._LATE_STOP_TIMEOUT


def test_idle_timeout_runs_from_a_cancellation_and_not_from_the_calls_start(project):
    stalled = Stalled(project, "idle_timeout = '1m'")
    steps, _ = stalled.send("threaded", sleep=20)
    stalled.worker.since -= 120

    steps.close()
    stalled.supervisor.scheduler.retire_idle()

    assert not stalled.worker.is_ending


def test_large_request_leaves_replies_for_the_caller_that_is_polling_for_them(project, monkeypatch):
    monkeypatch.setattr(worker_module, "_SLICE", 20)
    stalled = Stalled(project)
    first = stalled.runner._dispatcher.call("patient", {}, Caller())
    awaited = next(first)
    eventually(lambda: awaited.poller.poll(0))
    second, _ = stalled.send("patient", padding="x" * 2_000_000)

    next(second)

    assert awaited.poller.poll(0)
    assert [stalled.finish(steps)["pid"] for steps in (first, second)] == [stalled.pid] * 2


@pytest.mark.slow
@pytest.mark.parametrize("steps_taken", [1, 2, 3])
def test_server_that_dies_as_it_starts_is_explained_however_late_its_caller_looks(project, steps_taken):
    project.configure("[sandbox.small]\ncommand = ['python', '-c', 'import os; print(\"last words\"); os.fork()']")
    runner = project.runner(["small"])
    supervisor = runner._runtime.backend.supervisor
    spec = runner._runtime.catalog.sandboxes["small"].spec
    heard = Mock()
    steps = WorkerPool(supervisor, "again", spec.policy, spec.program, heard).load()

    with pytest.raises(FaultError) as failure:
        for _ in range(steps_taken):
            next(steps).block()
        [worker] = [worker for worker in supervisor.workers() if worker.sandbox == "again"]
        eventually(lambda: worker.link.flush() and worker.is_ending)
        time.sleep(2 * monitor._NEWS_PERIOD)
        waiting.run(steps)

    assert failure.value.fault.culprit == Denial(Action.SUBPROCESS, "")
    assert "last words" in failure.value.fault.output
