"""The Python API: results, state, and sharing a runner."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support import call, eventually, is_running

# A call that says it has begun, and ends when the test lets it.
GATED = """
import os, pathlib, time
gates = pathlib.Path("gates")
(gates / f"began-{args['id']}").write_text(str(os.getpid()))
end = time.monotonic() + 60
while not (gates / "open").exists() and time.monotonic() < end:
    time.sleep(0.005)
return {"id": args["id"], "pid": os.getpid(), "at": time.monotonic()}
"""


class Gates:
    def __init__(self, project, more=""):
        self.folder = project.path / "gates"
        project.tool("gated", GATED)
        project.configure(f"[sandbox.gated]\nwrite = ['gates']\n{more}")

    def pid_of(self, call_id):
        file = self.folder / f"began-{call_id}"
        return int(eventually(lambda: file.exists() and file.read_text()))

    def open(self):
        (self.folder / "open").touch()


@pytest.mark.core
@pytest.mark.parametrize(
    ("returned", "text"),
    [
        ("""' {"a" :1.50, "b":"é"}\\n'""", ' {"a" :1.50, "b":"é"}\n'),
        ("{'a': (1, '汉')}", '{"a": [1, "汉"]}'),
        ("'done'", '{"result": "done"}'),
        ("''", '{"result": ""}'),
        ("""'{"x": NaN}'""", '{"result": "{\\"x\\": NaN}"}'),
        ("{'x': '\\ud800'}", '{"x": "\\ud800"}'),
    ],
)
def test_result_is_strict_json_and_json_passes_untouched(project, returned, text):
    project.tool("subject", f"return {returned}")

    assert project.runner().call("subject") == text


def test_parent_holds_schemas_and_runs_no_tool_code(project):
    project.tool("subject", "return [os.getpid()]", top="import os, colorsys", parameters={"type": "object"})
    runner = project.runner()

    offered = {**runner.registry.get_schema("subject"), "parameters": {"type": "object", "properties": {}}}
    assert runner.definitions() == [{"type": "function", "function": offered}]
    assert runner.registry.get_entry("subject").handler is None
    assert "tools.subject" not in sys.modules
    assert json.loads(runner.registry.dispatch("subject", {})) == call(runner, "subject") != [os.getpid()]


def test_module_state_lasts_between_calls(project):
    project.tool(
        "counter",
        "seen.append(1); await asyncio.sleep(0); return [len(seen)]",
        top="import asyncio\nseen = []",
        is_async=True,
    )
    runner = project.runner()

    assert [call(runner, "counter") for _ in range(3)] == [[1], [2], [3]]


@pytest.mark.core
@pytest.mark.skipif("t" in sys.abiflags, reason="free-threaded Python's allocator keeps freed blocks, in any program")
def test_worker_gives_back_the_memory_of_large_calls(project):
    project.tool("echo", "return {**args, 'pid': os.getpid()}", top="import os")
    runner = project.runner(output="8MB")
    worker = psutil.Process(call(runner, "echo")["pid"])
    before = worker.memory_info().rss

    for _ in range(3):
        assert len(call(runner, "echo", {"text": "a" * 5_000_000})["text"]) == 5_000_000

    eventually(lambda: worker.memory_info().rss < before + 2_000_000)


@pytest.mark.core
def test_numpy_works_under_the_default_limits(project):
    project.tool("matrix", "a = numpy.ones((500, 500)); return [float((a @ a).sum())]", top="import numpy")

    assert call(project.runner(), "matrix") == [500.0**3]


@pytest.mark.core
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ('{"n": ', "not JSON"),
        ("[1]", "must be a JSON object"),
        ({"n": "five"}, "at $.n, 'five' is not of type 'integer' (rule: type)"),
        ({}, "'n' is a required property"),
        ({"n": float("nan")}, "not JSON"),
        ({"n": object()}, "not JSON"),
        ({"n": 1, "text": "x" * 5000}, "4KB input limit"),
    ],
)
def test_invalid_arguments_say_what_is_wrong(project, arguments, said):
    project.tool("subject", parameters={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})

    result = call(project.runner(input="4KB"), "subject", arguments)

    assert result["error_type"] == "invalid_arguments"
    assert said in result["error"]


@pytest.mark.parametrize("name", ["subjet", "", None, 5, ["subject"], "\ud800" * 5000])
def test_unknown_tool_is_a_result_whatever_the_model_sent(project, name):
    project.tool("subject")

    text = project.runner().call(name, {})

    assert json.loads(text)["error_type"] == "unknown_tool"
    assert "subject" in text
    assert len(text.encode()) < 4096


@pytest.mark.core
def test_call_many_runs_side_by_side_and_keeps_order(project):
    gates = Gates(project, "workers = 3")
    project.tool("echo")
    runner = project.runner()
    calls = [("gated", {"id": 0}), ("echo", {"id": 1}), ("gated", {"id": 2}), ("nope", {}), ("gated", {"id": 4})]

    with ThreadPoolExecutor() as threads:
        results = threads.submit(runner.call_many, calls)
        assert len({gates.pid_of(call_id) for call_id in (0, 2, 4)}) == 3
        gates.open()

    assert [json.loads(text).get("id") for text in results.result()] == [0, 1, 2, None, 4]
    assert runner.call_many([]) == []


def test_workers_grow_only_on_demand(project):
    project.tool("pid", "import os; return [os.getpid()]")
    project.configure("[sandbox.pid]\nworkers = 4")
    runner = project.runner()

    assert len({runner.call("pid") for _ in range(10)}) == 1


@pytest.mark.core
def test_threads_and_tasks_share_one_queue_in_order_of_arrival(project):
    gates = Gates(project)
    runner = project.runner()
    pool = runner._runtime.catalog.tools["gated"].sandbox.pool

    with ThreadPoolExecutor(7) as threads:
        calls = []
        for number in range(7):
            as_task = lambda *call: asyncio.run(runner.acall(*call))  # noqa: E731
            calls.append(threads.submit(as_task if number % 2 else runner.call, "gated", {"id": number}))
            gates.pid_of(0)
            eventually(lambda: pool.backlog.calls == len(calls) - 1)
        gates.open()

    times = [json.loads(done.result())["at"] for done in calls]
    assert times == sorted(times)


@pytest.mark.slow
def test_waiting_in_the_queue_uses_none_of_the_timeout(project):
    project.tool("slow", "import time; time.sleep(0.4); return args")
    runner = project.runner(timeout=2)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: call(runner, "slow", {"n": n}), range(8))) == [{"n": n} for n in range(8)]


def test_slow_sandbox_delays_no_other_and_its_queue_times_out(project):
    gates = Gates(project, "[runner]\nqueue_timeout = '200ms'")
    project.tool("echo")
    runner = project.runner()

    with ThreadPoolExecutor() as threads:
        threads.submit(runner.call, "gated", {"id": 0})
        gates.pid_of(0)
        assert call(runner, "echo", {"a": 1}) == {"a": 1}
        assert call(runner, "gated", {"id": 1})["error_type"] == "busy"
        gates.open()

    assert not (gates.folder / "began-1").exists()


def test_idle_workers_past_the_cap_are_retired_oldest_first(project):
    for name in "abc":
        project.tool(name, "import os; return [os.getpid()]")
    project.configure("[runner]\nmax_workers = 2")
    runner = project.runner()

    [a], [b], [c] = (call(runner, name) for name in "abc")

    eventually(lambda: not is_running(a))
    assert (call(runner, "b"), call(runner, "c")) == ([b], [c])


@pytest.mark.core
def test_cancelling_a_task_kills_its_worker(project):
    gates = Gates(project)
    runner = project.runner()

    async def cancel():
        task = asyncio.create_task(runner.acall("gated", {"id": 0}))
        pid = await asyncio.to_thread(gates.pid_of, 0)
        task.cancel()
        await asyncio.wait([task])
        return pid, task.cancelled()

    pid, cancelled = asyncio.run(cancel())

    assert cancelled
    eventually(lambda: not is_running(pid))
    gates.open()
    assert call(runner, "gated", {"id": 1})["id"] == 1


@pytest.mark.core
def test_close_cancels_running_waiting_and_later_calls(project):
    gates = Gates(project)
    before = psutil.Process().children(recursive=True)
    runner = project.runner()

    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(call, runner, "gated", {"id": 0}) for _ in range(2)]
        gates.pid_of(0)
        runner.close()

    assert [done.result()["error_type"] for done in calls] == ["cancelled"] * 2
    assert call(runner, "gated", {"id": 1})["error_type"] == "cancelled"
    assert set(psutil.Process().children(recursive=True)) <= set(before)


def test_call_that_reached_a_worker_is_never_sent_again(project):
    project.tool("once", "open('out/runs', 'a').write('x'); import os; os.kill(os.getpid(), 9)")
    project.configure("[sandbox.once]\nwrite = ['out']")

    assert call(project.runner(), "once")["error_type"] == "crashed"
    assert (project.path / "out/runs").read_text() == "x"


def test_file_that_fails_at_import_is_retried_with_back_off(project):
    project.tool("flaky", top="open('out/imports', 'a').write('x')\nopen('out/ready')")
    project.configure("[sandbox.flaky]\nwrite = ['out']")
    runner = project.runner()

    assert {call(runner, "flaky")["error_type"] for _ in range(200)} == {"load_failed"}
    assert len((project.path / "out/imports").read_text()) < 10

    project.write("out/ready", "")
    eventually(lambda: call(runner, "flaky") == {})
    assert len(runner.definitions()) == 1


def test_call_whose_worker_was_killed_part_way_through_reading_it_goes_to_another(project):
    body = """
        if "arm" in args:
            serve.readv = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        return {"size": len(args.get("text", ""))}
    """
    project.tool("subject", body, top="import os, signal\nfrom hermes_sandbox.worker import serve")
    runner = project.runner()
    assert call(runner, "subject", {"arm": True}) == {"size": 0}

    assert call(runner, "subject", {"text": "x" * 500_000}) == {"size": 500_000}
