"""Many calls at once: where they run, in what order, and how they are called off."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import call, eventually, is_running

COUNTER = "import itertools; numbers = itertools.count()"


def test_workers_are_a_total_spread_over_the_nodes(project, cluster, gate):
    gate.tool(workers=4)
    runner = project.runner(ray=cluster.address)

    with ThreadPoolExecutor(1) as threads:
        batch = threads.submit(runner.call_many, [("gated", {"id": index}) for index in range(40)])
        eventually(lambda: len(gate.entered()) == 4)
        gate.open()
        results = list(map(json.loads, batch.result()))

    assert [result["id"] for result in results] == list(range(40))
    assert sorted(dict(map(gate.place, results)).values()) == ["alpha", "alpha", "beta", "beta"]


def test_sandboxes_that_write_to_one_folder_share_a_node(project, cluster, gate):
    names = [f"writer{index}" for index in range(8)]
    for name in names:
        project.tool(name, "return {'pid': os.getpid(), 'home': os.environ['HOME']}", top="import os")
    project.configure("\n".join(f'[sandbox.{name}]\nwrite = ["out"]' for name in names))
    runner = project.runner(ray=cluster.address)

    assert len({gate.place(call(runner, name))[1] for name in names}) == 1


def test_one_worker_has_one_state_and_takes_a_batch_in_order(project, cluster):
    project.tool("count", "return next(numbers)", top=COUNTER)
    runner = project.runner(ray=cluster.address)
    # Ray sends large arguments another way, so later calls overtake them.
    calls = [("count", {"padding": "x" * (2_000_000 if index % 20 == 5 else 0)}) for index in range(300)]

    assert runner.call_many(calls) == [str(index) for index in range(300)]
    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(lambda _: call(runner, "count"), range(200))) == list(range(300, 500))


def test_a_call_sent_ahead_does_not_stay_behind_a_slow_one(project, cluster, gate):
    gate.tool(workers=2)
    runner = project.runner(ray=cluster.address)
    quick = [("gated", {"id": index, "wait": False}) for index in range(1, 61)]

    with ThreadPoolExecutor(1) as threads:
        batch = threads.submit(runner.call_many, [*quick[:30], ("gated", {"id": 0}), *quick[30:]])
        eventually(lambda: len(gate.entered()) == 61)
        assert not batch.done()
        gate.open()

    assert sorted(gate.entered()) == list(range(61))


def test_a_caller_is_told_busy_but_a_batch_waits(project, cluster, gate):
    gate.tool(workers=1, more='[runner]\nqueue_timeout = "200ms"')
    runner = project.runner(ray=cluster.address)
    runner.call_many([("gated", {"id": 9, "wait": False})] * 5)  # so that calls are sent ahead

    with ThreadPoolExecutor(1) as threads:
        batch = threads.submit(runner.call_many, [("gated", {"id": index}) for index in range(6)])
        eventually(lambda: 0 in gate.entered())
        assert call(runner, "gated", {"id": 7})["error_type"] == "busy"
        gate.open()
        assert [json.loads(result)["id"] for result in batch.result()] == list(range(6))

    assert 7 not in gate.entered()


def test_cancelling_ends_the_worker_and_drops_the_calls_behind_it(project, cluster, gate):
    gate.tool(workers=1)
    runner = project.runner(ray=cluster.address)
    pid = json.loads(runner.call_many([("gated", {"id": 9, "wait": False})] * 5)[-1])["pid"]

    async def start_and_cancel():
        tasks = [asyncio.create_task(runner.acall("gated", {"id": index})) for index in range(6)]
        await asyncio.to_thread(eventually, lambda: 0 in gate.entered())
        for task in reversed(tasks):
            task.cancel()
        await asyncio.wait(tasks)

    asyncio.run(start_and_cancel())

    eventually(lambda: not is_running(pid))
    assert call(runner, "gated", {"id": 8, "wait": False})["id"] == 8
    assert set(gate.entered()) == {9, 0, 8}


def test_closing_cancels_calls_and_ends_workers_and_leaves_no_copy(project, cluster, gate):
    gate.tool(workers=1)
    runner = project.runner(ray=cluster.address)
    pid = call(runner, "gated", {"id": 9, "wait": False})["pid"]

    with ThreadPoolExecutor(1) as threads:
        batch = threads.submit(runner.call_many, [("gated", {"id": index}) for index in range(8)])
        eventually(lambda: 0 in gate.entered())
        runner.close()

    assert {json.loads(result)["error_type"] for result in batch.result()} == {"cancelled"}
    assert call(runner, "gated")["error_type"] == "cancelled"
    assert not is_running(pid)
    assert not list(cluster.folder.rglob("gated.py"))


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_ending_the_driver_ends_its_workers(project, cluster, gate, ending):
    gate.tool(workers=1)
    driver = project.start("run", "-t", "test", "--ray", cluster.address, "--jsonl")
    for arguments in ({"id": 9, "wait": False}, {"id": 0}):
        print(json.dumps({"name": "gated", "arguments": arguments}), file=driver.stdin, flush=True)
    pid = json.loads(driver.stdout.readline())["result"]["pid"]
    eventually(lambda: 0 in gate.entered())

    getattr(driver, ending)()

    eventually(lambda: not is_running(pid) and not cluster.actors("alpha") and not cluster.actors("beta"))
    assert driver.stderr.read() == ""


def test_jsonl_fills_every_worker_and_reads_no_further_than_it_must(project, cluster, gate):
    gate.tool(workers=3)
    driver = project.start("run", "-t", "test", "--ray", cluster.address, "--jsonl")
    written = []

    def write():
        for index in range(400):
            line = {"id": index, "name": "gated", "arguments": {"id": index, "padding": "x" * 10_000}}
            print(json.dumps(line), file=driver.stdin, flush=True)
            written.append(index)
        driver.stdin.close()

    threading.Thread(target=write, daemon=True).start()
    eventually(lambda: len(gate.entered()) == 3, 60)
    eventually(lambda: '"waiting": 9' in project.hermes("runner", "status", "--json").stdout)
    assert len(written) < 50
    gate.open()

    assert [json.loads(line)["result"]["id"] for line in driver.stdout] == list(range(400))
    assert driver.wait() == 0
