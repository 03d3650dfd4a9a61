"""`--host`. Each server has a network namespace of its own, so that it is never open to a real network."""

import json
import os
import subprocess
import sys

import pytest

from mcp_clients import BEARER, INITIALIZE, TOKEN
from support import HERMES

ADDRESS = "192.0.2.1"  # reserved for documentation, and given to the namespace's loopback
UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
OFFLINE = [*UNSHARE, "sh", "-c", f'ip link set lo up && ip address add {ADDRESS} dev lo && exec "$@"', "sh"]

# Starts the server, and prints the status of each request that it reads.
CLIENT = """
import json, subprocess, sys, httpx

with subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
    try:
        next(line for line in server.stderr if line.startswith("Serving"))
        with httpx.Client(trust_env=False, timeout=60) as client:
            print([client.request(**request).status_code for request in json.load(sys.stdin)])
    finally:
        server.terminate()
"""


@pytest.fixture(autouse=True)
def namespace(project):
    if sys.platform != "linux" or subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace, from unshare and ip")
    project.tool("echo")


def run(project, *flags, token=TOKEN, wrapper=(), input=""):
    command = [*OFFLINE, *wrapper, *HERMES, "serve", "-t", "test", "--http", "8765", *flags]
    env = {**os.environ, "HERMES_MCP_TOKEN": token}
    return subprocess.run(command, cwd=project.path, env=env, input=input, capture_output=True, text=True, timeout=100)


@pytest.mark.slow
def test_it_answers_on_another_address_to_the_names_that_were_given(project):
    def opening(**headers):
        headers |= {"Accept": "application/json, text/event-stream"}
        return {"method": "POST", "url": f"http://{ADDRESS}:8765/mcp", "json": INITIALIZE, "headers": headers}

    expected = [
        (opening(Host="tools.test", **BEARER), 200),
        (opening(Host="TOOLS.test:8443", Origin="https://tools.test", **BEARER), 200),
        (opening(Host="second.test", **BEARER), 200),
        (opening(Host="tools.test"), 401),
        (opening(**BEARER), 421),
        (opening(Host="tools.test.example", **BEARER), 421),
        (opening(Host="tools.test", Origin="https://page.example", **BEARER), 403),
        ({"method": "GET", "url": f"http://{ADDRESS}:8765/healthz"}, 200),
        ({"method": "GET", "url": f"http://{ADDRESS}:8765/metrics", "headers": BEARER}, 200),
    ]
    requests, statuses = zip(*expected, strict=True)
    flags = ("--host", "0.0.0.0", "--allow-host", "tools.test", "--allow-host", "Second.test")
    done = run(project, *flags, wrapper=(sys.executable, "-c", CLIENT), input=json.dumps(requests))
    assert done.stdout.strip() == str(list(statuses)), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        ("--host 0.0.0.0", TOKEN, "Add --allow-host NAME"),
        ("--host 0.0.0.0 --allow-host tools.test", "", "needs a token that you chose"),
        ("--host 192.0.2.2 --allow-host tools.test", TOKEN, "Give --host one of this machine's addresses"),
    ],
    ids=["no_names", "no_token", "not_this_machine"],
)
def test_it_refuses_to_start(project, flags, token, message):
    done = run(project, *flags.split(), token=token)
    assert done.returncode == 2 and message in done.stderr
