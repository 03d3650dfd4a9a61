"""A launcher that ends before it has started a worker: waited for if it was killed, reported if it is broken."""

import shlex
import sys

import psutil
import pytest

from support import call, eventually, is_running


@pytest.fixture
def spoil_launchers(project, monkeypatch):
    """Gives a runner with no worker, whose next `count` launchers pause, then run a shell command, not Python."""

    def spoil(command, count):
        project.tool("subject", "return {'pid': os.getpid()}", top="import os")
        runner = project.runner()
        worker = psutil.Process(call(runner, "subject")["pid"])
        for process in (worker.parent().parent(), worker):
            process.kill()
            eventually(lambda pid=process.pid: not is_running(pid))
        starts = shlex.quote(str(project.write("../starts", "")))
        script = f"""\
            #!/bin/sh
            echo >> {starts}
            [ $(wc -l < {starts}) -gt {count} ] || {{ sleep 0.02; {command}; }}
            exec {shlex.quote(sys.executable)} "$@"
        """
        (python := project.write("../python", script)).chmod(0o700)
        monkeypatch.setattr(sys, "executable", str(python))
        return runner

    return spoil


def starts(project):
    return len((project.path.parent / "starts").read_text())


@pytest.mark.slow
def test_call_waits_while_one_launcher_after_another_is_killed(project, spoil_launchers):
    runner = spoil_launchers("kill -KILL $$", count=25)

    assert list(call(runner, "subject")) == ["pid"]
    assert starts(project) == 26


@pytest.mark.slow
def test_wait_for_a_launcher_ends_with_the_queue_timeout(project, spoil_launchers):
    project.configure("[runner]\nqueue_timeout = 1")
    runner = spoil_launchers("kill -KILL $$", count=500)

    result = call(runner, "subject")

    assert result["error_type"] == "unavailable"
    assert "the launcher keeps ending: it was killed by SIGKILL" in result["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("exit 127", "it exited with status 127"),
        ("kill -TERM $$", "it was killed by SIGTERM"),
        ("printf 'ImportError: msgpack' >&0; kill -KILL $$", "ImportError: msgpack"),
    ],
)
def test_broken_launcher_is_reported_without_a_wait_and_tried_again(project, spoil_launchers, command, reason):
    runner = spoil_launchers(command, count=8)

    result = call(runner, "subject")

    assert result["error_type"] == "unavailable"
    assert f"the launcher keeps ending: {reason}" in result["error"]
    eventually(lambda: "pid" in call(runner, "subject"))
