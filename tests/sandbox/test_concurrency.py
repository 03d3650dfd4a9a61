"""`concurrency`: calls side by side in one worker, each with its own deadline, result and denials."""

import asyncio
import contextlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hermes_runner import ConfigError
from hermes_sandbox.parent import scheduler
from support import call, eventually, is_running

SOURCE = """
import asyncio, ctypes, os, socket, threading, time
from pathlib import Path
from hermes_runner import progress
from tools.registry import registry

def begin(args):
    if "id" in args:
        with open(f"gates/began-{args['id']}", "a") as file:
            file.write(f"{os.getpid()} ")
    return time.monotonic() + 30

def is_shut(args, end):
    return "id" in args and not os.path.exists("gates/open") and time.monotonic() < end

def outcome(args):
    names = dict(globals(), **args)
    exec(args.get("code", ""), names)
    return {"id": args.get("id"), "pid": os.getpid(), "value": names.get("value")}

async def on_loop(args):
    end = begin(args)
    try:
        while is_shut(args, end):
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        Path(f"gates/cancelled-{args['id']}").touch()
        raise
    return outcome(args)

def on_thread(args):
    end = begin(args)
    while is_shut(args, end):
        time.sleep(0.01)
    return outcome(args)

registry.register("on_loop", "test", {"name": "on_loop"}, on_loop)
registry.register("on_thread", "test", {"name": "on_thread"}, on_thread)
registry.register("hasty_loop", "test", {"name": "hasty_loop"}, on_loop)
registry.register("hasty_thread", "test", {"name": "hasty_thread"}, on_thread)
registry.register("wrapped", "test", {"name": "wrapped"}, lambda args: on_loop(args))
"""
KINDS = ["on_loop", "on_thread", "wrapped"]


class Shared:
    """A call with an `id` says that it has begun, and goes on when the test opens the gate."""

    def __init__(self, project, threads):
        self.project, self.threads, self.gates = project, threads, project.path / "gates"
        project.write("tools/shared.py", SOURCE)
        project.list(*KINDS, "hasty_loop", "hasty_thread")

    def start(self, more="concurrency = 8"):
        hasty = "[tool.hasty_loop]\ntimeout = 0.3\n[tool.hasty_thread]\ntimeout = 0.3"
        self.project.configure(f"{hasty}\n[sandbox.shared]\nwrite = ['gates']\n{more}")
        self.runner = self.project.runner()
        return self.runner

    def hold(self, name, call_id, **arguments):
        """Returns the call's future, once it is running."""
        future = self.threads.submit(call, self.runner, name, {"id": call_id, **arguments})
        self.pid_of(call_id)
        return future

    def pid_of(self, call_id):
        file = self.gates / f"began-{call_id}"
        [pid] = eventually(lambda: file.exists() and file.read_text().split())
        return int(pid)

    def open(self):
        (self.gates / "open").touch()


@pytest.fixture
def shared(project):
    with ThreadPoolExecutor(32) as threads:
        yield Shared(project, threads)
        project.close()


@pytest.mark.parametrize("name", KINDS)
def test_calls_run_side_by_side_in_one_worker_up_to_the_limit(shared, name):
    runner = shared.start("concurrency = 70")  # more threads than `processes` allows the tool itself

    results = shared.threads.submit(runner.call_many, [(name, {"id": number}) for number in range(71)])
    pids = {shared.pid_of(number) for number in range(70)}
    assert len(pids) == 1
    assert not (shared.gates / "began-70").exists()
    shared.open()

    assert [json.loads(text)["id"] for text in results.result()] == list(range(71))


def test_concurrency_combines_with_workers(shared):
    shared.start("concurrency = 3\nworkers = 2")

    for number in range(6):
        shared.hold("on_loop", number)

    pids = [shared.pid_of(number) for number in range(6)]
    assert sorted(map(pids.count, set(pids))) == [3, 3]


def test_concurrency_is_refused_with_fresh_but_a_default_gives_way(shared, project):
    with pytest.raises(ConfigError, match="both fresh and concurrency"):
        shared.start("concurrency = 2\nfresh = true")

    project.configure("[sandbox.web]\nfresh = true")
    assert call(project.runner("web"), "web_search", {"query": " "}) == {"error": "The query is blank."}


@pytest.mark.slow
def test_large_calls_from_threads_and_tasks_each_get_their_own_answer(shared):
    runner = shared.start()

    def arguments(number):
        return {"code": "value = text[-300_000:]", "text": f"{number:02}" * (1 + 700_000 * (number % 2))}

    async def tasks():
        return await asyncio.gather(*(runner.acall("on_loop", arguments(number)) for number in range(12)))

    threads = [shared.threads.submit(runner.call, "on_thread", arguments(number)) for number in range(12, 24)]
    texts = [*asyncio.run(tasks()), *(future.result() for future in threads)]

    assert [json.loads(text)["value"] for text in texts] == [arguments(n)["text"][-300_000:] for n in range(24)]


def test_timeout_cancels_only_its_own_task(shared):
    runner = shared.start()
    other = shared.hold("on_loop", "other")

    result = call(runner, "hasty_loop", {"id": "late"})

    assert result["error_type"] == "timeout"
    assert "is lost" not in result["error"]
    eventually((shared.gates / "cancelled-late").exists)
    assert call(runner, "on_loop")["pid"] == shared.pid_of("other")
    shared.open()
    assert other.result()["id"] == "other"


def test_cancellation_spares_the_worker(shared):
    runner = shared.start()

    async def cancel():
        task = asyncio.create_task(runner.acall("on_loop", {"id": 0}))
        await asyncio.to_thread(shared.pid_of, 0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())

    eventually((shared.gates / "cancelled-0").exists)
    assert call(runner, "on_loop")["pid"] == shared.pid_of(0)


@pytest.mark.slow
def test_worker_with_a_call_that_will_not_stop_takes_no_more_and_ends_with_its_others(shared):
    runner = shared.start()
    other = shared.hold("on_thread", "other")
    stuck = shared.pid_of("other")

    assert call(runner, "hasty_thread", {"code": "time.sleep(30)"})["error_type"] == "timeout"

    assert call(runner, "on_loop")["pid"] != stuck
    assert is_running(stuck)
    shared.open()
    assert other.result() == {"id": "other", "pid": stuck, "value": None}
    eventually(lambda: not is_running(stuck))


@pytest.mark.slow
def test_worker_that_says_a_call_has_stopped_is_still_held_to_its_limits(shared):
    runner = shared.start("concurrency = 8\ncpu = 0.3")
    spin = "threading.Thread(target=exec, args=['while time.process_time() < 20: pass', dict(time=time)]).start()"

    worker = call(runner, "on_loop", {"code": spin})["pid"]

    eventually(lambda: not is_running(worker), seconds=15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "own_error", "said"),
    [
        ("ctypes.string_at(0)", "interrupted", "SIGSEGV"),
        ("os._exit(3)", "interrupted", "status 3"),
        ("b'x' * (400 << 20)", "memory_limit", "96MB of memory"),
        ("while time.process_time() < 20: pass", "interrupted", "CPU"),
    ],
)
def test_end_of_the_worker_answers_every_call_in_it_and_repeats_none(shared, code, own_error, said):
    runner = shared.start("concurrency = 8\nmemory = '96MB'\ncpu = 0.2")
    others = [shared.hold(name, name) for name in ("on_loop", "on_thread")]

    assert call(runner, "on_thread", {"code": code})["error_type"] == own_error

    for future in others:
        assert future.result()["error_type"] == "interrupted"
        assert "may have run" in future.result()["error"]
        assert said in future.result()["error"]
    assert call(runner, "on_loop")["pid"] != shared.pid_of("on_loop") == shared.pid_of("on_thread")


def test_call_that_is_alone_in_its_worker_is_blamed(shared):
    assert call(shared.start(), "on_loop", {"code": "os.abort()"})["error_type"] == "crashed"


@pytest.mark.slow
def test_cpu_budget_is_the_sum_of_the_calls(shared):
    runner = shared.start("concurrency = 8\ncpu = 0.3")
    burn = "end = time.thread_time() + 0.15\nwhile time.thread_time() < end: pass"
    futures = [shared.hold("on_thread", number, code=burn) for number in range(5)]

    shared.open()

    assert [future.result().get("id") for future in futures] == list(range(5))
    assert call(runner, "on_thread", {"code": "while time.process_time() < 20: pass"})["error_type"] == "cpu_limit"


@pytest.mark.slow
@pytest.mark.parametrize(("concurrency", "pause"), [(8, 0.02), (8, 0), (1, 0)])
def test_quick_calls_do_not_renew_the_budget_of_a_thread_that_was_left_running(shared, concurrency, pause):
    runner = shared.start(f"concurrency = {concurrency}\ncpu = 0.3")
    spin = "while time.process_time() < 3: pass\nos._exit(0)"
    leave = f"threading.Thread(target=exec, args=[{spin!r}, dict(time=time, os=os)]).start()"
    worker = psutil.Process(call(runner, "on_loop", {"code": leave})["pid"])
    used = []

    while call(runner, "on_loop").get("pid") == worker.pid:
        with contextlib.suppress(psutil.NoSuchProcess):
            used.append(sum(worker.cpu_times()[:2]))
        time.sleep(pause)

    assert used[-1] < 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["on_loop", "on_thread"])
def test_steady_calls_may_use_many_times_one_budget(shared, name):
    runner = shared.start("concurrency = 8\ncpu = 0.2")
    burn = "end = time.thread_time() + 0.01\nwhile time.thread_time() < end: pass"

    assert len({call(runner, name, {"code": burn})["pid"] for _ in range(80)}) == 1


@pytest.mark.parametrize("code", ["raise SystemExit(3)", "raise KeyboardInterrupt", "raise asyncio.CancelledError"])
@pytest.mark.parametrize("name", ["on_loop", "on_thread"])
def test_any_exception_costs_only_its_own_call(shared, name, code):
    runner = shared.start()
    other = shared.hold("on_loop", 0)

    assert call(runner, name, {"code": code})["error_type"] == "exception"

    shared.open()
    assert other.result()["id"] == 0


def test_call_that_failed_for_want_of_a_thread_does_not_run_later(shared):
    runner = shared.start()
    other = shared.hold("on_thread", 0)
    call(runner, "on_loop", {"code": "threading.stack_size(1 << 40)"})  # more than it may have

    assert "can't start new thread" in call(runner, "on_thread", {"id": 1})["error"]

    call(runner, "on_loop", {"code": "threading.stack_size(0)"})
    shared.open()
    assert other.result()["id"] == 0
    assert call(runner, "on_thread", {"id": 2, "code": "time.sleep(0.1)"})["id"] == 2
    assert not (shared.gates / "began-1").exists()


def test_calls_still_run_side_by_side_after_a_thread_failed_to_start(shared):
    runner = shared.start()
    first = shared.hold("on_thread", 0)
    call(runner, "on_loop", {"code": "threading.stack_size(1 << 40)"})
    assert "can't start new thread" in call(runner, "on_thread", {"id": 1})["error"]
    call(runner, "on_loop", {"code": "threading.stack_size(0)"})
    shared.open()
    first.result()

    call(runner, "on_loop", {"code": "import builtins; builtins.both = threading.Barrier(2, timeout=10)"})
    results = runner.call_many([("on_thread", {"id": id, "code": "both.wait()"}) for id in (2, 3)])

    assert [json.loads(result).get("id") for result in results] == [2, 3]


@pytest.mark.slow
def test_each_call_has_its_own_denials_and_log_record(shared, project):
    runner = shared.start()
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        ports = [listener.getsockname()[1] for listener in (one, two)]
        codes = [f"socket.create_connection(('127.0.0.1', {port}))" for port in ports]
        codes += ["open('hermes.toml')", "time.sleep(0.1); raise ValueError('no connection left')"]
        futures = [shared.hold("on_thread", number, code=code) for number, code in enumerate(codes)]
        shared.open()
        results = [future.result() for future in futures]
    runner.close()

    assert [result["error_type"] for result in results] == ["denied", "denied", "denied", "exception"]
    for result, target in zip(results, (*ports, "hermes.toml"), strict=False):
        assert f"{target}, which its sandbox" in result["error"]
    log = project.log()
    assert sorted(r["outcome"] for r in log if r["event"] == "call") == ["denied", "denied", "denied", "exception"]
    assert len({record["text"] for record in log if record["event"] == "denied"}) == 3


def test_blocked_event_loop_holds_up_no_other_caller(shared):
    runner = shared.start()

    async def block():
        task = asyncio.create_task(runner.acall("on_loop", {"id": 0}))
        await asyncio.to_thread(shared.pid_of, 0)
        assert shared.threads.submit(call, runner, "on_loop", {"code": "value = 1"}).result(20)["value"] == 1
        assert call(runner, "on_loop", {"code": "value = 2"})["value"] == 2
        shared.open()
        return json.loads(await task)

    assert asyncio.run(block())["id"] == 0


@pytest.mark.slow
def test_status_shows_the_calls_under_way_and_the_key_for_a_long_queue(shared, project):
    runner = shared.start("concurrency = 2")
    shared.hold("on_loop", 0)
    shared.threads.submit(runner.call, "on_thread", {"code": "progress('Half\\x1b[2J way', 1, 2); time.sleep(20)"})
    eventually(lambda: runner.status()["workers"][-1]["calls"][1:])
    shared.threads.submit(runner.call, "on_loop")

    shown = eventually(lambda: "Raise" in (text := project.hermes("runner", "status").stdout) and text)

    assert "on_loop" in shown
    assert "1/2 Half\\x1b[2J way" in shown
    assert "Raise concurrency under [sandbox.shared]" in shown
    assert any("Raise concurrency" in record.get("hint", "") for record in project.log())


@pytest.mark.slow
def test_callers_that_give_up_do_not_starve_the_rest(shared):
    """In order of arrival, each call would reach a worker just as its caller gave up."""
    runner = shared.start("concurrency = 2")
    held = [shared.hold("on_loop", name) for name in ("kept",)]

    async def overload():
        tasks = []
        for number in range(4):
            tasks.append(asyncio.create_task(runner.acall("on_loop", {"id": number})))
            await asyncio.sleep(0)
        await asyncio.sleep(1)
        tasks[0].cancel()
        await asyncio.to_thread(shared.pid_of, 1)
        tasks[1].cancel()  # after a long wait, and before it could finish
        await asyncio.to_thread(shared.pid_of, 3)
        assert not (shared.gates / "began-2").exists()
        shared.open()
        return [json.loads(await task)["pid"] for task in tasks[2:]]

    assert asyncio.run(overload()) == [held[0].result()["pid"]] * 2


def test_backlog_at_the_cap_costs_another_sandbox_neither_its_turn_nor_its_state(shared, project):
    for name in ("resident", "newcomer"):
        project.tool(name, "import os; return [os.getpid()]")
    runner = shared.start("workers = 8\n[runner]\nmax_workers = 4")
    call(runner, "on_thread")
    resident = call(runner, "resident")
    backlog = [shared.threads.submit(call, runner, "on_thread", {"code": "time.sleep(0.25)"}) for _ in range(30)]
    pool = runner._runtime.catalog.tools["on_thread"].sandbox.pool
    eventually(lambda: pool.backlog.calls > 20)

    assert call(runner, "resident") == resident
    assert call(runner, "newcomer")
    assert pool.backlog.calls > 5
    runner.close()
    assert all(future.result() for future in backlog)


def test_newcomer_goes_ahead_of_a_backlog_that_has_every_worker(shared, project):
    project.tool("newcomer", "return []")
    runner = shared.start("workers = 2\n[runner]\nmax_workers = 2")
    call(runner, "newcomer")
    runner._runtime.catalog.tools["newcomer"].sandbox.pool.drain()
    for _ in range(30):
        shared.threads.submit(call, runner, "on_thread", {"code": "time.sleep(0.25)"})
    pool = runner._runtime.catalog.tools["on_thread"].sandbox.pool
    eventually(lambda: pool.backlog.calls > 20 and not pool.backlog.is_capped)

    assert call(runner, "newcomer") == []
    assert pool.backlog.calls > 5


@pytest.mark.slow
def test_extra_workers_are_retired_after_a_rest_and_the_first_stays(shared, monkeypatch):
    runner = shared.start("workers = 3")
    futures = [shared.hold("on_thread", number) for number in range(3)]
    shared.open()
    pids = {future.result()["pid"] for future in futures}

    monkeypatch.setattr(scheduler, "EXTRA_WORKER_IDLE_TIMEOUT", 0.05)

    eventually(lambda: sum(map(is_running, pids)) == 1)
    assert call(runner, "on_thread")["pid"] in pids


@pytest.mark.slow
def test_idle_timeout_retires_the_last_worker_too(shared):
    runner = shared.start("idle_timeout = '200ms'")
    worker = call(runner, "on_thread", {"code": "time.sleep(0.6)"})["pid"]

    eventually(lambda: not psutil.pid_exists(worker))

    assert call(runner, "on_thread")["pid"] != worker


@pytest.mark.parametrize("options", [{}, {"isolate": False}])
@pytest.mark.parametrize("more", ["", "concurrency = 4"])
def test_progress_reaches_its_own_caller_as_it_happens(shared, project, more, options):
    shared.start(more)
    runner, heard = project.runner(**options), []
    code = "progress('first'); progress('second', 1, 2.5)\nwhile not os.path.exists('gates/open'): time.sleep(0.01)"

    def on_progress(*report):
        heard.append(report)
        if len(heard) == 2:
            shared.open()

    assert "error" not in call(runner, "on_thread", {"code": code}, on_progress=on_progress)
    assert "error" not in call(runner, "on_loop", {"code": "progress('unheard')"})
    assert heard == [("first", None, None), ("second", 1, 2.5)]


@pytest.mark.parametrize(
    "report",
    [
        "progress('x' * 100_000, 1, 2)",
        "sink._write((call_id, 2, b'', b'\"' + b'x' * 100_000 + b'\"\\n\"\"\\n\"\"'))",  # past the worker's own limits
    ],
)
def test_flood_of_progress_is_bounded_and_extends_no_deadline(shared, report):
    runner, heard = shared.start(""), []
    code = "from hermes_sandbox.worker.current_call import sole; sink, call_id, _ = sole\n"
    code += f"while time.process_time() < 20: {report}"

    result = call(runner, "hasty_thread", {"code": code}, on_progress=lambda text, *_: heard.append(text))

    assert result["error_type"] == "timeout"
    assert 0 < len(heard) < 150
    assert set(heard) == {"x" * 500}


def test_forged_progress_is_still_text_that_encodes(shared):
    runner, heard = shared.start(""), []
    notes = b'"a\\ud800"\n""\n""'
    code = f"from hermes_sandbox.worker.current_call import sole as c; c[0]._write((c[1], 2, b'', {notes!r}))"

    call(runner, "on_thread", {"code": code}, on_progress=lambda text, *_: heard.append(text))

    assert heard == ["a?"]


def test_failing_on_progress_costs_no_call(shared, project):
    runner = shared.start()

    result = call(runner, "on_loop", {"code": "progress('a'); progress('b'); value = 1"}, on_progress=lambda *_: 1 / 0)

    assert result["value"] == 1
    assert [text for text in project.warnings if "on_progress raised ZeroDivisionError" in text] == project.warnings[
        -1:
    ]


@pytest.mark.slow
def test_job_in_the_loops_executor_reports_progress_and_keeps_its_call_under_way(project):
    top = (
        "import asyncio, os, time\nfrom hermes_runner import progress\ndef job(n): progress('in a job'); time.sleep(n)"
    )
    body = "await asyncio.get_running_loop().run_in_executor(None, job, args['seconds']); return os.getpid()"
    project.tool("subject", body, top=top, is_async=True)
    project.configure("[sandbox.subject]\nconcurrency = 4\ntimeout = 2")
    runner, reports = project.runner(), []

    pid = call(runner, "subject", {"seconds": 0}, on_progress=lambda message, *_: reports.append(message))

    assert reports == ["in a job"]
    assert call(runner, "subject", {"seconds": 30})["error_type"] == "timeout"
    eventually(lambda: not is_running(pid))


def test_async_on_progress_is_warned_of(project):
    async def on_progress(*_):
        pass

    project.tool("subject", "progress('half')", top="from hermes_runner import progress")
    project.runner().call("subject", on_progress=on_progress)

    assert "must be a plain function" in str(project.warnings)
