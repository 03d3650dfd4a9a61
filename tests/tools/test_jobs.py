"""Every job here ends by itself within a minute, and is aimed only at what the test made."""

import sys

import pytest

from hermes_sandbox.parent import scheduler
from support import call, eventually, is_running

SPIN = "while [ $SECONDS -lt 30 ]; do :; done"
HOLD_40MB = f"{sys.executable} -c 'import time; x = b\"x\" * 40_000_000; time.sleep(30)'"


def start(caller, command, **more):
    return call(caller, "terminal", {"command": command, "background": True, **more})["session_id"]


def ask(caller, action, job, **more):
    return call(caller, "process", {"action": action, "session_id": job, **more})


def await_output(caller, job, text):
    eventually(lambda: text in ask(caller, "poll", job)["output"])


def await_end(caller, job):
    """The call that is under way when a limit strikes fails with the limit's own error."""
    eventually(lambda: ask(caller, "poll", job).get("status", "running") != "running")
    return ask(caller, "poll", job)


@pytest.fixture
def runner(project):
    return project.runner("terminal")


@pytest.mark.parametrize("isolate", [True, False])
def test_job_takes_input_and_gives_its_output_and_exit_code(project, isolate):
    runner = project.runner("terminal", isolate=isolate)
    job = start(runner, "echo ready; timeout 30 cat; exit 3")

    assert ask(runner, "wait", job, timeout=0.1)["status"] == "running"
    ask(runner, "write", job, data="一")
    ask(runner, "submit", job, data="two")
    ask(runner, "close", job)
    result = ask(runner, "wait", job)

    assert (result["status"], result["exit_code"], result["output"]) == ("exited", 3, "ready\n一two\n")
    assert "has ended, with exit code 3" in ask(runner, "write", job, data="late")["error"]
    assert [each["session_id"] for each in call(runner, "process", {"action": "list"})["processes"]] == [job]


def test_closing_a_terminal_ends_its_input_in_the_middle_of_a_line(runner):
    job = start(runner, "timeout --foreground 30 wc -c", pty=True)
    ask(runner, "write", job, data="abc")
    ask(runner, "close", job)
    result = ask(runner, "wait", job)
    assert (result["exit_code"], result["output"].strip()) == (0, "abc3")


def test_input_arrives_whole_or_says_how_much_did(runner):
    counter, deaf = start(runner, "timeout 30 wc -c"), start(runner, "sleep 30")

    ask(runner, "write", counter, data="x" * 1_000_000)
    ask(runner, "close", counter)

    assert ask(runner, "wait", counter)["output"] == "1000000\n"
    assert "of 1000000 bytes were sent" in ask(runner, "write", deaf, data="x" * 1_000_000, timeout=0.2)["error"]


@pytest.mark.slow
@pytest.mark.parametrize(("first", "exit_code"), [(":", 143), ("trap '' TERM", 137)])
def test_kill_ends_the_job_and_its_children(runner, first, exit_code):
    job = start(runner, f"{first}; sleep 30 & echo $!; wait")
    await_output(runner, job, "\n")

    result = ask(runner, "kill", job)

    assert (result["status"], result["exit_code"]) == ("killed", exit_code)
    eventually(lambda: not is_running(int(result["output"])), seconds=5)


def test_log_is_bounded_and_its_lines_keep_their_numbers(runner):
    job = start(runner, "seq 0 499999")
    ask(runner, "wait", job)

    last, oldest = ask(runner, "log", job, limit=2), ask(runner, "log", job, offset=0, limit=10**6)

    assert (last["output"], last["total_lines"], last["truncated"]) == ("499998\n499999\n", 500_000, True)
    assert ask(runner, "log", job, offset=490_000, limit=2)["output"] == "490000\n490001\n"
    assert oldest["output"] == "".join(f"{number}\n" for number in range(500_000 - 128 * 1024 // 7, 500_000))


@pytest.mark.slow
def test_only_the_latest_ended_jobs_are_kept(runner):
    running = start(runner, "sleep 60")
    for _ in range(36):
        ask(runner, "wait", start(runner, "true"))

    kept = [each["session_id"] for each in call(runner, "process", {"action": "list"})["processes"]]

    assert kept[0] == running
    assert len(kept) < 36


@pytest.mark.slow
def test_bad_requests_say_what_is_wrong(project, runner):
    assert "needs the job's session_id" in call(runner, "process", {"action": "poll"})["error"]
    assert "has no job '../x'" in ask(runner, "poll", "../x")["error"]
    project.configure("[sandbox.terminal]\nfresh = true")
    assert "fresh" in call(project.runner("terminal"), "terminal", {"command": "true", "background": True})["error"]


@pytest.mark.parametrize("config", ["", "[sandbox.terminal]\nper_session = false"])
def test_no_other_session_sees_a_job(project, config):
    project.configure(config)
    runner = project.runner("terminal")
    alice = runner.session("alice")
    job = start(alice, "sleep 30")

    for other in (runner.session("bob"), runner):
        assert call(other, "process", {"action": "list"})["processes"] == []
        assert "has no job" in ask(other, "kill", job)["error"]
    assert ask(alice, "poll", job)["status"] == "running"


@pytest.mark.slow
def test_another_worker_can_manage_a_job(project, runner):
    job, other = start(runner, "read -t 30 word; echo got $word; sleep 30"), project.runner("terminal")

    ask(other, "submit", job, data="it")
    await_output(other, job, "got it")

    assert ask(other, "kill", job)["status"] == "killed"


@pytest.mark.slow
def test_job_outlasts_calls_that_time_out(project):
    runner = project.runner("terminal", timeout=3)
    job = start(runner, "sleep 30")

    assert call(runner, "terminal", {"command": "sleep 30", "timeout": 600})["error_type"] == "timeout"
    assert ask(runner, "wait", job, timeout=600)["status"] == "running"


@pytest.mark.slow
def test_worker_is_idle_only_once_its_job_has_ended(project):
    project.configure("[sandbox.terminal]\nidle_timeout = '0.3s'")
    runner = project.runner("terminal")
    job = start(runner, "sleep 2; echo done")

    eventually(lambda: not runner.status()["workers"])

    result = ask(runner, "poll", job)
    assert (result["status"], result["output"]) == ("exited", "done\n")


@pytest.mark.slow
def test_job_keeps_its_place_until_nobody_asks_about_it(project, monkeypatch):
    project.configure("[runner]\nmax_workers = 2")
    runner = project.runner("terminal")
    alice = runner.session("alice")
    job = start(alice, "sleep 60")

    for name in "bcd":
        assert call(runner.session(name), "terminal", {"command": "true"})["exit_code"] == 0
    assert ask(alice, "poll", job)["status"] == "running"

    start(runner.session("d"), "sleep 60")
    monkeypatch.setattr(scheduler, "JOBS_HOLD_PLACE", 0)
    call(runner.session("e"), "terminal", {"command": "true"})
    assert "make room" in ask(alice, "poll", job)["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "command", "error_type"),
    [
        ("cpu = '1s'", SPIN, "cpu_limit"),
        ("disk = '2MB'", "for n in 1 2 3; do head -c 1000000 /dev/zero > $TMPDIR/$n; done; sleep 30", "disk_limit"),
        ("memory = '100MB'", f"for _ in 1 2 3 4; do {HOLD_40MB} & done; wait", "memory_limit"),
    ],
    ids=["cpu", "disk", "memory"],
)
def test_job_that_a_limit_ends_says_so_and_keeps_its_output(project, limit, command, error_type):
    project.configure(f"[sandbox.terminal]\n{limit}")
    alice = project.runner("terminal").session("alice")

    result = await_end(alice, start(alice, f"echo begun; sleep 0.5; {command}"))

    assert (result["status"], result["error_type"], result["output"]) == ("lost", error_type, "begun\n")
    assert f"Set {limit.split()[0]} under [sandbox.terminal]" in result["hint"]


@pytest.mark.slow
def test_job_that_mostly_sleeps_never_runs_out_of_cpu(project):
    project.configure("[sandbox.terminal]\ncpu = '0.2s'\n[tool.terminal]\ncpu = '5s'\n[tool.process]\ncpu = '5s'")
    runner = project.runner("terminal")
    project.write(
        "workspace/server.py",
        """
        import time
        while time.process_time() < 0.3:
            until = time.process_time() + 0.002
            while time.process_time() < until:
                pass
            time.sleep(0.04)
        """,
    )
    job = start(runner, f"{sys.executable} -S server.py")
    pid = ask(runner, "poll", job)["pid"]

    eventually(lambda: not is_running(pid), seconds=40)

    assert ask(runner, "wait", job)["exit_code"] == 0


def test_crash_of_the_worker_is_named_and_an_ended_job_keeps_its_own_ending(runner):
    ended, job = start(runner, "exit 4"), start(runner, "sleep 30")
    ask(runner, "wait", ended)

    assert call(runner, "terminal", {"command": "kill -SEGV $PPID; sleep 30"})["error_type"] == "crashed"

    assert "SIGSEGV" in ask(runner, "poll", job)["error"]
    assert ask(runner, "poll", ended)["exit_code"] == 4


@pytest.mark.slow
def test_job_outlasts_a_reload_unless_that_replaces_its_worker(project):
    runner = project.runner("terminal", reload=True)
    alice = runner.session("alice")
    job = start(alice, "sleep 60")

    project.configure("[sandbox.file]\nmemory = '300MB'")
    eventually(lambda: any("Reloaded" in warning for warning in project.warnings))
    assert ask(alice, "poll", job)["status"] == "running"

    project.configure("[sandbox.terminal]\nmemory = '300MB'")
    assert "a reload" in await_end(alice, job)["error"]


@pytest.mark.slow
def test_next_runner_says_that_the_last_was_closed(project, runner):
    job = start(runner, "sleep 30")
    pid = ask(runner, "poll", job)["pid"]

    runner.close()

    assert not is_running(pid)
    assert "runner was closed" in ask(project.runner("terminal"), "poll", job)["error"]


def test_runner_writes_its_note_through_no_link(project, runner):
    canary = project.write("canary", "")
    start(runner, "sleep 30")
    assert call(runner, "terminal", {"command": f"ln -sf {canary} $HERMES_RUNNER_JOB_NOTE"})["exit_code"] == 0

    runner.close()

    assert canary.read_text() == ""


@pytest.mark.parametrize(("more", "asked"), [("", ["terminal", "process"]), ("approve = false", ["terminal"])])
def test_input_to_a_job_needs_approval_as_a_command_does(project, more, asked):
    project.configure(f"[tool.terminal]\napprove = true\n[tool.process]\n{more}")
    names = []
    runner = project.runner("terminal", approve=lambda name, *_: names.append(name) is None)

    ask(runner, "submit", start(runner, "timeout 30 sh"), data="true")

    assert names == asked


def test_projects_own_terminal_file_need_not_have_process(project):
    project.tool("terminal", "return 'own'", toolset="terminal")

    assert "own" in project.runner("terminal").call("terminal", {})
