"""The current code beside the last release, each in a process of its own."""

import contextlib
import subprocess
import sys
from pathlib import Path

from harness import make_project, race, within

RELEASE = "32eec1f"
CALLER = """
import sys, time
from hermes_runner import Runner
with Runner(sys.argv[1], ["bench"]) as runner:
    for line in sys.stdin:
        name, times = line.split()
        began = time.perf_counter()
        for _ in range(int(times)):
            result = runner.call(name, {"text": "the quick brown fox"})
        assert result == '{"words": 4}', result
        print((time.perf_counter() - began) / int(times), flush=True)
"""


def install_release(folder):
    """Returns its Python."""
    source, python = folder / "source", folder / "venv/bin/python"
    source.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "--extract", "--directory", source], input=archive, check=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.check_call([*uv, "venv", "--python", sys.executable, folder / "venv"])
    subprocess.check_call([*uv, "pip", "install", "--compile-bytecode", "--python", python, source])
    return python


def asked(caller, name, times):
    def contestant():
        print(name, times, file=caller.stdin, flush=True)
        return float(caller.stdout.readline())

    return contestant


def against_release(folder):
    pythons = {"ours": sys.executable, RELEASE: install_release(folder / "release")}
    with contextlib.ExitStack() as stack:
        callers = {}
        for name, python in pythons.items():
            project = make_project(folder / name, {"warm": "count", "fresh": "count"}, "[sandbox.fresh]\nfresh = true")
            command = [python, "-c", CALLER, project]
            caller = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            callers[name] = stack.enter_context(caller)
        for what, tool, times in (("Warm `call`", "warm", 3000), ("`fresh = true`", "fresh", 60)):
            within(
                what, race({name: asked(caller, tool, times) for name, caller in callers.items()}, 25), RELEASE, 1.15
            )
