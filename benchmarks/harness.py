"""What every part of `make bench` uses: a project, interleaved rounds, and the rows of the table."""

import shutil
import statistics
import time

import work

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
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 1:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s"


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
