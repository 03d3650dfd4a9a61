"""A failure shows its traceback, and a debugger can reach a handler."""

import json
import os
import sys

import pytest

from support import HERMES, call


@pytest.mark.slow
@pytest.mark.parametrize("isolate", ["--isolate", "--no-isolate"])
def test_failure_shows_output_then_the_tools_own_frames(project, isolate):
    project.tool("subject", "print('before the fall')\nraise ValueError('no such ticket')")

    done = project.hermes("run", "-t", "test", isolate, "--call", "subject", env={"PYTHONUNBUFFERED": ""})

    assert (done.returncode, json.loads(done.stdout)["error_type"]) == (1, "exception")
    assert done.stderr.index("before the fall") < done.stderr.index('subject.py", line 6, in handle')
    assert done.stderr.count('File "') == 1


@pytest.mark.slow
def test_file_that_does_not_load_shows_its_traceback(project):
    project.tool("subject", top="print('loading')\nLIMIT = int('many')")

    done = project.hermes("run", "-t", "test", "--call", "subject")

    assert json.loads(done.stdout)["error_type"] == "load_failed"
    assert "loading\n" in done.stderr
    assert "LIMIT = int('many')" in done.stderr


@pytest.mark.slow
def test_traceback_and_output_carry_no_secret_and_no_escape_code(project):
    project.tool(
        "subject", "print('\\x1b[2J', T)\nraise ValueError('\\x1b]0;' + T)", top="import os; T = os.environ['T']"
    )
    project.configure("[sandbox.subject]\nenv = 'T'")

    done = project.hermes("run", "-t", "test", "--call", "subject", env={"T": "canary-token"})

    assert "\\x1b[2J ***" in done.stderr
    assert "\x1b" not in done.stderr
    assert "canary-token" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_breakpoint_works_without_isolation(project, terminal, is_async):
    project.tool("subject", "total = 6 * 7\nbreakpoint()\nreturn {'total': total}", is_async=is_async)

    screen = terminal(*HERMES, "run", "-t", "test", "--no-isolate", "--timeout", "1ms", "--call", "subject")

    assert "no sandbox and no limits" in screen.expect("(Pdb) ")
    screen.type("p total + 1\n")
    screen.expect("43")
    screen.type("c\n")
    screen.expect('{"total": 42}')
    assert screen.status() == 0


@pytest.mark.slow
def test_debugger_stays_off_standard_output_and_can_be_quit(project):
    project.tool("subject", "breakpoint()\nreturn {}")

    done = project.hermes("run", "-t", "test", "--no-isolate", "--call", "subject", input="p 6 * 7\nq\n")

    assert "(Pdb) 42" in done.stderr
    assert json.loads(done.stdout)["error_type"] == "exception"


@pytest.mark.slow
def test_breakpoint_in_a_worker_names_the_flag(project):
    project.tool("subject", "breakpoint()")

    assert "--no-isolate" in call(project.runner(), "subject")["error"]


@pytest.mark.slow
def test_without_isolation_each_sandbox_still_has_its_own_libraries(project):
    project.write("tools/counter.py", "import itertools\nCOUNT = itertools.count(1)")
    for name in ("first", "second"):
        project.tool(name, "from tools.counter import COUNT\nreturn [next(COUNT)]")
    project.list("word_count")

    for isolate in (True, False):
        runner = project.runner(isolate=isolate)
        assert [call(runner, name) for name in ("first", "first", "second")] == [[1], [2], [1]]


@pytest.mark.slow
def test_without_isolation_the_host_keeps_its_modules_and_its_folder(project):
    import tools

    project.tool("subject", "return [os.getpid(), os.getcwd()]", top="import os")
    here = os.getcwd()

    assert call(project.runner(isolate=False), "subject") == [os.getpid(), str(project.path)]
    assert (sys.modules["tools"], os.getcwd()) == (tools, here)
