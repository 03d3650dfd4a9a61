"""Who may use `hermes serve --http`."""

import signal
import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from agent import sample_tools
from mcp_clients import BEARER, INITIALIZE, STATELESS, TOKEN, opening, start_http
from support import eventually, is_running


@pytest.fixture
def http():
    with httpx.Client(headers={"Accept": "application/json, text/event-stream"}, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.slow
def test_a_request_needs_the_token_and_a_local_host_and_origin(project, http, revision):
    project.tool("echo")
    _, url = start_http(project)
    port = urlsplit(url).port
    body, headers = opening(revision)
    expected = [
        (BEARER, 200),
        ({"Authorization": f"bearer {TOKEN}", "Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}, 200),
        ({}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": f"Bearer {TOKEN[:-1]}"}, 401),
        ({"Authorization": f"Basic {TOKEN}"}, 401),
        ({"Authorization": b"Bearer \xff"}, 401),
        ({**BEARER, "Host": f"rebound.example:{port}"}, 421),
        ({**BEARER, "Host": f"localhost.example:{port}"}, 421),
        ({**BEARER, "Origin": "https://page.example"}, 403),
        ({**BEARER, "Origin": "http://localhost:1"}, 403),
        ({**BEARER, "Origin": "null"}, 403),
    ]
    got = [(more, http.post(url, json=body, headers={**headers, **more}).status_code) for more, _ in expected]
    assert got == expected


@pytest.mark.slow
def test_a_session_id_is_no_substitute_for_the_token(project, http):
    project.tool("echo")
    _, url = start_http(project)
    session = {"Mcp-Session-Id": http.post(url, json=INITIALIZE, headers=BEARER).headers["Mcp-Session-Id"]}
    assert [http.request(verb, url, headers=session).status_code for verb in ("GET", "POST", "DELETE")] == [401] * 3


@pytest.mark.slow
def test_ending_a_session_kills_the_worker_of_its_call(project, http):
    sample_tools.add_sleeper(project)
    _, url = start_http(project)
    headers = {**BEARER, "Mcp-Session-Id": http.post(url, json=INITIALIZE, headers=BEARER).headers["Mcp-Session-Id"]}
    http.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "sleeper"}}
    with http.stream("POST", url, json=call, headers=headers):
        worker = sample_tools.busy_worker(project)
        assert http.delete(url, headers=headers).is_success
        eventually(lambda: not is_running(worker))


@pytest.mark.slow
def test_it_listens_on_loopback_alone_and_keeps_a_chosen_token_to_itself(project):
    project.tool("echo")
    process, _ = start_http(project)
    assert [connection.laddr.ip for connection in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
    line = process.stderr.readline()
    assert "HERMES_MCP_TOKEN" in line and TOKEN not in line


@pytest.mark.slow
def test_without_a_chosen_token_it_makes_one(project, http):
    project.tool("echo")
    process, url = start_http(project, token="")
    token = process.stderr.readline().split()[2]
    assert len(token) >= 32
    assert http.post(url, json=INITIALIZE, headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert http.post(url, json=INITIALIZE).status_code == 401


@pytest.mark.slow
def test_a_port_in_use_is_a_clear_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.hermes("serve", "-t", "text_processing", "--http", taken.getsockname()[1])
    assert done.returncode == 2 and "already in use. Choose another" in done.stderr


@pytest.mark.slow
def test_sigterm_ends_a_running_call(project):
    sample_tools.add_sleeper(project)
    process, url = start_http(project)
    body, headers = opening(STATELESS, "sleeper")
    headers |= {**BEARER, "Accept": "application/json, text/event-stream", "Connection": "close"}
    request = httpx.Request("POST", url, json=body, headers=headers)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((request.url.host, request.url.port)) as connection:
        connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + request.content)
        worker = sample_tools.busy_worker(project)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    eventually(lambda: not is_running(worker))
    assert "Traceback" not in process.stderr.read()
