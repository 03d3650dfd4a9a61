"""The interactive conversation, on a real terminal."""

import contextlib
import os
import select
import sys

import pytest

from agent import sample_tools
from agent.mock_model import after, calling, http, reply
from support import HERMES, eventually, is_running

_ON_A_TERMINAL = [sys.executable, "-c", "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])", *HERMES]


class Terminal:
    def __init__(self, fd, process):
        self.process = process
        self._fd = fd
        self._unread = b""

    def type(self, text):
        os.write(self._fd, text.encode())

    def enter(self, line):
        self.expect("you> ")
        self.type(line + "\n")

    def expect(self, text):
        def shown():
            while select.select([self._fd], [], [], 0)[0]:
                self._unread += os.read(self._fd, 65536)
            return text.encode() in self._unread

        eventually(shown, 60)
        self._unread = self._unread.partition(text.encode())[2]

    def exit_status(self):
        return self.process.wait(30)


@pytest.fixture
def terminal(project, model):
    sample_tools.add_sleeper(project)
    project.tool("quick")
    project.tool(
        "slow", "progress('Reading', 1, 2); time.sleep(60)", top="import time\nfrom hermes_runner import progress"
    )
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {**os.environ, "TERM": "xterm"}
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, ours)
        cleanup.callback(os.close, theirs)
        process = project.start("run", "-t", "test", *model.flags, command=_ON_A_TERMINAL, env=env, **streams)
        yield Terminal(ours, process)


@pytest.mark.slow
def test_ctrl_c_cancels_the_turn_and_the_model_learns_what_ran(project, model, terminal):
    model.will(reply(None, calling("quick", '{"a": 1}', "a"), calling("sleeper", id="b")), reply("Still here."))
    terminal.enter("first")
    terminal.expect("quick ok")
    terminal.expect("Waiting for sleeper")
    worker = sample_tools.busy_worker(project)
    terminal.type("\x03")
    terminal.expect("Cancelled.")
    eventually(lambda: not is_running(worker))
    terminal.enter("second")
    terminal.expect("Still here.")
    quick, sleeper = model.results()
    assert (quick, sleeper["error_type"]) == ({"a": 1}, "cancelled")
    terminal.enter("exit")
    assert terminal.exit_status() == 0


@pytest.mark.slow
def test_a_prompt_cancelled_before_any_reply_is_forgotten(model, terminal):
    model.will(after(model.closing.wait, reply("Too late.")), reply("Hello."))
    terminal.enter("first")
    terminal.expect("Waiting for the model")
    eventually(lambda: model.requests)
    terminal.type("\x03")
    terminal.enter("second")
    terminal.expect("Hello.")
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "second"}]


@pytest.mark.slow
def test_a_full_context_is_explained_and_the_person_can_go_on(model, terminal):
    model.will(reply(None, calling("quick")), http(400, {"error": "context length exceeded"}), reply("Fresh."))
    terminal.enter("first")
    terminal.expect("context is full")
    terminal.enter("/new")
    terminal.enter("second")
    terminal.expect("Fresh.")
    assert len(model.requests[-1]["messages"]) == 1
    terminal.expect("you> ")
    terminal.type("\x04")
    assert terminal.exit_status() == 0


@pytest.mark.slow
def test_the_spinner_shows_progress(terminal, model):
    model.will(reply(None, calling("slow")))
    terminal.enter("Go.")
    terminal.expect("slow: 1/2 Reading")
