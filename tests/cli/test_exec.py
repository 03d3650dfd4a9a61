"""`hermes exec` runs any command under a sandbox's grants and limits, as if it had been run directly."""

import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from support import eventually, is_running

EXEC = ("exec", "--sandbox", "box")


@pytest.fixture(autouse=True)
def box(project):
    project.configure("[sandbox.box]")


def run(project, *command, flags=(), **options):
    return project.hermes(*EXEC, *flags, "--", *command, **options)


def start(project, *command, **options):
    return project.start(*EXEC, "--", *command, **options)


def python(code):
    return (sys.executable, "-IS", "-c", code)


@pytest.mark.slow
def test_streams_and_status_pass_through_with_nothing_added(project):
    data = bytes(range(256)) * 12_000  # over the output limit, which is for results
    code = """if True:
        import sys
        sys.stdout.buffer.write(open("/dev/stdin", "rb").read())
        sys.stderr.write(sys.argv[1])
        sys.exit(3)
    """

    done = run(project, *python(code), "--timeout 雪", input=data)

    assert (done.returncode, done.stderr.decode(), done.stdout == data) == (3, "--timeout 雪", True)


@pytest.mark.slow
def test_each_reply_comes_at_once_and_the_usual_deadlines_do_not_apply(project):
    project.configure("[limits]\ntimeout = '1ms'\ncpu = '1ms'\n[sandbox.box]")
    code = """if True:
        import os, time
        while data := os.read(0, 9):
            end = time.process_time() + 0.3
            while time.process_time() < end: pass
            os.write(1, data)
    """
    process = start(project, *python(code), encoding=None, bufsize=0)

    for byte in (b"a", b"b", b"c"):
        process.stdin.write(byte)
        assert process.stdout.read(1) == byte
    [runner] = json.loads(project.hermes("runner", "status", "--json").stdout)["runners"]
    process.stdin.close()

    assert process.wait() == 0
    assert [worker["sandbox"] for worker in runner["workers"]] == ["box"]
    assert [(r["sandbox"], r["outcome"]) for r in project.log() if r["event"] == "call"] == [("box", "ok")]


@pytest.mark.slow
def test_only_granted_files_and_variables_are_there_and_a_refusal_has_its_hint(project):
    project.write("open/a", "granted\n")
    project.write("closed/b", "canary\n")
    project.configure("[sandbox.box]\nread = ['open']\nenv = ['GIVEN']")
    script = 'read a < open/a; echo "$a $GIVEN $WITHHELD."; echo changed > open/a; read b < closed/b'

    done = run(project, "sh", "-c", script, env={"GIVEN": "given", "WITHHELD": "canary"})

    assert (done.stdout, (project.path / "open/a").read_text()) == ("granted given .\n", "granted\n")
    assert done.returncode not in (0, 125)
    assert f"sh tried to read {project.path}/closed/b" in done.stderr
    assert "[sandbox.box]\nwrite = [" in done.stderr


@pytest.mark.slow
def test_other_programs_and_the_network_need_their_grants(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        connect = python(f"import socket; socket.create_connection({address}); print('connected')")
        both = ("sh", "-c", '"$@" && :', "sh", *connect)

        no_programs = run(project, *both)
        no_network = run(project, *connect)
        project.configure(f"[sandbox.box]\nsubprocess = true\nnetwork = ['127.0.0.1:{address[1]}']")
        granted = run(project, *both)

    assert (no_programs.stdout, no_network.stdout, granted.stdout) == ("", "", "connected\n")
    assert "subprocess = true" in no_programs.stderr
    assert f'network = ["127.0.0.1:{address[1]}"]' in no_network.stderr


@pytest.mark.slow
def test_refusal_that_a_server_survives_is_logged_while_it_runs_and_is_not_blamed_later(project):
    project.write("closed/canary", "")
    process = start(project, "sh", "-c", "{ read a < closed/canary; } 2>/dev/null; read line; exit 4")

    eventually(lambda: any(r["event"] == "denied" and "closed/canary" in r["text"] for r in project.log()), 60)

    assert (process.communicate("\n"), process.returncode) == (("", ""), 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("section", "flags", "code", "status", "said"),
    [
        ("", ["--timeout", "0.2s"], "import time; time.sleep(60)", 124, "timeout"),
        ("cpu = '0.2s'", [], "import time\nwhile time.process_time() < 20: pass", 125, "of CPU time"),
        ("", ["--memory", "64MB"], "bytearray(200 << 20)", 1, "MemoryError"),
    ],
    ids=["timeout", "cpu", "memory"],
)
def test_limits_apply(project, section, flags, code, status, said):
    project.configure(f"[sandbox.box]\n{section}")

    done = run(project, *python(code), flags=flags)

    assert (done.returncode, done.stdout, said in done.stderr) == (status, "", True)


@pytest.mark.slow
def test_signals_reach_the_command_and_its_death_by_one_is_the_status(project):
    code = """if True:
        import os, signal, time
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
            signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
        print(os.getpid(), flush=True)
        time.sleep(60)
    """
    process = start(project, *python(code))
    command = psutil.Process(int(process.stdout.readline()))

    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        process.send_signal(number)
        assert int(process.stdout.readline()) == number
    process.send_signal(signal.SIGTSTP)
    eventually(lambda: command.status() == psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    process.send_signal(signal.SIGCONT)
    process.terminate()

    assert (process.wait(), process.stderr.read()) == (128 + signal.SIGTERM, "")


@pytest.mark.slow
@pytest.mark.parametrize("end", ["its own", "our death"])
def test_nothing_outlives_the_command(project, end):
    project.configure("[sandbox.box]\nsubprocess = true")
    process = start(project, "sh", "-c", "sleep 60 & echo $!; read line")
    child = int(process.stdout.readline())

    process.communicate("\n") if end == "its own" else process.kill()

    eventually(lambda: not is_running(child))


def test_reader_that_leaves_gives_the_command_sigpipe(project):
    process = start(project, "head", "-c", "100000000", "/dev/zero", stdin=subprocess.DEVNULL)
    process.stdout.read(1)

    process.stdout.close()

    assert process.wait() == 128 + signal.SIGPIPE


@pytest.mark.slow
def test_tools_sandbox_has_its_grants_and_can_run_a_script_that_it_wrote(project):
    project.write("workspace/script", "#!/bin/sh\nls").chmod(0o755)

    done = project.hermes("exec", "--sandbox", "terminal", "workspace/script")

    assert (done.returncode, done.stdout, done.stderr) == (0, "script\n", "")


@pytest.mark.slow
def test_link_that_a_sandbox_planted_gains_it_nothing(project):
    canary = project.write("closed/canary", "echo read")
    (project.path / "out").mkdir()
    (project.path / "out/link").symlink_to(canary)
    project.configure("[sandbox.box]\nwrite = ['out']")
    as_a_script = run(project, "sh", "out/link")
    project.configure("[sandbox.box]\nwrite = ['out']\n[sandbox.word_count]\nread = ['out/link']")
    as_a_grant = project.hermes("run", "-t", "text_processing", "--call", "word_count")

    assert (as_a_script.returncode, as_a_script.stdout, as_a_grant.returncode) == (126, "", 2)
    assert "box can change" in as_a_script.stderr and "box can change" in as_a_grant.stderr


@pytest.mark.parametrize(
    ("config", "program", "status", "said"),
    [
        ("[sandbox.boxy]", "true", 2, "Did you mean 'boxy'"),
        ("[sandbox.box]\nwrite = ['hermes.toml']", "true", 2, "is refused"),
        ("[sandbox.box]", "no-such-program", 127, "no-such-program is not in"),
        ("[sandbox.box]", "./hermes.toml", 126, "not executable"),
    ],
    ids=["sandbox", "grant", "missing", "not executable"],
)
def test_mistake_is_named_on_standard_error(project, config, program, status, said):
    project.configure(config)

    done = run(project, program)

    assert (done.returncode, done.stdout, said in done.stderr) == (status, "", True)


@pytest.mark.slow
def test_output_that_cannot_be_written_fails_the_command(project):
    with open("/dev/full", "w") as full:
        process = start(project, "echo", "lost", stdout=full)

        assert process.wait(60) == 1
    assert "No space left" in process.stderr.read()
