"""What a session costs: to start, and to have had."""

import itertools
import subprocess
import sys

from harness import SMALL, make_project, race, repeated, row, within

from hermes_runner import Runner

PER_SESSION = "[sandbox.count]\nper_session = true\n"


def new_session(folder):
    """Each is timed just after a worker has ended, so that both compete with the same tidying up."""
    ids = map(str, itertools.count())
    with Runner(make_project(folder, {"count": "count", "shared": "count"}, PER_SESSION), ["bench"]) as runner:

        def crash():
            assert "SIGABRT" in runner.call("shared", {"crash": 1})

        def after_a_crash():
            crash()
            return repeated(runner.call, 1, "shared", SMALL)()

        def ours():
            crash()
            with runner.session(next(ids)) as session:
                seconds = repeated(session.call, 1, "count", SMALL)()
            runner.call("shared", SMALL)
            return seconds

        times = race({"ours": ours, "the call after a crash": after_a_crash}, 100)
    within("A new session's first call", times, "the call after a crash", 1)


IN_TURN = """
import psutil, sys
from hermes_runner import Runner
with Runner(sys.argv[1], ["bench"]) as runner:
    for n in range(1200):
        assert '"error' not in runner.call("count", {"text": "a b"}, session_id=f"user {n}")
        if n in (199, 1199):
            print(psutil.Process().memory_info().rss / 2**20)
"""


def many_sessions(folder):
    """None is closed: each gives way to a later one. The first 200 bring the runner up to `max_workers`."""
    project = make_project(folder, {"count": "count"}, f"{PER_SESSION}[runner]\nmax_workers = 16\n")
    before, after = map(float, subprocess.check_output([sys.executable, "-c", IN_TURN, project]).split())
    row(
        "The runner's memory after 1,000 sessions in turn",
        f"{after:.1f} MB",
        f"before them, {before:.1f} MB",
        f"{after / before:.2f}×",
        "≤ 1.05×",
        after <= 1.05 * before,
    )
