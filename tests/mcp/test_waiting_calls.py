"""A client's call that waits through a reload runs only if the client may still make it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_clients import Caller, start_http
from support import eventually

BODY = """
open(f"gate/{args['name']}", "w").close()
while not os.path.exists("gate/open") and time.process_time() < 20:
    time.sleep(0.01)
return {}
"""
CONFIG = "[sandbox.held]\nwrite = ['gate']\nper_session = false\n[client.alice]\ntoken_env = 'ALICE'\ntoolsets = [{!r}]"


@pytest.mark.slow
def test_tool_that_is_taken_from_a_client_is_taken_from_its_waiting_calls(project, monkeypatch):
    monkeypatch.setenv("ALICE", "made-up-for-alice")
    project.tool("held", BODY, top="import os, time")
    project.tool("other", toolset="rest")
    project.configure(CONFIG.format("test"))
    _, url = start_http(project, "-t", "test,rest", "--reload")
    alice = Caller(url, "made-up-for-alice")

    with ThreadPoolExecutor() as threads:
        running = threads.submit(alice.call, "held", {"name": "running"})
        eventually((project.path / "gate/running").exists)
        waiting = threads.submit(alice.call, "held", {"name": "waiting"})
        eventually(lambda: '"waiting": 1' in project.hermes("runner", "status", "--json").stdout, 60)
        project.configure(CONFIG.format("rest"))
        eventually(lambda: alice.call("other") == {})
        project.write("gate/open", "")

    assert (running.result(), waiting.result()["error_type"]) == ({}, "unknown_tool")
    assert not (project.path / "gate/waiting").exists()
