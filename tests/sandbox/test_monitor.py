"""The monitor goes on whatever it meets, and ends a worker that it can't measure. Its verdicts are true."""

import contextlib
import itertools
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.parent import monitor, usage
from hermes_sandbox.parent.keeper_link import KeeperLink
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.linux import process_table
from hermes_sandbox.storage import disk
from hermes_sandbox.storage.scratch import Scratch
from machines import MACHINES, Site, add_executor
from support import call, eventually, is_running

BURN = "end = time.process_time() + 5\nwhile time.process_time() < end: pass"
SHORT_LIVED = """
#include <pthread.h>
#include <unistd.h>
static void *idle(void *unused) { sleep(1); return unused; }
int main(void) {
    pthread_t thread;
    for (int i = 0; i < 3; i++) pthread_create(&thread, 0, idle, 0);
    usleep(2000);
    return 0;
}
"""


@pytest.fixture(autouse=True)
def tools(project):
    add_executor(project, "subject")


def run(runner, code, **names):
    return call(runner, "subject", {"code": code, **names})


def assert_limits_hold(runner):
    assert run(runner, "print('x' * 200_000)") == {"value": None}
    assert run(runner, BURN)["error_type"] == "cpu_limit"


def breaking(error):
    def broken(*_, **__):
        raise error

    return broken


@pytest.mark.slow
def test_short_lived_threaded_programs_leave_the_limits_working(project):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    program = project.path / "tools/short"
    subprocess.run(["cc", "-pthread", "-o", program, project.write("short.c", SHORT_LIVED)], check=True)
    add_executor(project, "starter")
    project.configure("[sandbox.starter]\nsubprocess = true\n[sandbox.subject]\ncpu = '200ms'")
    runner = project.runner()
    keeper = call(runner, "starter", {"code": "value = os.getppid()"})["value"]
    code = "for _ in range(300): subprocess.run([program], check=True)"

    with ThreadPoolExecutor() as threads:
        result = threads.submit(call, runner, "starter", {"code": code, "program": str(program)})
        while not result.done():  # far more often than the monitor does
            usage.measure(keeper, exact_above=0)

    assert result.result() == {"value": None}
    assert_limits_hold(runner)


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (usage, "measure", ValueError("injected")),
        (process_table, "_read", OSError(24, "injected")),
        (processes, "descendants", MemoryError("injected")),
        (process_table, "held_files", PermissionError(13, "injected")),
        (monitor.Monitor, "_round", SystemExit("injected")),
        (monitor.Monitor, "_pass_on_news", RuntimeError("injected")),
    ],
)
def test_worker_that_cannot_be_measured_is_ended(project, monkeypatch, owner, name, error):
    runner = project.runner(cpu="200ms")
    worker = run(runner, "value = os.getpid()")["value"]

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, breaking(error))
        result = run(runner, "print(1); time.sleep(20)")

    assert result["error_type"] == "crashed"
    assert "can't be measured" in result["error"]
    assert "injected" in result["error"]
    eventually(lambda: not is_running(worker))
    assert_limits_hold(runner)


@pytest.mark.slow
def test_one_failed_measurement_costs_nothing(project, monkeypatch):
    measure, tries = usage.measure, itertools.count()
    monkeypatch.setattr(usage, "measure", lambda *given, **named: measure(*given, **named) if next(tries) else 1 / 0)

    assert run(project.runner(), "time.sleep(1)") == {"value": None}
    assert next(tries) > 1


@pytest.mark.parametrize("name", ["keep", "flush"])
def test_failing_listener_costs_no_call_and_no_limit(project, monkeypatch, name):
    runner = project.runner(cpu="200ms")
    worker = run(runner, "value = os.getpid()")["value"]
    heard = []
    monkeypatch.setattr(Recorder, "called", lambda *_: None)  # That keeps a record too, but isn't the listener's.
    monkeypatch.setattr(Recorder, name, lambda *_, **__: heard.append(1) or sys.exit())

    run(runner, "print('printed'); threading.Timer(0.05, os._exit, [0]).start()")
    eventually(lambda: heard and not is_running(worker))
    monkeypatch.undo()

    assert_limits_hold(runner)


def test_close_returns_though_the_monitor_keeps_failing(project, monkeypatch):
    runner = project.runner()
    worker = run(runner, "value = os.getpid()")["value"]
    monkeypatch.setattr(KeeperLink, "read", breaking(RuntimeError()))

    runner.close()

    eventually(lambda: not is_running(worker))


@pytest.mark.parametrize("place", [None, "/dev/shm"], ids=["on_disk", "on_tmpfs"])
def test_mapped_file_is_not_memory(project, place):
    with tempfile.TemporaryDirectory(dir=place) as folder:
        Path(folder, "data").write_bytes(bytes(60 << 20))
        project.configure(f"[sandbox.subject]\nread = ['{folder}']\nmemory = '48MB'")
        code = """import mmap
data = mmap.mmap(os.open(path, os.O_RDONLY), 0, access=mmap.ACCESS_READ)
value = data.find(b'x')
time.sleep(0.5)"""

        assert run(project.runner(), code, path=f"{folder}/data") == {"value": -1}


AWKWARD_FOLDERS = {
    "unlistable": "os.mkdir('a', 0o300); os.chdir('a')",
    "closed": "os.makedirs('a/b/c'); os.chdir('a/b/c'); os.chmod('..', 0)",
    # Not os.mkdir: its audit hook asks for the current folder, which is very slow in a path this long.
    "deep": "[(libc('mkdir', b'd' * 200, 0o777), os.chdir('d' * 200)) for _ in range(300)]",
    "home_itself": "os.chmod('.', 0o300)",
}


@pytest.mark.slow
@pytest.mark.parametrize("making", AWKWARD_FOLDERS.values(), ids=AWKWARD_FOLDERS)
def test_awkward_folder_counts_for_what_it_holds(making):
    with contextlib.ExitStack() as cleanup:
        site = Site(MACHINES["user"], cleanup)
        add_executor(site.project, "subject")
        site.project.configure("[sandbox.subject]\ndisk = '4MB'\nhome = '../home'")
        first, later = site.session(), site.session()
        cleanup.callback(Scratch(str(site.folder / "home")).remove)
        later("subject", code="os._exit(0)")
        site.hand_over = None  # it can't follow such paths

        assert first("subject", code=f"os.chdir(Path.home()); {making}; time.sleep(0.4)") == {"value": None}
        assert later("subject", code="time.sleep(0.4)") == {"value": None}
        if "0o300" in making:
            folder = site.folder / ("home/a" if "mkdir" in making else "home")
            eventually(lambda: stat.S_IMODE(folder.stat().st_mode) == 0o300)
        filling = "[Path(str(n)).write_bytes(os.urandom(1 << 20)) for n in range(6)]; time.sleep(10)"
        assert first("subject", code=filling)["error_type"] == "disk_limit"


def test_count_survives_folders_being_moved_under_it(tmp_path):
    for name in ("home/a/b/c", "home/z/y", "outside/big"):
        (tmp_path / name).mkdir(parents=True)
        for number in range(150):
            (tmp_path / name / str(number)).touch()
    (tmp_path / "outside/big/file").write_bytes(os.urandom(4 << 20))
    meter = disk.DiskMeter([str(tmp_path / "home")], 2 << 20)
    assert not meter.exceeded((), -1)
    assert meter.unfinished  # inside c or y

    for name in "az":
        (tmp_path / "home" / name).rename(tmp_path / "outside" / name)

    assert not meter.exceeded((), 60)
    assert not meter.unfinished


@pytest.mark.slow
def test_process_that_sets_up_a_worker_is_not_counted_against_it(project, monkeypatch):
    """It lasts an instant, and the monitor sees it only on a slow machine. So this one looks sooner, at many."""
    monkeypatch.setattr(monitor, "_BUSY_PERIOD", 0.0005)
    project.tool("subject")
    project.configure("[sandbox.subject]\nsubprocess = true\nprocesses = 1\nper_session = true")
    runner = project.runner()

    def first_call(number):
        with runner.session(str(number)) as session:
            return session.call("subject")

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(first_call, range(50))) == {"{}"}
