"""The request with which the runner asks a worker which of its tools are available."""

import json

from hermes_runner.protocol.requests import CheckAvailability
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.waiting import run
from support import call

TOOLS = """
import os
from tools.registry import registry

def check():
    if reason := os.environ.get("TROUBLE"):
        raise OSError(reason)
    return True

os.environ["TROUBLE"] = "down"
registry.register("flaky", "test", {"name": "flaky"}, lambda args: {}, check_fn=check)
registry.register("set_trouble", "test", {"name": "set_trouble"}, lambda args: [os.environ.update(args)])
"""


def test_worker_checks_every_tool_afresh_and_calls_follow(project):
    project.write("tools/service.py", TOOLS)
    project.list("flaky", "set_trouble")
    runner = project.runner()
    tool = runner._runtime.catalog.tools["set_trouble"]

    def reasons():
        return json.loads(run(tool.sandbox.pool.call(Call("", CheckAvailability(), tool.limits))).result())

    assert reasons() == {"flaky": "its check_fn raised OSError: down", "set_trouble": ""}
    call(runner, "set_trouble", {"TROUBLE": ""})
    assert reasons() == {"flaky": "", "set_trouble": ""}
    assert call(runner, "flaky") == {}
    call(runner, "set_trouble", {"TROUBLE": "x" * 900})
    assert len(reasons()["flaky"]) == 500
    assert call(runner, "flaky")["error_type"] == "unavailable"
