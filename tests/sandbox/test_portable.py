"""Systems other than Linux, imitated: their code runs here, on this kernel."""

import json

import pytest

from hermes_sandbox.platform import PORTABLE_VARIABLE

BODY = """
import os, time
if args["do"] == "crash":
    os.abort()
if args["do"] == "hang":
    time.sleep(10)
if args["do"] == "grow":
    held = b"x" * (200 << 20)
    time.sleep(10)
return {"did": args["do"]}
"""


def run(project, action):
    arguments = ("run", "--toolset", "test", "--call", "subject", "--args", json.dumps({"do": action}))
    return project.hermes(*arguments, env={PORTABLE_VARIABLE: "1"})


@pytest.mark.slow
def test_nothing_runs_unless_best_effort_is_chosen(project):
    project.tool("subject", BODY)
    done = run(project, "nothing")

    assert done.returncode != 0
    assert "did" not in done.stdout
    assert "best-effort" in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "timeout", "expected"),
    [("nothing", 8, None), ("crash", 8, "crashed"), ("hang", 0.5, "timeout"), ("grow", 8, "memory_limit")],
)
def test_best_effort_still_has_crash_isolation_and_limits(project, action, timeout, expected):
    project.tool("subject", BODY)
    project.configure(f"[runner]\nconfinement = 'best-effort'\n[sandbox.subject]\ntimeout = {timeout}\nmemory = '96MB'")
    result = json.loads(run(project, action).stdout)

    assert result.get("error_type") == expected
    assert expected or result == {"did": "nothing"}
