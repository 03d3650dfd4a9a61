"""What a session costs: to start, and to have had."""

import asyncio
import itertools
import subprocess
import sys
import time

from harness import SMALL, make_project, race, repeated, row, within

from hermes_runner import Runner


def new_session(folder):
    """Each is timed just after a worker has ended, so that both compete with the same tidying up."""
    ids = map(str, itertools.count())
    with Runner(make_project(folder, {"count": "count", "shared": "count"}), ["bench"]) as runner:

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
    project = make_project(folder, {"count": "count"}, "[runner]\nmax_workers = 16\n")
    before, after = map(float, subprocess.check_output([sys.executable, "-c", IN_TURN, project]).split())
    row(
        "The runner's memory after 1,000 sessions in turn",
        f"{after:.1f} MB",
        f"before them, {before:.1f} MB",
        f"{after / before:.2f}×",
        "≤ 1.05×",
        after <= 1.05 * before,
    )


def waiting_sessions(folder):
    """Every call is made at once, so nearly all wait for a place under `max_workers`."""
    project = make_project(folder, {"count": "count"}, "[runner]\nmax_workers = 8\n")
    ids = map(str, itertools.count())

    async def crowd(size):
        began = time.perf_counter()
        results = await asyncio.gather(*(runner.acall("count", SMALL, session_id=next(ids)) for _ in range(size)))
        assert '"error' not in str(results)
        return time.perf_counter() - began

    with Runner(project, ["bench"]) as runner:
        times = race({"ours": lambda: asyncio.run(crowd(1500)), "150": lambda: asyncio.run(crowd(150))}, 1)
    within("1,500 sessions that wait at once", times, "150", 12)
