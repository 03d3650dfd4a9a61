"""`make bench`: ours beside its peers, interleaved in one run. `local.py [PART...]` runs only some parts.

Ours is confined, validated, limited and logged, as by default. A figure is the median of several rounds.
"""

import asyncio
import compileall
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import peers
import psutil
import work

from hermes_runner import Runner
from hermes_runner.project.discovery import BUILTIN_PROJECT

SMALL = {"text": "the quick brown fox"}
TOOL = """
import os
from tools import work
from tools.registry import registry

parameters = {{"type": "object", "properties": {{"text": {{"type": "string"}}, "n": {{"type": "integer"}}}}}}
handler = lambda args: os.abort() if "crash" in args else work.{function}(args)
registry.register("{name}", "bench", {{"name": "{name}", "parameters": parameters}}, handler)
"""


def make_project(folder, functions, configuration="", listed=None):
    """`functions` maps each tool to the function of `work` that it runs."""
    (folder / "tools").mkdir(parents=True)
    shutil.copy(work.__file__, folder / "tools")
    for name, function in functions.items():
        (folder / f"tools/{name}.py").write_text(TOOL.format(name=name, function=function))
    (folder / "toolsets.py").write_text(f"TOOLSETS = {{'bench': {{'tools': {listed or [*functions]}}}}}")
    (folder / "hermes.toml").write_text(configuration)
    return folder


def repeated(function, times, *arguments):
    """A contestant: a function that gives the seconds for one call."""

    def contestant():
        began = time.perf_counter()
        for _ in range(times):
            result = function(*arguments)
        seconds = (time.perf_counter() - began) / times
        assert '"error' not in str(result)[:100], result
        return seconds

    return contestant


def race(contestants, rounds=15):
    results = {name: [] for name in contestants}
    for _ in range(rounds + 1):
        for name, contestant in contestants.items():
            results[name].append(contestant())
    return {name: statistics.median(seconds[1:]) for name, seconds in results.items()}  # the first warms up


def shown(seconds):
    return (
        f"{seconds * 1e6:.0f} µs"
        if seconds < 1e-3
        else f"{seconds * 1e3:.3g} ms"
        if seconds < 1
        else f"{seconds:.3g} s"
    )


def row(what, ours, peer, result, target="", met=None):
    verdict = {True: "yes", False: "**no**", None: ""}[met]
    print(f"| {what} | {ours} | {peer} | {result} | {target} | {verdict} |", flush=True)


def faster(what, times, peer, target, ours="ours"):
    ratio = times[peer] / times[ours]
    row(
        what,
        shown(times[ours]),
        f"{peer}, {shown(times[peer])}",
        f"{ratio:.2f}× faster",
        f"≥ {target}×",
        ratio >= target,
    )


def within(what, times, peer, target, ours="ours"):
    ratio = times[ours] / times[peer]
    row(
        what,
        shown(times[ours]),
        f"{peer}, {shown(times[peer])}",
        f"{ratio:.2f}× as long",
        f"≤ {target}×",
        ratio <= target,
    )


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
    faster("Warm `call`", times, min(pools, key=times.get), 4)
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
    faster("512 KB in and out", times, min(pools, key=times.get), 1, ours="512 KB")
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


def cold(folder):
    alone = make_project(folder / "alone", {"count": "count"})
    crowded = make_project(
        folder / "crowded", dict.fromkeys(["count", *(f"t{n}" for n in range(200))], "count"), listed=["count"]
    )
    (crowded / "tools/t0.py").write_text("import time; time.sleep(60)" + TOOL.format(name="t0", function="count"))
    (crowded / "toolsets.py").write_text(
        (crowded / "toolsets.py").read_text() + f"\nTOOLSETS['rest'] = {{'tools': {[f't{n}' for n in range(200)]}}}"
    )
    hermes = [Path(sys.executable).with_name("hermes"), "run", "--isolate", "--args", json.dumps(SMALL), "--project"]
    commands = {
        "imports": [sys.executable, "-c", "import click, jsonschema, msgpack, psutil"],
        "built-in": [*hermes, folder, "--toolset", "text_processing", "--call", "word_count"],
        "alone": [*hermes, alone, "--toolset", "bench", "--call", "count"],
        "crowded": [*hermes, crowded, "--toolset", "bench", "--call", "count"],
    }
    times = race({name: repeated(subprocess.check_output, 1, command) for name, command in commands.items()}, 21)
    within("Cold `--call`, `text_processing`", times, "imports", 1.5, ours="built-in")
    within("Cold `--call`, a project's tool", times, "imports", 1.5, ours="alone")
    within("The same, beside 200 other files", times, "alone", 2, ours="crowded")


def parallel(folder):
    make_project(folder, {"one": "burn", "two": "burn"}, "[sandbox.two]\nworkers = 2")
    with Runner(folder, ["bench"]) as runner:
        batch = {name: repeated(runner.call_many, 1, [(name, {"n": 1_000_000})] * 20) for name in ("one", "two")}
        faster("CPU-bound, 2 workers", race({"ours": batch["two"], "1 worker": batch["one"]}, 9), "1 worker", 1.8)


def idle(folder):
    names, me, seconds = [f"t{n}" for n in range(50)], psutil.Process(), 10
    with Runner(make_project(folder, dict.fromkeys(names, "count")), ["bench"]) as runner:
        runner.call_many([(name, SMALL) for name in names])
        time.sleep(1)
        before = time.process_time()
        time.sleep(seconds)
        share = (time.process_time() - before) / seconds
        keepers = [p for p in me.children(recursive=True) if p.ppid() == runner.status()["launcher"]]
        worker, keeper = (
            max(process.memory_full_info().uss for process in group) / 2**20
            for group in ([keeper.children()[0] for keeper in keepers], keepers)
        )
    row(
        "An idle worker's USS",
        f"{worker:.1f} MB, and its keeper's {keeper:.1f}",
        "",
        "",
        "≤ 8 MB",
        worker + keeper <= 8,
    )
    row("The runner's CPU, 50 idle workers", f"{share:.2%} of a core", "", "", "< 1%", share < 0.01)


STARTING = """
import psutil, sys, time
from hermes_runner import Runner
began = time.perf_counter()
with Runner(sys.argv[1], ["bench"]) as runner:
    print(time.perf_counter() - began, psutil.Process().memory_info().rss / 2**20, len(runner.definitions()))
"""


def scale(folder):
    megabytes = {}

    def starting(files):
        project = make_project(folder / str(files), dict.fromkeys((f"t{n}" for n in range(files)), "count"))

        def contestant():
            seconds, size, tools = subprocess.check_output([sys.executable, "-c", STARTING, project]).split()
            assert int(tools) == files
            megabytes[files] = float(size)
            return float(seconds)

        return contestant

    within("Start-up, 1,000 tool files", race({"ours": starting(1000), "100 files": starting(100)}, 5), "100 files", 10)
    large, small = megabytes[1000], megabytes[100]
    row(
        "The runner's memory then",
        f"{large:.0f} MB",
        f"100 files, {small:.0f} MB",
        f"{large / small:.2f}×",
        "≤ 10×",
        large <= 10 * small,
    )


def main(chosen):
    # An editable installation has no bytecode yet, and its peers do.
    for package in ("hermes_runner", "sandbox", "tools"):
        compileall.compile_dir(BUILTIN_PROJECT / package, quiet=1)
    print("| Work | Ours | Peer | Result | Target | Met |\n|---|---|---|---|---|---|")
    for part in (warm, warm_async, fresh, large, after_a_crash, cold, parallel, idle, scale):
        if not chosen or part.__name__ in chosen:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                os.environ["HERMES_RUNNER_HOME"] = f"{folder}/state"
                part(Path(folder).resolve() / "project")


if __name__ == "__main__":
    main(sys.argv[1:])
