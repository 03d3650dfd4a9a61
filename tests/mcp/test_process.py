"""What `hermes serve` writes, and how it ends."""

import json
import signal
import sys

import psutil
import pytest

from agent import sample_tools
from mcp_clients import Wire
from support import eventually, is_running


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["--isolate", "--no-isolate"])
def test_nothing_but_protocol_reaches_standard_output(project, isolation):
    body = "print('noise'); os.write(1, b'noise'); return {'read': sys.stdin.read()}"
    project.tool("chatty", body, top="import os, sys\nprint('noise', flush=True)")
    project.tool("broken", top="raise ValueError('no')")
    wire = Wire(project, isolation)
    wire.call("chatty")
    assert wire.receive()["result"]["content"][0]["text"] == '{"read": ""}'
    out, errors = wire.process.communicate(timeout=30)
    assert (wire.process.returncode, out) == (0, "")
    assert "broken" in errors


@pytest.mark.slow
def test_bad_lines_do_not_end_the_server(project):
    project.tool("echo")
    wire = Wire(project)
    for line in ("not json", "[]", '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": 7}}'):
        wire.send(line)
    assert "error" in wire.receive()
    wire.call("echo", {"a": 1}, id=2)
    assert wire.receive()["result"]["content"][0]["text"] == '{"a": 1}'


@pytest.mark.slow
def test_an_edit_that_leaves_the_list_as_it_was_is_not_announced(project):
    project.tool("version", "return {'version': 1}")
    wire = Wire(project, "--reload")
    project.tool("version", "return {'version': 2}")
    next(line for line in wire.process.stderr if "Reloaded" in line)
    wire.call("version")
    assert wire.receive()["result"]["content"][0]["text"] == '{"version": 2}'


def close_input(process):
    process.stdin.close()


def vanish(process):
    process.stdout.close()
    process.stdin.close()


ENDINGS = {
    "input_closed": (close_input, 0),
    "client_vanished": (vanish, 0),
    "sigterm": (lambda process: process.terminate(), -signal.SIGTERM),
    "sigint": (lambda process: process.send_signal(signal.SIGINT), 130),
}


@pytest.mark.slow
@pytest.mark.parametrize(("end", "status"), ENDINGS.values(), ids=ENDINGS)
def test_everything_ends_with_the_server(project, state_folder, end, status):
    sample_tools.add_sleeper(project)
    project.tool("idle")
    wire = Wire(project)
    wire.call("sleeper")
    worker = sample_tools.busy_worker(project)
    family = [child.pid for child in psutil.Process(wire.process.pid).children(recursive=True)]
    assert worker in family
    end(wire.process)
    assert wire.process.wait(30) == status
    eventually(lambda: not any(map(is_running, family)))
    assert wire.process.stderr.read() == ""
    assert not list((state_folder / "runners").iterdir())
    assert "cancelled" in json.dumps(project.log())


def test_a_mistake_in_the_toolset_exits_2_with_nothing_on_standard_output(project):
    done = project.hermes("serve", "-t", "text_procesing")
    assert (done.returncode, done.stdout) == (2, "") and "text_processing" in done.stderr


def test_an_sdk_that_is_too_old_gets_the_install_command(project, tmp_path):
    project.write("../old/mcp-1.26.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: mcp\nVersion: 1.26.0\n")
    program = f"import sys; sys.path.insert(0, {str(tmp_path / 'old')!r}); import hermes_runner.__main__ as m; m.main()"
    process = project.start("serve", "-t", "text_processing", "--http", 0, command=[sys.executable, "-c", program])
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert process.returncode == 2 and f"{sys.executable} -m " in line and "[mcp" in line
