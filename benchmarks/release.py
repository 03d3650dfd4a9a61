"""The current code beside the last release, each in a process of its own."""

import contextlib
import subprocess
import sys
from pathlib import Path

from harness import make_project, race, within

RELEASE = "32eec1f"
CALLER = """
import sys, time, uuid
from hermes_runner import Runner

def timed(caller, name, times):
    began = time.perf_counter()
    for _ in range(times):
        result = caller.call(name, {"text": "the quick brown fox"})
    assert result == '{"words": 4}', result
    return (time.perf_counter() - began) / times

def first_call(name):
    with runner.session(str(uuid.uuid4())) as session:
        return timed(session, name, 1)

with Runner(sys.argv[1], ["bench"]) as runner:
    for line in sys.stdin:
        name, times = line.split()[0], int(line.split()[1])
        if name == "apart":
            print(sum(first_call(name) for _ in range(times)) / times, flush=True)
        else:
            print(timed(runner, name, times), flush=True)
"""
ROWS = (
    ("Warm `call`", "warm", 3000, 1.15),
    ("`fresh = true`", "fresh", 60, 1.15),
    ("A new session's first call, beside `per_session = true`", "apart", 10, 1),
)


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
            config = "[sandbox.fresh]\nfresh = true\n"
            config += "[sandbox.apart]\nper_session = true" if name == RELEASE else ""
            project = make_project(folder / name, {"warm": "count", "fresh": "count", "apart": "count"}, config)
            command = [python, "-c", CALLER, project]
            caller = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            callers[name] = stack.enter_context(caller)
        for what, tool, times, target in ROWS:
            contestants = {name: asked(caller, tool, times) for name, caller in callers.items()}
            within(what, race(contestants, 25), RELEASE, target)
