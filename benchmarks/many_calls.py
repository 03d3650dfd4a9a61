"""Many calls at once."""

import asyncio
import time

import psutil
import work
from harness import SMALL, faster, make_project, race, repeated, row, within

from hermes_runner import Runner


def parallel(folder):
    make_project(folder, {"one": "burn", "two": "burn"}, "[sandbox.two]\nworkers = 2")
    with Runner(folder, ["bench"]) as runner:
        batch = {name: repeated(runner.call_many, 1, [(name, {"n": 1_000_000})] * 20) for name in ("one", "two")}
        faster("CPU-bound, 2 workers", race({"ours": batch["two"], "1 worker": batch["one"]}, 9), "1 worker", 1.8)


def side_by_side(folder):
    def all_at_once(start_call):
        async def calls():
            began = time.perf_counter()
            results = await asyncio.gather(*(start_call() for _ in range(200)))
            assert set(results) == {"{}"}, results
            return time.perf_counter() - began

        return lambda: asyncio.run(calls())

    make_project(folder, {"nap": "nap"}, "[sandbox.nap]\nconcurrency = 200")
    with Runner(folder, ["bench"]) as runner:
        ours = all_at_once(lambda: runner.acall("nap", SMALL))
        times = race({"ours": ours, "asyncio": all_at_once(lambda: work.nap(SMALL))})
        [worker] = runner.status()["workers"]
        megabytes = psutil.Process(worker["pid"]).memory_info().rss / 2**20
    within("200 calls of 100 ms at once", times, "asyncio", 1.5)
    row("Their one worker's RSS", f"{megabytes:.0f} MB", "", "", "< 30 MB", megabytes < 30)


def overload(folder):
    """Calls arrive at 1.33 times the rate that can be served, and each client gives up after a second."""
    concurrency, seconds = 8, 10
    capacity = concurrency / work.NAP

    async def clients(runner):
        began, calls = time.perf_counter(), []
        while (elapsed := time.perf_counter() - began) < seconds:
            while len(calls) < elapsed * capacity * 1.33:
                calls.append(asyncio.create_task(asyncio.wait_for(runner.acall("nap", SMALL), 1)))
            await asyncio.sleep(0.002)
        answered = sum(call.done() and not call.exception() and call.result() == "{}" for call in calls)
        await asyncio.gather(*calls, return_exceptions=True)
        return answered / seconds

    make_project(folder, {"nap": "nap"}, f"[sandbox.nap]\nconcurrency = {concurrency}")
    with Runner(folder, ["bench"]) as runner:
        rate = asyncio.run(clients(runner))
    share = rate / capacity
    row(
        "Overloaded by a third",
        f"{rate:.0f} a second",
        f"capacity, {capacity:.0f}",
        f"{share:.0%}",
        "≥ 85%",
        share >= 0.85,
    )
