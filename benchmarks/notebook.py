"""`execute_code`, beside a Jupyter kernel, which is unconfined, and Monty, which runs a subset of Python."""

import contextlib
import functools
import itertools
import json
import subprocess
import time

import psutil
from harness import SMALL, faster, make_project, race, repeated, row, shown, within

from hermes_runner import Runner

CELL = "total = sum(range(10))\ntotal + 1"
TOOL_CALLS = 500


@contextlib.contextmanager
def kernel():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)

    def run(code):
        assert client.execute_interactive(code, output_hook=lambda _: None)["content"]["status"] == "ok"

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@contextlib.contextmanager
def monty():
    from pydantic_monty import Monty

    with Monty() as pool, pool.checkout() as session:
        yield session.feed_run


@contextlib.contextmanager
def ours(runner, id):
    with runner.session(id) as session:
        yield lambda code: session.call("execute_code", {"code": code})


def first_cell(start):
    """A contestant. Ending the session isn't timed, and is over before the next begins."""

    def contestant():
        began = time.perf_counter()
        with start() as run:
            repeated(run, 1, CELL)()
            seconds = time.perf_counter() - began
        time.sleep(0.1)
        return seconds

    return contestant


def tool_call(run):
    return repeated(run, 1, f"for _ in range({TOOL_CALLS}): count(**{SMALL})")() / TOOL_CALLS


def tool_call_in_monty():
    """Each round has a new session, since one may make only 1,000 calls."""
    with monty() as run:
        return tool_call(functools.partial(run, external_lookup={"count": lambda text: {"words": len(text.split())}}))


def beside_monty(what, times):
    ratio = times["ours"] / times["Monty"]
    row(what, shown(times["ours"]), f"Monty, {shown(times['Monty'])}", f"{ratio:.2f}× as long")


def execute_code(folder):
    ids = map(str, itertools.count())
    with Runner(make_project(folder, {"count": "count"}), ["bench", "code_execution"]) as runner:
        starts = {"ours": lambda: ours(runner, next(ids)), "ipykernel": kernel, "Monty": monty}
        times = race({name: first_cell(start) for name, start in starts.items()}, 11)
        faster("A new session's first cell", times, "ipykernel", 25)
        beside_monty("The same", times)

        with ours(runner, "warm") as run, kernel() as in_kernel, monty() as in_monty:
            runs = {"ours": (run, 500), "ipykernel": (in_kernel, 30), "Monty": (in_monty, 500)}
            times = race({name: repeated(function, count, CELL) for name, (function, count) in runs.items()})
            faster("A small cell", times, "ipykernel", 15)
            beside_monty("The same", times)

            run("from hermes_tools import count")
            direct = repeated(runner.call, TOOL_CALLS, "count", SMALL)
            times = race({"ours": lambda: tool_call(run), "`Runner.call`": direct, "Monty": tool_call_in_monty})
            within("A tool call from code", times, "`Runner.call`", 3)
            beside_monty("The same, where Monty's tool is unconfined", times)

        with ours(runner, "idle") as run:
            worker = psutil.Process(int(json.loads(run("import os; os.getpid()"))["output"]))
            megabytes = sum(process.memory_full_info().uss for process in (worker, worker.parent())) / 2**20
        row("An idle session's own memory (USS)", f"{megabytes:.1f} MB", "", "", "< 10 MB", megabytes < 10)
