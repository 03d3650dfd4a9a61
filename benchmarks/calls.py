"""The cost of one call."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import peers
import work
from harness import SMALL, faster, make_project, race, repeated, row, shown, within

from hermes_runner import Runner


def warm(folder):
    with (
        peers.raw_pipe() as pipe,
        peers.pools() as pools,
        Runner(make_project(folder, {"count": "count"}), ["bench"]) as runner,
    ):
        times = race(
            {"ours": repeated(runner.call, 5000, "count", SMALL), "raw pipe": repeated(pipe, 5000, SMALL)}
            | {name: repeated(pool, 500, work.count, SMALL) for name, pool in pools.items()}
        )
    faster("Warm `call`", times, min(pools, key=times.get), 1)
    within("Warm `call`", times, "raw pipe", 4)


def warm_async(folder):
    def on_a_loop(start_call, times):
        async def calls():
            began = time.perf_counter()
            for _ in range(times):
                assert await start_call() == work.count(SMALL)
            return (time.perf_counter() - began) / times

        return lambda: asyncio.run(calls())

    with ProcessPoolExecutor(1) as pool, Runner(make_project(folder, {"count": "count"}), ["bench"]) as runner:
        ours = on_a_loop(lambda: runner.acall("count", SMALL), 2000)
        theirs = on_a_loop(lambda: asyncio.get_running_loop().run_in_executor(pool, work.count, SMALL), 500)
        faster("Warm `acall`", race({"ours": ours, "run_in_executor": theirs}), "run_in_executor", 2)


def fresh(folder):
    make_project(folder, {"count": "count"}, "[sandbox.count]\nfresh = true")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", peers.RAW_FORK], **pipes) as forker,
        Runner(folder, ["bench"]) as runner,
    ):

        def raw_fork():
            print(100, file=forker.stdin, flush=True)
            return float(forker.stdout.readline()) / 100

        sandlock = repeated(peers.sandlock_call(folder), 3, SMALL)
        times = race({"ours": repeated(runner.call, 100, "count", SMALL), "raw fork": raw_fork, "sandlock": sandlock})
    faster("`fresh = true`", times, "sandlock", 20)
    within("`fresh = true`", times, "raw fork", 8)


def large(folder):
    half, five = ({"text": "a word, " * (size // 8)} for size in (512 << 10, 5120 << 10))
    with peers.pools() as pools, Runner(make_project(folder, {"echo": "echo"}), ["bench"], output="8MB") as runner:
        times = race(
            {"512 KB": repeated(runner.call, 30, "echo", half), "5 MB": repeated(runner.call, 5, "echo", five)}
            | {name: repeated(pool, 30, work.echo, half) for name, pool in pools.items()}
            | {f"{name} at 5 MB": repeated(pool, 3, work.echo, five) for name, pool in pools.items()}
        )
    within("512 KB in and out", times, min(pools, key=times.get), 0.8, ours="512 KB")
    within("5 MB in and out", times, "512 KB", 12, ours="5 MB")
    peer = min(pools, key=lambda name: times[f"{name} at 5 MB"])
    seconds = times[f"{peer} at 5 MB"]
    row(
        f"The same for {peer}", shown(seconds), f"512 KB, {shown(times[peer])}", f"{seconds / times[peer]:.2f}× as long"
    )


def after_a_crash(folder):
    with Runner(make_project(folder, {"count": "count"}), ["bench"]) as runner:

        def ours():
            assert "SIGABRT" in runner.call("count", {"crash": 1})
            return repeated(runner.call, 1, "count", SMALL)()

        importing = f"import tools; tools.__path__.append({str(folder / 'tools')!r}); import tools.count"
        times = race(
            {"ours": ours, "new Python": repeated(subprocess.check_call, 1, [sys.executable, "-c", importing])}, 60
        )
    faster("The call after a crash", times, "new Python", 3)


PATTERNED = """
import os
from tools.registry import registry

for n in range(100):
    text = {{"type": "string", **({{"pattern": f"^[a-z ]{{{{1,{{n + 20}}}}}}$"}} if {has_pattern} else {{}})}}
    schema = {{"name": f"{name}{{n}}", "parameters": {{"type": "object", "properties": {{"text": text}}}}}}
    registry.register(f"{name}{{n}}", "bench", schema, lambda args: os.abort() if "crash" in args else "{{{{}}}}")
"""


def patterns(folder):
    names = ("plain", "patterned")
    make_project(folder, {}, listed=[f"{name}{n}" for name in names for n in range(100)])
    for name in names:
        (folder / f"tools/{name}.py").write_text(PATTERNED.format(name=name, has_pattern=name == "patterned"))
    with Runner(folder, ["bench"]) as runner:

        def after_crashing(name):
            assert "SIGABRT" in runner.call(name, {"crash": 1})
            return repeated(runner.call, 1, name, SMALL)()

        contestants = {"ours": lambda: after_crashing("patterned0"), "none": lambda: after_crashing("plain0")}
        within("The call after a crash, 100 tools with a `pattern`", race(contestants, 40), "none", 2)


def full_home(folder):
    make_project(folder, {"full": "fill_then_spin", "empty": "fill_then_spin"})
    with Runner(folder, ["bench"]) as runner:
        for _ in range(12):
            assert runner.call("full", {"n": 5000}) == "{}"
        contestants = {"ours": repeated(runner.call, 500, "full", {}), "empty": repeated(runner.call, 500, "empty", {})}
        within("A 1 ms call, with 60,000 files in its home", race(contestants), "empty", 1.1)
