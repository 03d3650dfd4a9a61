"""`Runner` inside programs that make life hard. Each runs as a process of its own, and exits with 0 if all was well."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from confinement.machines import MACHINES, Site, add_executor
from support import call, eventually, is_running

PRELUDE = """
import asyncio, gc, json, os, resource, signal, sys, threading, time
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
            assert [os.open(os.devnull, os.O_RDWR) for _ in range(3)] == [0, 1, 2]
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
        worker = pid(make())
        gc.collect()
        until(lambda: not psutil.Process().children() and threading.active_count() == 1)
    """,
    "out_of_descriptors": """
        runner = make()
        run(runner, "os._exit(0)")
        until(lambda: len(runner.engine.fleet.workers()) == 1)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 4096))
        held = []
        def exhaust(*_):
            try:
                while True:
                    held.append(os.open(os.devnull, os.O_RDONLY))
            except OSError:
                pass
        runner.engine.fleet.leases.retire_oldest()
        until(lambda: not runner.engine.fleet.workers())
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
        log = runner.engine.state.log(runner.engine.settings.project)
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
    script = project.write("../host.py", PRELUDE + textwrap.dedent(code))
    return project.start(script, command=[sys.executable, "-W", "ignore:This process"])


@pytest.mark.parametrize("name", HOSTS)
def test_runner_works_in_a_host_that(project, state_folder, name):
    program = host(project, HOSTS[name])

    assert (program.communicate()[1], program.returncode) == ("", 0)
    assert [*state_folder.glob("scratch/*"), *state_folder.glob("runners/*")] == []


@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)"])
def test_exit_without_close_leaves_nothing(project, state_folder, ending):
    code = f"runner = make()\nprint(*(p.pid for p in psutil.Process().children(True)), flush=True)\n{ending}"

    family = host(project, code).communicate()[0].split()

    assert len(family) >= 5
    eventually(lambda: not any(is_running(int(pid)) for pid in family))
    assert list(state_folder.glob("scratch/*")) == []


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
