"""A server's own error is blamed on its sandbox only if it names what was refused."""

import json
import socket

import pytest

from hermes_runner.hints import server_errors
from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.parent import blame
from mcp_clients import Wire
from support import call

SERVER = """
import contextlib, json, os, socket, sys, threading, time

def perform(connect=0, read=(), files=0, threads=0, then="", say=""):
    if connect:
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", connect), 5).close()
    for path in read:
        with contextlib.suppress(OSError):
            open(path).close()
    done = threading.Event()
    with contextlib.suppress(RuntimeError):
        for _ in range(threads):
            threading.Thread(target=done.wait, args=(5,)).start()
    done.set()
    try:
        with contextlib.ExitStack() as held:
            for _ in range(files):
                held.enter_context(open(os.devnull))
    except OSError as error:
        say = str(error)
    if then == "exit":
        sys.exit(say)
    time.sleep(5 if then == "hang" else 0)
    return {"content": [{"type": "text", "text": say}], "isError": True}

perform(**json.loads(sys.argv[1]))
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": lambda: {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": lambda: {"tools": [{"name": "fail", "description": "Fails.", "inputSchema": {"type": "object"}}]},
        "tools/call": lambda: perform(**request["params"]["arguments"]),
    }.get(request.get("method"))
    answer = {"result": result()} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
CRASH = "### Error\nError: Target closed\nBrowser logs:\n[err] Failed to connect to 127.0.0.1:{}: Permission denied"


def add_server(project, more="", **at_start):
    project.write("server.py", SERVER)
    command = ["python", "-S", "server.py", json.dumps(at_start)]
    project.configure(f"[sandbox.test]\ncommand = {json.dumps(command)}\n{more}")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_vague_error_lists_what_that_call_was_refused_and_blames_none(project, port):
    add_server(project)
    runner, canary = project.runner(), str(project.write("closed/canary", ""))

    for say in ("Could not connect to the browser", CRASH.format(port)):
        failure = call(runner, "fail", {"read": [canary, "/etc/hostname"], "connect": port, "say": say})
        assert failure.keys() == {"error", "hint"} and failure["error"] == say
        assert f"may be unrelated: connect to 127.0.0.1:{port}; read {canary}. " in failure["hint"]
        assert "network =" not in failure["hint"]
    assert call(runner, "fail", {"say": "No such table"}) == {"error": "No such table"}


def test_error_that_names_the_host_is_blamed_on_it(project, port):
    add_server(project)

    failure = call(project.runner(), "fail", {"connect": port, "say": f"connect EACCES 127.0.0.1:{port}"})

    assert failure["error_type"] == "denied" and f'network = ["127.0.0.1:{port}"]' in failure["hint"]


def test_list_is_short_and_masked(project):
    project.write(".env", "TOKEN=canary-9f27c1")
    add_server(project, "env = ['TOKEN']")
    paths = [str(project.write(f"closed/{'x' * 200}-canary-9f27c1-{number}", "")) for number in range(9)]

    hint = call(project.runner(), "fail", {"read": paths, "say": "Failed"})["hint"]

    assert "and 4 more" in hint and "9f27c1" not in hint and len(hint) < 1000


@pytest.mark.slow
@pytest.mark.parametrize(("key", "tried"), [("open_files", {"files": 100}), ("processes", {"threads": 40})])
def test_limit_that_it_met_is_named(project, key, tried):
    add_server(project, "open_files = 64\nprocesses = 16\nconcurrency = 1")

    with project.runner() as runner:
        hint = call(runner, "fail", {**tried, "say": "Failed"})["hint"]

    assert f"Set {key} under [sandbox.test]" in hint and hint.count("Set ") == 1
    assert [record["hint"] for record in project.log() if record["event"] == "call"] == [hint]


@pytest.mark.slow
def test_server_that_dies_as_it_starts_gets_the_same_hints(project, port):
    add_server(project, "open_files = 64", files=100, then="exit")
    assert "64 files open. Set open_files" in call(project.runner(), "fail")["hint"]

    add_server(project, connect=port, then="exit", say="Error: the connection settings are missing")
    failure = call(project.runner(), "fail")
    assert "settings are missing" in failure["error"] and "doesn't allow" not in failure["error"]
    assert f"may be unrelated: connect to 127.0.0.1:{port}" in failure["hint"]


@pytest.mark.parametrize(
    ("then", "kind"), [("exit", "crashed"), pytest.param("hang", "timeout", marks=pytest.mark.slow)]
)
def test_so_does_one_that_dies_or_hangs_in_a_call(project, port, then, kind):
    add_server(project, "timeout = 1" if then == "hang" else "")

    failure = call(project.runner(), "fail", {"connect": port, "then": then})

    assert failure["error_type"] == kind and f"may be unrelated: connect to 127.0.0.1:{port}" in failure["hint"]


@pytest.mark.slow
def test_client_gets_the_servers_own_result_and_then_the_hint(project):
    add_server(project)
    wire, canary = Wire(project), str(project.write("closed/canary", ""))

    for say, hint in (("Failed", "may be unrelated"), (f"Can't open {canary}", 'read = ["closed/canary"]')):
        wire.call("fail", {"read": [canary], "say": say})
        result = wire.receive()["result"]
        own, added = result["content"]
        assert result["isError"] and own == {"type": "text", "text": say} and hint in added["text"]


@pytest.mark.parametrize(
    ("target", "error", "is_blamed"),
    [
        ("example.com", "### Error\nError: page.goto: net::ERR_NAME_NOT_RESOLVED at https://example.com/", True),
        ("example.com:443", "getaddrinfo EAI_AGAIN example.com", True),
        ("example.com:443", "Request failed:\nCannot connect to Example.com:443.", True),
        ("example.com", "Failed\nTraceback (most recent call last):\n  ...\nOSError: can't resolve example.com", True),
        ("127.0.0.1:5432", 'connection to server at "localhost", port 5432 failed: Permission denied', True),
        ("example.com:443", "Cannot connect to example.com:8443", False),
        ("example.com", "Cannot connect to www.example.com", False),
        ("example.com", "Cannot connect to example.com.invalid", False),
        ("example.com", "Browser closed\n[err] Cannot connect to example.com", False),
        ("127.0.0.1:9222", "Cannot connect to 127.0.0.1:5432", False),
    ],
)
def test_host_is_blamed_only_if_the_server_itself_names_it(target, error, is_blamed):
    denial = Denial(Action.NETWORK, target)

    assert blame.behind_servers_words([denial], server_errors.headline(error)) == (denial if is_blamed else None)
