"""The console, at a terminal and on a pipe."""

import json

import pytest

from support import HERMES, eventually
from terminal import CTRL_C, CTRL_D, TAB, UP

PROMPT = "hermes> "
PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}, "count": {"type": "integer"}}}


@pytest.fixture
def console(project, terminal):
    def start(*options):
        screen = terminal(*HERMES, "run", "-t", "test", *options)
        screen.expect(PROMPT)
        return screen

    project.tool("echo_back", parameters=PARAMETERS)
    return start


def test_tab_completes_tools_and_keys_and_up_recalls_a_line(console):
    screen = console()

    screen.type(f'ec{TAB}te{TAB}"你好 b" co{TAB}3\n')
    screen.expect('{"text": "你好 b", "count": 3}')
    screen.expect(PROMPT)
    screen.type(f"{UP}0\n")
    screen.expect('{"text": "你好 b", "count": 30}')
    screen.expect(PROMPT)
    screen.type(CTRL_D)

    assert screen.status() == 0


@pytest.mark.slow
def test_ctrl_c_cancels_a_call_and_at_the_prompt_ends_the_console(project, console):
    project.tool("slow", "open('out/entered', 'w').close()\nimport time; time.sleep(60)")
    project.configure("[sandbox.slow]\nwrite = 'out'")
    screen = console()
    screen.type("slow\n")
    eventually((project.path / "out/entered").exists)

    screen.type(CTRL_C)

    screen.expect("Cancelled.")
    screen.expect(PROMPT)
    screen.type("echo_back count=1\n")
    screen.expect('{"count": 1}')
    screen.expect(PROMPT)
    # Python misses a signal that comes just before readline starts to wait, so a person would press it again.
    eventually(lambda: screen.process.poll() is not None or screen.type(CTRL_C))
    assert screen.status() in (130, -2)


@pytest.mark.slow
def test_tool_added_under_reload_completes(project, console):
    screen = console("--reload")

    project.tool("newcomer", "return ['arrived']")

    screen.expect("toolsets.py.")
    screen.type(f"newc{TAB}\n")
    screen.expect('["arrived"]')


@pytest.mark.slow
def test_breakpoint_returns_to_the_console(project, console):
    project.tool("paused", "breakpoint()\nreturn ['resumed']")
    screen = console("--no-isolate")

    screen.type("paused\n")
    screen.expect("(Pdb) ")
    screen.type("c\n")
    screen.expect('["resumed"]\r\n')
    screen.expect(PROMPT)
    screen.type(f"ec{TAB}count=1\n")
    screen.expect('{"count": 1}')


@pytest.mark.slow
def test_each_line_on_a_pipe_gets_its_result_and_a_bad_one_costs_only_itself(project):
    project.tool("echo", parameters=PARAMETERS)
    lines = [b"\xef\xbb\xbfecho text=42 count=42", b"", b'echo text="open', b"echo text=\xff", b"echo oops", b"ecko"]
    lines += [b"help echo", b'echo {"count": 1}', b"exit", b"echo"]

    done = project.hermes("run", "-t", "test", input=b"\r\n".join(lines), env={"PYTHONIOENCODING": "utf-8:strict"})

    first, *failures, last = map(json.loads, done.stdout.splitlines())
    assert (first, last, done.returncode) == ({"text": "42", "count": 42}, {"count": 1}, 0)
    assert [failure["error_type"] for failure in failures] == [*["invalid_arguments"] * 3, "unknown_tool"]
    assert b"The echo tool." in done.stderr


@pytest.mark.slow
def test_failure_shows_its_traceback_and_what_it_printed(project):
    project.tool("subject", "print('dividing by', args['n'])\nreturn [1 / args['n']]")

    done = project.hermes("run", "-t", "test", input="subject n=0\nsubject n=1\n")

    assert "dividing by 0" in done.stderr
    assert "return [1 / args['n']]" in done.stderr
    assert done.stdout.splitlines()[1] == "[1.0]"
