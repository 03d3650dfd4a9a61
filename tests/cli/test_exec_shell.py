"""`hermes exec` at a terminal is a confined shell, with the user's PATH and name but not the user's terminal."""

import contextlib
import fcntl
import os
import shlex
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from support import eventually
from terminal import CTRL_C, Terminal

HERMES = (sys.executable, "-Pm", "hermes_runner")
SHELL = ("exec", "--sandbox", "terminal", "--workspace", ".", "--")


@pytest.fixture
def at_terminal(project):
    with contextlib.ExitStack() as cleanup:
        yield lambda *command, **env: cleanup.enter_context(contextlib.closing(Terminal(project, command, env)))


def users_side(terminal):
    return open(os.readlink(f"/proc/{terminal.process.pid}/fd/0"), "rb", 0, opener=without_control)


def without_control(path, flags):
    return os.open(path, flags | os.O_NOCTTY)


def program(project, path, says):
    project.write(path, f"#!/bin/sh\necho {says}").chmod(0o755)
    return str((project.path / path).parent)


@pytest.mark.slow
def test_bash_has_job_control_ctrl_c_and_the_size_of_the_window(at_terminal):
    terminal = at_terminal(*HERMES, *SHELL, "bash")
    terminal.type("echo $TERM-$((6 * 7)) > /dev/tty\n")
    start = terminal.expect("xterm-42")

    terminal.type("sh -c 'echo $((6 * 8)); exec sleep 100'\n")
    terminal.expect("48")
    terminal.type(CTRL_C)
    terminal.expect("^C")
    terminal.type("echo status $?; until [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; exit 7\n")
    terminal.expect("status 130")
    with users_side(terminal) as screen:
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))

    assert terminal.status() == 7
    assert "job control" not in start and "denied" not in start


def test_command_never_holds_or_reaches_the_users_terminal(at_terminal):
    code = """if True:
        import os
        print("ready"); users = input()
        held = [fd for fd in range(256) if os.path.exists(f"/proc/self/fd/{fd}")]
        print(held, {os.ttyname(fd) == users for fd in held}, end=" ")
        try: open(users)
        except PermissionError: print("refused")
    """
    terminal = at_terminal(*HERMES, *SHELL, sys.executable, "-ISc", code)
    terminal.expect("ready")
    with users_side(terminal) as screen:
        terminal.type(f"{screen.name}\n")

    terminal.expect("[0, 1, 2] {False} refused")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("-- stty -echo", 0), ("-- no-such-program", 127), ("--timeout 0.2s -- sleep 60", 124)],
    ids=["ends", "never starts", "is ended"],
)
def test_users_terminal_is_left_as_it_was(project, at_terminal, arguments, status):
    project.configure("[sandbox.box]")  # It needs no `subprocess`.
    run = f"{shlex.join(HERMES)} exec --sandbox box {arguments}"

    terminal = at_terminal("sh", "-c", f'was=$(stty -g); {run}; echo "status $? $(stty -g | grep -cx $was)"')

    terminal.expect(f"status {status} 1")


@pytest.mark.slow
def test_pipeline_keeps_the_keyboard_and_gets_plain_bytes(at_terminal):
    run = shlex.join([*HERMES, *SHELL, "sh", "-c", "test -p /dev/stdin && echo pipe"])

    at_terminal("sh", "-c", f"{run} | tr '\\r\\n' RN").expect("pipeN")


@pytest.mark.slow
def test_closing_the_window_ends_the_shell(project):
    terminal = Terminal(project, [*HERMES, *SHELL, "sh", "-c", "echo ready; sleep 100"])
    terminal.expect("ready")
    family = psutil.Process(terminal.process.pid).children(recursive=True)

    terminal.close()

    terminal.status()
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))


def test_path_keeps_its_order_where_it_is_readable_and_a_loss_is_named(project, at_terminal):
    closed, granted = program(project, "closed/node", "closed"), program(project, "granted/node", "granted")
    program(project, "granted/ls", "mine")
    project.configure("[sandbox.box]\nsubprocess = true\nread = ['granted']")
    command = ("exec", "--sandbox", "box", "--", "sh", "-c", "echo $(node) $(ls)")

    terminal = at_terminal(*HERMES, *command, PATH=f"{closed}:{granted}:/usr/bin:/bin")

    assert f"can't read {closed}/node, and finds {granted}/node" in terminal.expect("granted mine")


@pytest.mark.slow
def test_runners_environment_keeps_its_place_on_the_users_path(project, at_terminal):
    folder = os.path.dirname(sys.executable)
    command = ("exec", "--sandbox", "terminal", "--", "sh", "-c", "command -v python3; pytest --version")

    terminal = at_terminal(*HERMES, *command, PATH=f"{folder}:/usr/bin:/bin")

    assert f"{folder}/python3" in terminal.expect(f"pytest {pytest.__version__}")


@pytest.mark.slow
def test_program_runs_from_the_workspace(project):
    program(project, "repository/build", "built")
    (project.path / "repository/shell").symlink_to("/bin/sh")
    run = ("exec", "--sandbox", "terminal", "--workspace", "repository", "--")

    assert project.hermes(*run, "./build").stdout == "built\n"
    assert project.hermes(*run, "./shell", "build").stdout == "built\n"


@pytest.mark.slow
def test_git_has_the_users_name_and_nothing_else_of_the_configuration(project, tmp_path):
    name, settings = 'Zoë "Z" O\\Neil; #1', tmp_path / "gitconfig"
    for key, value in (("user.name", name), ("user.email", "z@example.com"), ("github.token", "canary")):
        subprocess.run(["git", "config", "--file", settings, key, value], check=True)
    script = """
        git init -q app && cd app && git commit -qm first --allow-empty && git log --format='%an %ce'
        git config github.token; git config user.name Other; git config user.name
    """

    done = project.hermes(*SHELL, "sh", "-c", script, env={"GIT_CONFIG_GLOBAL": str(settings)})

    assert done.stdout.splitlines() == [f"{name} z@example.com", "Other"], done.stderr
