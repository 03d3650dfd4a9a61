"""`Runner` inside programs that make life hard. Each runs as a process of its own, and exits with 0 if all was well."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from machines import MACHINES, Site, add_executor
from support import call, eventually, is_running

PRELUDE = """
import asyncio, gc, itertools, json, os, resource, signal, sys, threading, time
import psutil
from hermes_runner import Runner, RunnerError

warnings = []

def make(**options):
    return Runner(".", ["test"], on_warning=warnings.append, **options)

def run(runner, code):
    return json.loads(runner.call("subject", {"code": code}))

def pid(runner):
    return run(runner, "value = os.getpid()")["value"]

def exercise(runner):
    first = pid(runner)
    assert "SIGABRT" in run(runner, "os.abort()")["error"]
    assert pid(runner) != first
    assert json.loads(asyncio.run(runner.acall("subject", {"code": "value = 1"}))) == {"value": 1}
    assert runner.call_many([("subject", {"code": "value = 1"}), ("other", {})]) == ['{"value": 1}', "{}"]

def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)
"""

HOSTS = {
    "many_open_files": """
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(2000)]
        [os.set_inheritable(fd, True) for fd in held]
        exercise(runner := make())
        assert psutil.Process(pid(runner)).num_fds() < 10
    """,
    "ignores_sigchld": """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with make() as runner:
            exercise(runner)
    """,
    "has_children_of_its_own": """
        child = os.fork() or os._exit(42)
        with make() as runner:
            exercise(runner)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
    """,
    "default_sigpipe": """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        runner = make()
        for process in psutil.Process().children(recursive=True):
            try:
                process.kill()
            except psutil.NoSuchProcess:
                pass
        assert run(runner, "value = 1 #" + "x" * 500_000) == {"value": 1}
        exercise(runner)
    """,
    "closed_streams": """
        os.closerange(0, 3)
        with make() as runner:
            exercise(runner)
            # The monitor's reads get the lowest free number for a moment. None may be kept.
            until(lambda: not any(os.path.exists(f"/dev/fd/{fd}") for fd in range(3)))
    """,
    "made_on_a_thread_that_ended": """
        made = []
        thread = threading.Thread(target=lambda: made.extend([runner := make(), pid(runner)]))
        thread.start()
        thread.join()
        until(lambda: not os.path.exists(f"/proc/self/task/{thread.native_id}") or sys.platform != "linux")
        assert pid(made[0]) == made[1]
        exercise(made[0])
    """,
    "forks_afterwards": """
        runner = make()
        original, forks = pid(runner), []
        for _ in range(3):
            if (fork := os.fork()) == 0:
                assert pid(runner) != original
                exercise(runner)
                sys.exit()
            forks.append(fork)
        assert [os.waitpid(fork, 0)[1] for fork in forks] == [0, 0, 0]
        assert pid(runner) == original
    """,
    "several_runners_and_loops": """
        from concurrent.futures import ThreadPoolExecutor
        runners = [make(), make()]
        async def ask(n):
            calls = (runner.acall("other", {"n": n}) for runner in runners * 20)
            return set(await asyncio.gather(*calls)) == {json.dumps({"n": n})}
        assert all(ThreadPoolExecutor(4).map(lambda n: asyncio.run(ask(n)), range(8)))
        runners[0].close()
        exercise(runners[1])
    """,
    "interrupted_in_a_call": """
        runner = make()
        first = pid(runner)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            run(runner, "time.sleep(30)")
            sys.exit("the interrupt was swallowed")
        except KeyboardInterrupt:
            until(lambda: not psutil.pid_exists(first))
        exercise(runner)
    """,
    "interrupted_at_any_moment": """
        import random
        random.seed(1)
        runner = make()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for n in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.002 if n % 10 else 0.02))
                while True:
                    assert json.loads(result := runner.call("other", {"n": n})) == {"n": n}, result
            except KeyboardInterrupt:
                pass
            assert json.loads(result := runner.call("other", {"n": -n})) == {"n": -n}, result
    """,
    "drops_it_without_closing": """
        gc.disable()
        runner = make()
        exercise(runner)
        run(runner, "raise ValueError")
        del runner
        until(lambda: not psutil.Process().children() and psutil.Process().num_threads() == 1)
    """,
    "keeps_only_its_registry": """
        gc.disable()
        registry = make().registry
        assert registry.dispatch("other", {"n": 1}) == '{"n": 1}'
        del registry
        until(lambda: not psutil.Process().children())
    """,
    "blocks_a_loop_that_has_calls_pending": """
        runner = make()
        async def cell():
            calls = (runner.acall("subject", {"code": f"time.sleep(0.05); value = {n}"}) for n in range(4))
            pending = list(map(asyncio.create_task, calls))
            await asyncio.sleep(0)
            pending.pop(1).cancel()
            assert run(runner, "value = 9") == {"value": 9}
            pending.append(asyncio.create_task(runner.acall("subject", {"code": "value = 4"})))
            await asyncio.sleep(0)
            assert runner.call_many([("subject", {"code": "value = 1"}), ("other", {})]) == ['{"value": 1}', "{}"]
            assert [json.loads(text)["value"] for text in await asyncio.gather(*pending)] == [0, 2, 3, 4]
        asyncio.run(cell())
    """,
    "has_a_module_named_sandbox": """
        import sandbox
        assert sandbox.OWN
        exercise(make())
    """,
    "runs_trio": """
        import trio
        runner = make()
        try:
            trio.run(runner.acall, "other")
            sys.exit("it ran")
        except RuntimeError as error:
            assert "needs asyncio" in str(error) and "trio.to_thread.run_sync(runner.call" in str(error)
        assert trio.run(trio.to_thread.run_sync, runner.call, "other") == "{}"
    """,
    "is_short_of_descriptors": """
        open("hermes.toml", "a").write("\\n[sandbox.subject]\\nworkers = 40")
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with make() as runner:
            results = runner.call_many([("subject", {"code": "time.sleep(0.3); value = 1"})] * 40 + [("other", {})])
        assert results == ['{"value": 1}'] * 40 + ["{}"], set(results)
    """,
    "starts_more_workers_at_once_than_it_has_descriptors_for": """
        open("hermes.toml", "a").write("\\n[sandbox.subject]\\nworkers = 40")
        resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160))
        with make() as runner:
            results = runner.call_many([("subject", {"code": "time.sleep(1); value = 1"})] * 40)
        assert results == ['{"value": 1}'] * 40, set(results)
    """,
    "cancels_thousands_of_waiting_calls": """
        runner = make()
        async def lines_run_to_cancel(count):
            tasks = [asyncio.create_task(runner.acall("subject", {"code": "time.sleep(30)"})) for _ in range(count)]
            await asyncio.sleep(0)
            lines = itertools.count()
            def trace(*_):
                next(lines)
                return trace
            [task.cancel() for task in reversed(tasks)]
            sys.settrace(trace)
            await asyncio.wait(tasks)
            sys.settrace(None)
            return next(lines)
        assert asyncio.run(lines_run_to_cancel(2000)) < 12 * asyncio.run(lines_run_to_cancel(200))
        exercise(runner)
    """,
    "out_of_descriptors": """
        runner = make()
        run(runner, "os._exit(0)")
        until(lambda: len(runner._runtime.backend.supervisor.workers()) == 1)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 4096))
        held = []
        def exhaust(*_):
            try:
                while True:
                    held.append(os.open(os.devnull, os.O_RDONLY))
            except OSError:
                pass
        runner._runtime.backend.supervisor.workers()[0].stop()
        until(lambda: not runner._runtime.backend.supervisor.workers())
        exhaust()
        result = run(runner, "pass")
        assert result["error_type"] == "unavailable" and "Too many open files" in result["error"], result
        assert len(runner.call_many([("subject", {"code": ""}), ("other", {}), ("nope", {})])) == 3
        try:
            make()
            sys.exit("a runner was made with no descriptors")
        except RunnerError as error:
            assert "Too many open files" in str(error)
        [os.close(fd) for fd in held]
        exercise(runner)
    """,
    "full_state_folder": """
        runner = make()
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        pid(runner)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        until(lambda: pid(runner) and warnings)
        assert "can't be written" in warnings[0]
        exercise(runner)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        run(runner, "raise ValueError('recovered')")
        log = runner._runtime.state.log(runner.settings.project)
        until(lambda: "recovered" in log.read_text())
        assert len(warnings) == 1
    """,
    "raises_from_on_warning": """
        runner = Runner(".", ["test"], on_warning=lambda text: warnings.append(text) or 1 / 0, cpu=0.2)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        pid(runner)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        until(lambda: pid(runner) and warnings)
        assert run(runner, "while time.process_time() < 5: pass")["error_type"] == "cpu_limit"
    """,
    "unusable_state_folder": """
        os.environ.update(HERMES_RUNNER_HOME=os.path.abspath("toolsets.py/state"), TMPDIR=os.path.abspath(".."))
        exercise(make())
        assert "HERMES_RUNNER_HOME" in warnings[0]
    """,
    "state_folder_deleted": """
        import shutil
        runner = make()
        shutil.rmtree(os.environ["HERMES_RUNNER_HOME"], ignore_errors=True)
        exercise(runner)
    """,
}


@pytest.fixture(autouse=True)
def tools(project):
    add_executor(project, "subject")
    project.tool("other")
    project.configure("[runner]\nqueue_timeout = 20")


def host(project, code):
    project.write("../sandbox.py", "OWN = True")
    script = project.write("../host.py", PRELUDE + textwrap.dedent(code))
    return project.start(script, command=[sys.executable, "-W", "ignore:This process"])


SLOW_HOSTS = {
    "cancels_thousands_of_waiting_calls",
    "closed_streams",
    "default_sigpipe",
    "forks_afterwards",
    "has_children_of_its_own",
    "ignores_sigchld",
    "interrupted_at_any_moment",
    "interrupted_in_a_call",
    "is_short_of_descriptors",
    "many_open_files",
    "out_of_descriptors",
    "several_runners_and_loops",
    "starts_more_workers_at_once_than_it_has_descriptors_for",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW_HOSTS else name for name in HOSTS]
)
def test_runner_works_in_a_host_that(project, state_folder, name):
    program = host(project, HOSTS[name])

    assert (program.communicate()[1], program.returncode) == ("", 0)
    assert [*state_folder.glob("scratch/*"), *state_folder.glob("runners/*")] == []


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)"])
def test_exit_without_close_leaves_nothing(project, state_folder, ending):
    code = f"runner = make()\nprint(*(p.pid for p in psutil.Process().children(True)), flush=True)\n{ending}"

    family = host(project, code).communicate()[0].split()

    assert len(family) >= 5
    eventually(lambda: not any(is_running(int(pid)) for pid in family))
    assert list(state_folder.glob("scratch/*")) == []


@pytest.mark.slow
def test_leavings_of_a_killed_runner_are_cleared_by_the_next(project, state_folder):
    program = host(project, "runner = make()\nprint(flush=True)\ninput()")
    program.stdout.readline()
    eventually(lambda: len(psutil.Process(program.pid).children(recursive=True)) == 5)
    family = [psutil.Process(program.pid), *psutil.Process(program.pid).children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so that none can tidy up after another
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    program.wait()
    eventually(lambda: not any(is_running(process.pid) for process in family))
    assert list(state_folder.glob("scratch/*"))
    assert list(state_folder.glob("runners/*"))

    project.runner().close()

    assert [*state_folder.glob("scratch/*"), *state_folder.glob("runners/*")] == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("victim", ["worker", "keeper", "launcher"])
def test_death_while_idle_costs_the_next_call_nothing(project, victim, number):
    runner = project.runner()
    worker = psutil.Process(call(runner, "subject", {"code": "value = os.getpid()"})["value"])
    process = {"worker": worker, "keeper": worker.parent(), "launcher": worker.parent().parent()}[victim]

    process.send_signal(number)
    if number == signal.SIGKILL:
        eventually(lambda: not is_running(process.pid))
    elif victim == "worker":  # until the signal lands it can still take a call, and then it isn't idle
        eventually(lambda: worker.status() == psutil.STATUS_STOPPED)

    answering = call(runner, "subject", {"code": "value = os.getpid()"})["value"]
    assert answering == worker.pid or number == signal.SIGKILL  # a stop costs not even the worker's state
    assert call(runner, "subject", {"code": "os._exit(3)"})["error_type"] == "crashed"
    assert call(runner, "subject", {"code": "value = 2"}) == {"value": 2}


@pytest.mark.slow
def test_tool_is_not_blamed_for_what_fails_while_its_keeper_dies(project):
    """The kernel refuses what the keeper was to answer a moment before it ends the worker. One core widens the gap."""
    runner = project.runner()
    core = psutil.Process().cpu_affinity()[:1]
    churn = "import threading\nfor _ in range(50_000): thread = threading.Thread(); thread.start(); thread.join()"

    with ThreadPoolExecutor(1) as threads:
        for _ in range(25):
            worker = psutil.Process(call(runner, "subject", {"code": "value = os.getpid()"})["value"])
            keeper = worker.parent()
            worker.cpu_affinity(core)
            keeper.cpu_affinity(core)
            idle = keeper.num_ctx_switches().voluntary
            result = threads.submit(call, runner, "subject", {"code": churn})
            eventually(lambda: keeper.num_ctx_switches().voluntary > idle + 10)  # noqa: B023
            keeper.kill()

            assert result.result()["error_type"] == "crashed"


@pytest.mark.slow
def test_running_out_of_processes_is_a_clear_error_that_passes(project):
    """Root is exempt from RLIMIT_NPROC, so this runs as an ordinary user, and limits only the launcher."""
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES["user"], cleanup)
        add_executor(site.project, "subject")
        ask = site.session()
        launcher = psutil.Process(ask("subject", code="value = os.getpid()")["value"]).parent().ppid()
        as_user = {"user": site.uid, "group": site.uid} if site.uid != os.geteuid() else {}
        soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]

        subprocess.run(["prlimit", f"--pid={launcher}", "--nproc=1:"], check=True, **as_user)
        ask("subject", code="os._exit(0)")
        results = [ask("subject", code="os._exit(0)") for _ in range(3)]
        assert results[-1]["error_type"] == "unavailable"
        assert "no process could be made" in results[-1]["error"]

        subprocess.run(["prlimit", f"--pid={launcher}", f"--nproc={soft}:"], check=True, **as_user)
        assert ask("subject", code="value = 1") == {"value": 1}


@pytest.mark.slow
def test_calls_wait_for_live_workers_when_processes_run_short(project):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES["user"], cleanup)
        add_executor(site.project, "subject")
        site.project.configure("[sandbox.subject]\nworkers = 20")
        process = site.start("run", "-t", "test", "--jsonl", "--jobs", "20")
        line = json.dumps({"name": "subject", "arguments": {"code": "time.sleep(0.05); value = os.getpid()"}}) + "\n"
        print(line, file=process.stdin, flush=True)
        worker = json.loads(process.stdout.readline())["result"]["value"]
        as_user = {"user": site.uid, "group": site.uid} if site.uid != os.geteuid() else {}
        launcher = psutil.Process(worker).parent().ppid()
        subprocess.run(["prlimit", f"--pid={launcher}", "--nproc=1:"], check=True, **as_user)

        answers = process.communicate(line * 20)[0].splitlines()

    assert [json.loads(answer)["result"] for answer in answers] == [{"value": worker}] * 20


GEVENT = """
    import gevent
    runner = make(cpu=0.3)
    ticks = []
    ticker = gevent.spawn(lambda: [(ticks.append(1), gevent.sleep(0.01)) for _ in range(10_000)])
    calls = [gevent.spawn(run, runner, f"time.sleep(0.02); value = {n}") for n in range(20)]
    assert [call.get()["value"] for call in calls] == list(range(20))
    assert len(ticks) > 5
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
    exercise(runner)

    worker, burning = pid(runner), gevent.spawn(run, runner, "while time.process_time() < 20: pass")
    gevent.sleep(0.01)
    end = time.monotonic() + 15
    while psutil.pid_exists(worker):  # a greenlet that never yields holds no limit up
        assert time.monotonic() < end
    assert burning.get()["error_type"] == "cpu_limit"
    runner.close()
    assert not psutil.Process().children()
"""


@pytest.mark.slow
@pytest.mark.parametrize("patched_first", [True, False])
def test_runner_works_under_gevent(project, patched_first):
    patch = "from gevent import monkey; monkey.patch_all()\n"
    code = (patch + PRELUDE if patched_first else PRELUDE + patch) + textwrap.dedent(GEVENT)
    program = project.start(project.write("../host.py", code), command=[sys.executable, "-W", "ignore"])

    assert (program.communicate()[1], program.returncode) == ("", 0)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--preload"]])
def test_runner_works_in_gunicorn_with_gevent(project, flags):
    app = """
        from hermes_runner import Runner
        runner = Runner(".", ["test"])
        def app(request, start):
            start("200 OK", [])
            return [runner.call("subject", {"code": request["PATH_INFO"][1:]}).encode()]
    """
    project.write("app.py", app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gunicorn = [sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"fd://{listener.fileno()}", *flags]
        server = project.start(
            "app:app", command=gunicorn, pass_fds=[listener.fileno()], env=os.environ | {"HOME": str(project.path)}
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    try:
        with ThreadPoolExecutor(8) as threads, httpx.Client(trust_env=False, timeout=60) as client:
            codes = ["os.abort()", *(f"value={n}" for n in range(20))]
            crash, *results = threads.map(lambda code: client.get(url + code).json(), codes)
        family = psutil.Process(server.pid).children(recursive=True)
    finally:
        server.terminate()

    assert (crash["error_type"], results) == ("crashed", [{"value": n} for n in range(20)])
    assert server.wait(20) == 0
    eventually(lambda: not any(is_running(process.pid) for process in family))


@pytest.mark.slow
def test_runners_in_two_pid_namespaces_share_a_state_folder(project, state_folder):
    unshare = ["unshare", "--map-current-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no PID namespace")
    keep, check = "Path(tempfile.gettempdir(), 'kept').write_text('1')", "value = os.listdir(tempfile.gettempdir())"
    runner = project.runner()
    call(runner, "subject", {"code": keep})
    code = f"runner = make()\nfor code in {[keep, check]}:\n    print(run(runner, code), flush=True)\n    input()"
    inside = project.start(project.write("../host.py", PRELUDE + code), command=[*unshare, sys.executable])
    inside.stdout.readline()
    eventually(lambda: len(list(state_folder.glob("runners/*.json"))) == 2)

    project.runner().close()

    assert len(list(state_folder.glob("runners/*.json"))) == 2
    assert call(runner, "subject", {"code": check}) == {"value": ["kept"]}
    print(file=inside.stdin, flush=True)
    assert inside.stdout.readline() == "{'value': ['kept']}\n"

    family = psutil.Process(inside.pid).children(recursive=True)
    inside.kill()
    eventually(lambda: not any(is_running(process.pid) for process in family))
    runner.close()
    project.runner().close()
    assert [*state_folder.glob("scratch/*"), *state_folder.glob("runners/*")] == []
