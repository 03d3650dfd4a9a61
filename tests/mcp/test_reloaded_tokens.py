"""With `--reload`, the tokens that open the server are those that a restart would give."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agent import sample_tools
from mcp_clients import INITIALIZE, Caller, start_http
from support import eventually, is_running

TOKENS = [f"made-up-{number}" for number in range(5)]
WHOAMI = """
from tools.registry import registry

handler = lambda args, session_id=None: {"session": session_id}
registry.register(name="whoami", toolset="test", schema={"description": "Who."}, handler=handler)
"""
ALICE = '[client.alice]\ntoken_env = "alice"'


def sessions(url):
    """The session of each token that works."""
    responses = {token: Caller(url, token).post("whoami") for token in TOKENS}
    results = {token: response.json()["result"] for token, response in responses.items() if response.is_success}
    return {token: json.loads(result["content"][0]["text"]).get("session", "?") for token, result in results.items()}


@pytest.mark.slow
def test_each_edit_gives_the_tokens_that_it_names(project):
    project.write("tools/whoami.py", WHOAMI)
    project.list("whoami")
    process, url = start_http(project, "--reload", token="")
    made_up = process.stderr.readline().split()[2]
    rng = random.Random(0)
    for _ in range(6):
        names = rng.sample([None, "alice", "bob", "carol"], rng.randint(1, 4))
        wanted = dict(zip(rng.sample(TOKENS, len(names)), names, strict=True))
        project.write(".env", "\n".join(f"{name or 'HERMES_MCP_TOKEN'}={token}" for token, name in wanted.items()))
        project.configure("\n".join(f'[client.{name}]\ntoken_env = "{name}"' for name in names if name))
        eventually(lambda: sessions(url) == wanted, 30)  # noqa: B023
        assert Caller(url, made_up).post("whoami").status_code == 401


@pytest.mark.slow
def test_a_mistake_shuts_out_only_those_whom_it_is_about(project):
    project.tool("echo")
    project.configure("\n".join(f'[client.{name}]\ntoken_env = "{name}"' for name in "abcd"))
    project.write(".env", "a=made-up-0\nb=made-up-1\nc=made-up-2\nd=made-up-3")
    process, url = start_http(project, "--reload")
    project.write(".env", "a=made-up-0\nb=made-up-1\nc=made-up-1")
    assert "[client.b] and [client.c]" in next(line for line in process.stderr if "same token" in line)
    assert [Caller(url, token).post("echo").status_code for token in TOKENS] == [200, 401, 401, 401, 401]


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["alice", "HERMES_MCP_TOKEN"])
def test_a_replaced_token_loses_its_sessions_streams_and_calls(project, variable):
    sample_tools.add_sleeper(project)
    project.configure(ALICE if variable == "alice" else "")
    project.write(".env", f"{variable}=made-up-old")
    process, url = start_http(project, "--reload", token="")
    headers = {"Authorization": "Bearer made-up-old", "Accept": "application/json, text/event-stream"}
    with httpx.Client(headers=headers, trust_env=False, timeout=30) as http, ThreadPoolExecutor(1) as pool:
        http.headers["Mcp-Session-Id"] = http.post(url, json=INITIALIZE).headers["Mcp-Session-Id"]
        http.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "sleeper"}}
        with http.stream("GET", url) as events, http.stream("POST", url, json=call) as calling:
            worker = sample_tools.busy_worker(project)
            stateless = pool.submit(Caller(url, "made-up-old").post, "sleeper")
            project.write(".env", f"{variable}=made-up-new")
            assert b"result" not in events.read() + calling.read() + stateless.result().content
        eventually(lambda: not is_running(worker))
        assert http.post(url, json=call).status_code == 401
        assert http.post(url, json=call, headers={"Authorization": "Bearer made-up-new"}).status_code == 404
    process.terminate()
    assert "Traceback" not in process.stderr.read()


@pytest.mark.slow
def test_the_bound_on_a_request_follows_the_input_limit(project):
    project.tool("echo", "return {}")
    project.configure('[limits]\ninput = "1KB"')
    caller = Caller(start_http(project, "--reload")[1])
    large = {"text": "a" * 2_000_000}
    assert caller.post("echo", large).status_code == 413
    project.configure('[limits]\ninput = "4MB"')
    eventually(lambda: caller.post("echo", large).is_success and caller.call("echo", large) == {}, 30)
