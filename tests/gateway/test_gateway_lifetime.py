"""A gateway lasts as long as it is needed, and no longer."""

import json

import psutil
import pytest

from gateway.world import add_client, gateway_of
from hermes_sandbox.parent import gateway_link
from support import call, eventually, is_running


@pytest.fixture
def fetch(project, world):
    add_client(project, "holder")
    project.write(".env", "TOKEN=a-canary-for-this-test")
    project.configure(f"[sandbox.holder]\nsecrets = {{ TOKEN = ['localhost:{world.plain.port}'] }}")
    return {"code": "value = get(url)", "url": world.plain.url}


@pytest.mark.slow
def test_gateway_that_is_stopped_goes_on(project, fetch):
    runner = project.runner()

    gateway_of(runner).suspend()

    assert "value" in call(runner, "holder", fetch)


@pytest.mark.slow
def test_gateway_that_hangs_is_replaced(project, fetch, monkeypatch):
    runner = project.runner()
    gateway = gateway_of(runner)
    with monkeypatch.context() as patch:
        patch.setattr(gateway_link, "_ROUNDS_TO_ANSWER", 2)
        patch.setattr(gateway_link.signal, "SIGCONT", 0)  # Nothing wakes it.
        gateway.suspend()
        eventually(lambda: not is_running(gateway.pid))

    eventually(lambda: "value" in call(runner, "holder", fetch))


@pytest.mark.slow
def test_nothing_that_is_stopped_outlives_a_killed_runner(project, fetch):
    process = project.start("run", "-t", "test", "--jsonl")
    print(json.dumps({"name": "holder", "arguments": fetch}), file=process.stdin, flush=True)
    assert "value" in json.loads(process.stdout.readline())["result"]
    runner = psutil.Process(process.pid)
    family = runner.children(recursive=True)
    try:
        for each in (runner, *family):
            each.suspend()
        runner.kill()

        eventually(lambda: not any(is_running(each.pid) for each in family))
    finally:
        for each in family:
            if each.is_running():
                each.kill()


@pytest.mark.slow
def test_gateway_ends_with_the_grant_that_needed_it(project, fetch):
    runner = project.runner(reload=True)
    gateway = gateway_of(runner)

    project.configure("")

    eventually(lambda: not is_running(gateway.pid))
