"""The cost of starting a runner, and of keeping one."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
from harness import SMALL, TOOL, make_project, race, repeated, row, within

from hermes_runner import Runner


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


def locked(folder):
    hermes = Path(sys.executable).with_name("hermes")
    call = [hermes, "run", "--isolate", "--toolset", "bench", "--call", "t0", "--args", json.dumps(SMALL), "--project"]
    commands = {}
    for name, files in {"ours": 300, "one file": 1}.items():
        project = make_project(folder / str(files), dict.fromkeys((f"t{n}" for n in range(files)), "count"))
        subprocess.check_output([hermes, "tools", "lock", "--project", project])
        commands[name] = repeated(subprocess.check_output, 1, [*call, project])
    within("Cold `--call`, 300 locked files in the toolset", race(commands, 11), "one file", 2)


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
