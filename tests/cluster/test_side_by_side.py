"""`concurrency`, `idle_timeout` and progress on a cluster, and the grants that name a node's own things."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_runner import ConfigError, RunnerError
from support import call, eventually, is_running


def shown_calls(project):
    runners = json.loads(project.hermes("runner", "status", "--json").stdout)["runners"]
    return [each for runner in runners for worker in runner["workers"] for each in worker["calls"]]


def test_a_new_worker_takes_its_calls_side_by_side_and_holds_up_no_other_sandbox(project, cluster, gate):
    gate.tool(workers=1, more="concurrency = 40\nidle_timeout = '300ms'\n[runner]\nmax_workers = 2")
    project.tool("other", "return 1")
    runner = project.runner(ray=cluster.address)
    retired = call(runner, "gated", {"id": 99, "wait": False})["pid"]
    eventually(lambda: not is_running(retired))
    eventually(lambda: not runner.catalog.tools["gated"].sandbox.pool.has_workers)

    with ThreadPoolExecutor(1) as threads:
        batch = threads.submit(runner.call_many, [("gated", {"id": index}) for index in range(45)])
        eventually(lambda: len(gate.entered()) == 41)
        assert call(runner, "other") == 1
        gate.open()
        results = list(map(json.loads, batch.result()))

    assert [result["id"] for result in results] == list(range(45))
    assert len({result["pid"] for result in results} - {retired}) == 1


def test_a_timeout_spares_the_worker_and_a_crash_interrupts_its_calls(project, cluster):
    project.write(
        "tools/shared.py",
        "import asyncio, os\nfrom hermes_runner import progress\nfrom tools.registry import registry\n"
        "async def handle(args):\n"
        "    progress('begun'); await asyncio.sleep(args.get('sleep', 0))\n"
        "    return os._exit(3) if 'exit' in args else os.getpid()\n"
        "for name in ('patient', 'hasty'): registry.register(name, 'test', {'name': name}, handle)\n",
    )
    project.list("patient", "hasty")
    project.configure("[sandbox.shared]\nconcurrency = 4\n[tool.hasty]\ntimeout = 0.2")
    runner, heard = project.runner(ray=cluster.address), []
    worker = call(runner, "patient")

    assert call(runner, "hasty", {"sleep": 30})["error_type"] == "timeout"
    assert call(runner, "patient") == worker
    with ThreadPoolExecutor(1) as threads:
        other = threads.submit(call, runner, "patient", {"sleep": 30}, on_progress=lambda *_: heard.append(1))
        eventually(lambda: heard)
        assert call(runner, "patient", {"exit": True})["error_type"] == "interrupted"
        assert other.result()["error_type"] == "interrupted"


def test_more_concurrency_than_a_node_has_threads_for_is_refused_by_name(project):
    project.tool("wide")
    project.configure("[sandbox.wide]\nconcurrency = 1001")

    with pytest.raises(ConfigError, match=r"concurrency = 1001 in \[sandbox.wide\] is refused"):
        project.runner(ray="auto")


def test_progress_reaches_the_caller_and_status_as_it_happens_once_and_in_order(project, cluster, tmp_path):
    body = f"""
        progress("first"); progress("second", 1, 2.5)
        end = time.monotonic() + 60
        while not os.path.exists("{tmp_path}/gate/open") and time.monotonic() < end:
            time.sleep(0.01)
        for _ in range(args["more"]):
            progress("last")
        return 1
    """
    project.tool("slow", body, top="import os, time; from hermes_runner import progress")
    project.configure(f'[sandbox.slow]\nwrite = ["{tmp_path}/gate"]')
    runner, heard, flood = project.runner(ray=cluster.address), [], []
    began = time.time()

    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(call, runner, "slow", {"more": 1}, on_progress=lambda *report: heard.append(report))
        eventually(lambda: len(heard) == 2)
        [shown] = eventually(lambda: [each for each in shown_calls(project) if each["progress"]])
        (tmp_path / "gate/open").touch()
        assert result.result() == 1

    assert heard == [("first", None, None), ("second", 1, 2.5), ("last", None, None)]
    assert shown["progress"] == {"message": "second", "done": 1, "total": 2.5}
    assert began <= shown["since"] <= time.time()
    assert call(runner, "slow", {"more": 5000}, on_progress=lambda *report: flood.append(report)) == 1
    assert 2 < len(flood) < 500


def test_status_goes_by_the_drivers_clock():
    from hermes_runner.cluster.driver.node import on_this_clock

    nodes_now = time.time() + 3600
    calls = [{"since": nodes_now - 5, "seconds": 5}]

    worker = on_this_clock({"since": nodes_now - 90, "seconds": 90, "calls": calls})

    assert worker["since"] == pytest.approx(time.time() - 90, abs=10)
    assert worker["calls"][0]["since"] == pytest.approx(worker["since"] + 85)


def test_python_path_travels_and_set_env_and_sockets_hold(project, cluster, tmp_path):
    for name in ("absolute", "linked"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"in_{name}.py").touch()
    (project.path / "link").symlink_to(tmp_path / "linked")
    project.write("lib/in_lib.py", "")
    project.write("at_root.py", "")
    body = """
        socket.socket(socket.AF_UNIX).connect(args["socket"])
        return [os.environ["LEVEL"], *(each.__file__ for each in (in_absolute, in_linked, in_lib, at_root))]
    """
    project.tool("uses", body, top="import os, socket, in_absolute, in_linked, in_lib, at_root")
    project.configure(
        f'[sandbox.uses]\npython_path = [".", "lib", "link", "{tmp_path}/absolute"]\n'
        f'set_env = {{ LEVEL = "info" }}\nsockets = ["{tmp_path}/s"]'
    )

    with socket.create_server(f"{tmp_path}/s", family=socket.AF_UNIX):
        result = call(project.runner(ray=cluster.address), "uses", {"socket": f"{tmp_path}/s"})

    assert isinstance(result, list), result
    assert result[0] == "info"
    assert [file.startswith(str(cluster.folder)) for file in result[1:]] == [True] * 4


def test_a_grant_on_rays_sockets_is_refused(project, cluster):
    project.tool("connects")
    project.configure(f'[sandbox.connects]\nsockets = ["{cluster.nodes["alpha"].raylet_socket_name}"]')

    with pytest.raises(RunnerError, match=r"alpha/\w+ is refused: .* reaches Ray's own files"):
        project.runner(ray=cluster.address)
