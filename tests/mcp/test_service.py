"""What a supervisor and a monitor need of `hermes serve --http`: health, metrics and a gentle stop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent import sample_tools
from mcp_clients import TOKEN, Caller, parsed, sdk_client, start_http
from support import eventually, is_running


@pytest.fixture(autouse=True)
def held(project):
    """`held` runs until the test creates gate/open."""
    body = """
        open("gate/reached", "w").close()
        while not os.path.exists("gate/open"):
            time.sleep(0.01)
        return {"text": "a" * args.get("size", 1)}
    """
    project.tool("held", body, top="import os, time")
    project.configure(
        """
        [sandbox.held]
        write = ["gate"]
        timeout = "100s"
        output = "20MB"

        [client.alice]
        token_env = "ALICE_TOKEN"
        """
    )
    project.write(".env", "ALICE_TOKEN=made-up-for-alice")


def scrape(url):
    """Each sample's value, by its name and its labels' values."""
    families = text_string_to_metric_families(Caller(url).get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


@pytest.mark.slow
def test_metrics_need_the_servers_own_token_and_count_what_happened(project):
    sample_tools.add_crash(project)
    project.write("canary.txt", "not granted")
    project.tool("nosy", "return open('canary.txt').read()")
    _, url = start_http(project)
    alice, stranger = Caller(url, "made-up-for-alice"), Caller(url, "wrong")
    health = stranger.get("/healthz")
    assert (health.status_code, health.text) == (200, "ok\n")
    assert (alice.get("/metrics").status_code, stranger.get("/metrics").status_code) == (401, 401)

    for name in ("crash", "crash", "nosy", "made_up_0"):
        alice.call(name)
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(alice.call, "held") for _ in range(3)]
        eventually(lambda: scrape(url)["hermes_queued_calls", "held"] == 2)
        eventually(lambda: scrape(url)["hermes_workers", "held", "busy"] == 1)
        project.write("gate/open", "")
    assert [call.result() for call in calls] == [{"text": "a"}] * 3
    eventually(lambda: scrape(url)["hermes_denials_total", "nosy"] == 1)
    before = scrape(url)
    assert before["hermes_calls_total", "ok", "held"] == before["hermes_call_duration_seconds_count", "held"] == 3
    assert before["hermes_calls_total", "crashed", "crash"] == 2
    assert before["hermes_calls_total", "denied", "nosy"] == 1
    assert before["hermes_worker_restarts_total", "crash"] >= 1

    for number in range(10):
        (alice if number % 2 else Caller(url)).call(f"made_up_{number}")
    after = scrape(url)
    assert after.keys() == before.keys()
    assert after["hermes_calls_total", "unknown_tool", "(unknown)"] == 11


@pytest.mark.slow
@pytest.mark.anyio
async def test_drain_refuses_new_calls_and_delivers_running_ones(project, revision):
    process, url = start_http(project, "--drain", "1h")
    size = 900_000
    async with sdk_client(url, TOKEN, revision) as client:
        await client.list_tools()
        running = asyncio.create_task(client.call_tool("held", {"size": size}))
        await asyncio.to_thread(eventually, (project.path / "gate/reached").exists)
        process.terminate()
        eventually(lambda: Caller(url).get("/healthz").status_code == 503)
        assert parsed(await client.call_tool("held"))["error_type"] == "unavailable"
        project.write("gate/open", "")
        assert len(parsed(await running)["text"]) == size
        assert process.wait(60) == 0  # though the client is still connected


@pytest.mark.slow
@pytest.mark.parametrize(("drain", "signals"), [("200ms", 1), ("1h", 2)], ids=["time_is_up", "second_signal"])
def test_drain_cancels_what_outlasts_it_and_still_exits_0(project, drain, signals):
    process, url = start_http(project, "--drain", drain)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(Caller(url).call, "held")
        worker = sample_tools.busy_worker(project)
        process.terminate()
        next(line for line in process.stderr if line.startswith("Stopping"))
        if signals == 2:
            process.terminate()
        assert process.wait(60) == 0
    assert running.result()["error_type"] == "cancelled"
    assert not is_running(worker)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--drain 5s", "--drain needs --http"),
        ("--http 0 --drain soon", "expected a time above zero"),
        ("--http 0 --host tools.test", "is not an IP address"),
        ("--http 0 --allow-host https://tools.test", "with no scheme, port or wildcard"),
    ],
)
def test_a_mistaken_flag_is_named(project, flags, message):
    done = project.hermes("serve", "-t", "test", *flags.split())
    assert done.returncode == 2 and message in done.stderr
