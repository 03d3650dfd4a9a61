"""Neither strangers' connections nor one client's can keep others out of `hermes serve --http`, or fill its log."""

import asyncio
import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from hermes_runner.mcp.connections import Acceptor
from mcp_clients import BEARER, STATELESS, TOKEN, opening
from support import HERMES, eventually

NO_TOKEN = b"GET /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n"
WITH_TOKEN = f"GET /none HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n".encode()
CHUNKED = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
STALLED = {"silent": b"", "half_a_header": NO_TOKEN[:25], "keep_alive": NO_TOKEN + b"G", "endless_body": CHUNKED}
OTHER = "made-up-for-another-client"
OTHERS_POST = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {OTHER}\r\n".encode()
HALF_SENT = {
    "half_a_body": OTHERS_POST + b"Content-Length: 100\r\n\r\n{",
    "endless_body": OTHERS_POST + b"Transfer-Encoding: chunked\r\n\r\n",
    "half_a_second_header": OTHERS_POST + b"\r\nG",
}


class Server:
    """Runs under `ulimit -n 256`, with a new worker for each call."""

    def __init__(self, project, log, opened):
        project.tool("echo", "time.sleep(args.get('seconds', 0))\nreturn {'served': True}", top="import time")
        project.configure("[sandbox.echo]\nfresh = true\nworkers = 2\n[client.other]\ntoken_env = 'OTHER'")
        command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *HERMES]
        env = {**os.environ, "HERMES_MCP_TOKEN": TOKEN, "OTHER": OTHER}
        with log.open("w") as errors:
            self.process = project.start("serve", "-t", "test", "--http", 0, command=command, env=env, stderr=errors)
        eventually(lambda: "Clients" in log.read_text())
        self.url = next(word for word in log.read_text().split() if word.startswith("http://"))
        self.log = log
        self._opened = opened

    def connect(self, sent=b""):
        connection = socket.create_connection(("127.0.0.1", urlsplit(self.url).port), timeout=30)
        self._opened.enter_context(connection).sendall(sent)
        return connection

    def call(self, **arguments):
        body, headers = opening(STATELESS)
        body["params"]["arguments"] = arguments
        headers |= {**BEARER, "Accept": "application/json, text/event-stream"}
        return httpx.post(self.url, json=body, headers=headers, trust_env=False, timeout=30).text


@pytest.fixture
def server(project, tmp_path):
    with contextlib.ExitStack() as opened:
        yield Server(project, tmp_path / "stderr", opened)


def wait_until_dropped(connection):
    """Raises TimeoutError if it isn't."""
    with contextlib.suppress(ConnectionError):
        while connection.recv(4096):
            pass


@pytest.mark.slow
@pytest.mark.parametrize("sent", STALLED.values(), ids=STALLED)
def test_a_client_is_served_among_more_stalled_connections_than_descriptors(server, sent):
    for _ in range(300):
        server.connect(sent)
    assert "served" in server.call()
    assert len(server.log.read_text().splitlines()) == 3


@pytest.mark.slow
def test_stalled_connections_are_dropped_and_a_call_that_takes_longer_is_not(server):
    stalled = [server.connect(sent) for sent in STALLED.values()]
    assert "served" in server.call(seconds=6)
    for connection in stalled:
        wait_until_dropped(connection)


@pytest.mark.slow
@pytest.mark.parametrize("sent", HALF_SENT.values(), ids=HALF_SENT)
def test_one_clients_half_sent_requests_cost_another_nothing(server, sent):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(server.call, seconds=2)
        for _ in range(300):
            server.connect(sent)
        assert "served" in server.call()
        assert psutil.Process(server.process.pid).num_fds() < 160
        assert "served" in running.result()


@pytest.mark.slow
def test_a_client_whose_whole_share_is_at_work_is_told_to_wait(server):
    body, headers = opening(STATELESS)
    body["params"]["arguments"] = {"seconds": 20}
    text = json.dumps(body)
    headers |= {"Accept": "*/*", "Content-Type": "application/json", "Content-Length": len(text)}
    request = (
        OTHERS_POST + "".join([*(f"{name}: {value}\r\n" for name, value in headers.items()), "\r\n", text]).encode()
    )
    connections = [server.connect(request) for _ in range(60)]
    assert connections[-1].recv(4096).startswith(b"HTTP/1.1 429")
    assert server.connect(WITH_TOKEN + b"\r\n").recv(4096).startswith(b"HTTP/1.1 404")


@pytest.mark.slow
def test_a_body_that_stops_is_refused_and_large_ones_wait_for_their_own_clients_allowance(server):
    large = OTHERS_POST + b"Content-Length: 40000000\r\n\r\n" + b" " * 140_000
    holding = [server.connect(large) for _ in range(2)]
    small = server.connect(HALF_SENT["half_a_body"])
    assert "served" in server.call(text="a" * 200_000)
    waiting = server.connect(large)
    waiting.settimeout(1)
    with pytest.raises(TimeoutError):
        waiting.sendall(b" " * 30_000_000)
    for connection in (small, *holding):
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")
    waiting.settimeout(30)
    waiting.sendall(b" " * 9_000_000)


@pytest.mark.slow
def test_a_client_with_more_connections_than_descriptors_has_each_answered(server):
    clients = [server.connect(WITH_TOKEN + b"\r\n") for _ in range(300)]
    eventually(lambda: "Raise `ulimit -n`" in server.log.read_text())
    for connection in clients:
        assert connection.recv(4096).startswith(b"HTTP/1.1 404")
        connection.close()
    assert len(server.log.read_text()) < 1000


@pytest.mark.slow
def test_bad_requests_do_not_fill_the_log(server):
    for _ in range(100):
        wait_until_dropped(server.connect(b"nonsense\r\n\r\n"))
        refused = server.connect(CHUNKED)
        assert refused.recv(4096).startswith(b"HTTP/1.1 401")
        refused.sendall(b"not a chunk\r\n")
        wait_until_dropped(refused)
    assert "left out" in server.log.read_text()
    assert len(server.log.read_text()) < 20_000


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_an_accepted_connection_has_nagles_algorithm_off(family, host):
    async def option_of_accepted(listener):
        made = asyncio.Queue()

        class Noting(asyncio.Protocol):
            def connection_made(self, transport):
                made.put_nowait(transport)

        accepting = asyncio.create_task(Acceptor(listener, lambda _: Noting()).run())
        with contextlib.closing(await made.get()) as transport:
            accepting.cancel()
            return transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)

    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with listener, socket.create_connection(listener.getsockname()[:2]):
        assert asyncio.run(option_of_accepted(listener))
