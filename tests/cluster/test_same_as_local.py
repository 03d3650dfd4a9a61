"""The same project gives the same answers on a cluster. Every tool here is bounded by itself."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import HERMES, call, eventually

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
BODIES = {
    "echo": "return args",
    "text": "return 'not JSON \\ud800'",
    "own_error": "return {'error': 'no such ticket'}",
    "raises": "raise ValueError(f'bad luck in {__file__}')",
    "exits": "os._exit(7)",
    "nothing": "return None",
    "sleeps": "time.sleep(20)",
    "hoards": "return len(b'x' * (300 * 2**20))",
    "rambles": "return 'x' * 2_000_000",
    "reads": "return open('notes/today.txt').read()",
    "reads_beside": "return (pathlib.Path(__file__).parent.parent / 'notes/today.txt').read_text()",
    "writes": "open('report.txt', 'w')",
    "spawns": "import subprocess; subprocess.run(['true'])",
    "lacks": "import no_such_package",
}


def test_results_errors_and_hints_are_the_same_to_the_byte(project, cluster):
    for name, body in BODIES.items():
        project.tool(name, body, top="import os, pathlib, time")
    project.tool("typed", parameters=NUMBER)
    project.tool("broken", top="1 / 0")
    project.tool("keyless", more="requires_env=['TICKET_KEY']")
    project.write("notes/today.txt", "private")
    project.configure('[tool.sleeps]\ntimeout = "300ms"\n[sandbox.hoards]\nmemory = "100MB"')
    calls = [(name, {}) for name in (*BODIES, "broken", "keyless", "ecko")]
    calls += [("typed", {"n": "5"}), ("typed", {"n": "five"}), ("typed", "{"), ("typed", {"n": {1}})]
    calls += [("echo", {"big": 2**64, "lone": "\ud800"}), ("echo", {"lone": "\udc00", "long": "汉" * 200_000})]

    local = project.runner()
    expected, warnings = [local.call(*each) for each in calls], project.warnings[:]
    project.warnings.clear()
    remote = project.runner(ray=cluster.address)

    assert [remote.call(*each) for each in calls] == expected
    assert remote.definitions() == local.definitions()
    assert project.warnings == warnings
    assert {json.loads(text).get("error_type") for text in expected} >= {
        *("exception", "crashed", "bad_result", "timeout", "memory_limit", "output_limit", "denied"),
        *("load_failed", "unavailable", "unknown_tool", "invalid_arguments"),
    }
    trace = remote.outcome("raises", {}).failure.trace
    assert trace.startswith("On the node ") and f'File "{project.path}/tools/raises.py"' in trace


def test_every_kind_of_source_travels(project, cluster, tmp_path):
    project.write("tools/shared.py", "WORD = 'library'")
    project.tool("imports", "from tools.shared import WORD; return WORD")
    project.tool("packaged", "return pathlib.Path(__file__).with_name('words.txt').read_text()", top="import pathlib")
    project.write("tools/packaged/words.txt", "package")
    (project.path / "tools/packaged.py").rename(project.path / "tools/packaged/tool.py")
    project.tool("linked", "return 'link'").rename(tmp_path / "elsewhere.py")
    (project.path / "tools/linked.py").symlink_to(tmp_path / "elsewhere.py")
    (tmp_path / "theirs").mkdir()
    project.tool("borrowed", "return 'tool_dirs'").rename(tmp_path / "theirs/borrowed.py")
    project.write(
        "plugins/extra/__init__.py",
        """
        def register(ctx):
            ctx.register_tool("plugged", "extra", {"name": "plugged"}, lambda args, task_id: task_id)
        """,
    )
    project.list("word_count")
    project.configure('[runner]\ntool_dirs = ["../theirs"]')

    runner = project.runner(["test", "extra"], ray=cluster.address)

    results = [call(runner, name)["result"] for name in ("imports", "packaged", "linked", "borrowed")]
    assert results == ["library", "package", "link", "tool_dirs"]
    assert json.loads(asyncio.run(runner.acall("plugged", task_id="plugin"))) == {"result": "plugin"}
    assert call(runner, "word_count", {"text": "a b"})["words"] == 2


def test_the_drivers_log_and_status_tell_of_the_nodes(project, cluster):
    project.tool("chatty", "print('hello from', __file__); time.sleep(0.2); return os.getpid()", top="import os, time")
    project.tool("fails", "os._exit(1)", top="import os")
    project.configure("[sandbox.chatty]\nworkers = 2")
    runner = project.runner(ray=cluster.address)
    pids = set(map(int, runner.call_many([("chatty", {})] * 2)))
    runner.call_many([("fails", {})] * 2)

    def complete_status():
        [status] = json.loads(project.hermes("runner", "status", "--json").stdout)["runners"]
        counted = sum(sandbox["calls"] for sandbox in status["sandboxes"])
        return counted == 4 and {worker["pid"] for worker in status["workers"]} == pids and status

    status = eventually(complete_status)
    assert sorted(worker["node"].partition("/")[0] for worker in status["workers"]) == ["alpha", "beta"]
    assert all(worker["memory"] > 2**20 for worker in status["workers"])
    assert [(s["errors"], s["restarts"]) for s in status["sandboxes"] if s["name"] == "fails"] == [({"crashed": 2}, 1)]
    shown = project.hermes("runner", "status").stdout
    assert "Nodes in use: 2 of 2" in shown and "alpha/" in shown and "beta/" in shown

    runner.close()
    log = project.log()
    assert sorted(record["outcome"] for record in log if record["event"] == "call") == ["crashed"] * 2 + ["ok"] * 2
    printed = [record["text"].strip() for record in log if record["event"] == "output"]
    assert printed == [f"hello from {project.path}/tools/chatty.py"] * 2


def test_reload_sends_the_edit_and_keeps_other_workers(project, cluster):
    project.tool("edited", "return 'before'")
    project.tool("counter", "return next(numbers)", top="import itertools; numbers = itertools.count(1)")
    runner = project.runner(ray=cluster.address, reload=True)
    assert (call(runner, "edited"), call(runner, "counter")) == ({"result": "before"}, 1)

    project.tool("edited", "return 'after'")

    eventually(lambda: call(runner, "edited") == {"result": "after"})
    assert call(runner, "counter") == 2
    eventually(lambda: len(runner.status()["workers"]) == 2)


def test_call_that_waits_on_a_node_is_judged_again_after_a_reload(project, cluster):
    body = """
        open(f"gate/{args['name']}", "w").close()
        while args["name"] == "running" and not os.path.exists("gate/open") and time.process_time() < 20:
            time.sleep(0.01)
        return {}
    """
    project.tool("subject", body, top="import os, time")
    project.configure("[sandbox.subject]\nwrite = ['gate']")
    runner = project.runner(ray=cluster.address, reload=True)
    for _ in range(5):  # Quick calls teach the driver to send the next ones early.
        call(runner, "subject", {"name": "quick"})

    with ThreadPoolExecutor() as threads:
        running = threads.submit(call, runner, "subject", {"name": "running"})
        eventually((project.path / "gate/running").exists)
        waiting = threads.submit(call, runner, "subject", {"name": "waiting"})
        eventually(lambda: sum(len(node.calls) for node in runner._runtime.backend._nodes.ready) == 2)
        project.configure("[sandbox.subject]\nwrite = ['gate']\napprove = true")
        assert waiting.result(30)["error_type"] == "not_approved"
        project.write("gate/open", "")
        assert running.result() == {}
    assert not (project.path / "gate/waiting").exists()


def test_a_home_lasts_between_runs_and_a_full_one_is_named(project, cluster):
    body = """
        with open(os.path.expanduser("~/visits"), "a") as file:
            file.write("x" * args["bytes"])
        for index in range(args.get("files", 0)):
            open(os.path.expanduser(f"~/{index}"), "w").write("x" * 500_000)
        return {"home": os.environ["HOME"], "size": os.path.getsize(file.name)}
    """
    project.tool("visits", body, top="import os")
    project.configure('[sandbox.visits]\ndisk = "1MB"')
    with project.runner(ray=cluster.address) as runner:
        first = call(runner, "visits", {"bytes": 1})

    runner = project.runner(ray=cluster.address)

    assert call(runner, "visits", {"bytes": 1}) == {"home": first["home"], "size": 2}
    assert Path(first["home"]).is_relative_to(cluster.folder)
    full = call(runner, "visits", {"bytes": 1, "files": 4})
    assert full["error_type"] == "disk_limit"
    assert f"{first['home']} on the node " in full["hint"]


def test_serve_runs_its_tools_on_the_cluster(project, cluster):
    from mcp import Client, StdioServerParameters

    project.tool("home", "return {'home': os.environ['HOME']}", top="import os")
    arguments = ["serve", "--project", str(project.path), "--toolset", "test", "--ray", cluster.address]

    async def ask():
        async with Client(StdioServerParameters(command=HERMES[0], args=arguments, env=dict(os.environ))) as client:
            return await client.call_tool("home", {})

    assert Path(json.loads(asyncio.run(ask()).content[0].text)["home"]).is_relative_to(cluster.folder)
