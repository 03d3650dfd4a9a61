"""Nodes that come, go, or aren't fit to run tools."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_runner import RunnerError
from support import call, eventually, is_running


def states(runner):
    return {node["name"].partition("/")[0]: node["state"] for node in runner.status()["cluster"]["nodes"]}


@pytest.mark.parametrize("loss", ["node dies", "actor dies", "actor freezes"])
def test_a_loss_fails_only_the_calls_there_and_repeats_none(project, cluster, gate, loss):
    cluster.add("doomed")
    gate.tool(workers=3)
    runner = project.runner(ray=cluster.address)

    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(call, runner, "gated", {"id": index}) for index in range(3)]
        eventually(lambda: len(gate.entered()) == 3)
        [actor] = cluster.actors("doomed")
        family = [child.pid for child in actor.children(recursive=True)]
        match loss:
            case "node dies":
                cluster.remove("doomed", gracefully=False)
            case "actor dies":
                actor.kill()
            case "actor freezes":
                actor.suspend()
        [failed] = eventually(lambda: [each.result() for each in calls if each.done()], 60)
        gate.open()

    assert failed["error_type"] == "crashed"
    assert "lost with the node doomed/" in failed["error"]
    assert sum("error" in each.result() for each in calls) == 1
    later = runner.call_many([("gated", {"id": index}) for index in range(3, 30)])
    assert [json.loads(result)["id"] for result in later] == list(range(3, 30))
    assert sorted(gate.entered()) == list(range(30))
    eventually(lambda: any("doomed/" in warning and "is lost" in warning for warning in project.warnings))
    eventually(lambda: not any(map(is_running, family)), 60)
    eventually(lambda: states(runner).get("doomed") == (None if loss == "node dies" else "ready"), 60)


def test_workers_end_with_a_raylet_that_nobody_reaps(project, cluster, gate):
    cluster.add("doomed")
    gate.tool(workers=3)
    runner = project.runner(ray=cluster.address)
    with ThreadPoolExecutor(3) as threads:
        for index in range(3):
            threads.submit(call, runner, "gated", {"id": index})
        eventually(lambda: len(gate.entered()) == 3)
        gate.open()
    [actor] = cluster.actors("doomed")
    family = [actor.pid, *(child.pid for child in actor.children(recursive=True))]

    actor.parent().kill()

    eventually(lambda: not any(map(is_running, family)), 10)
    eventually(lambda: "doomed" not in states(runner), 60)  # so that the next test doesn't meet it


def test_rays_word_of_a_lost_node_stays_off_the_hosts_output(project, cluster, capsys):
    cluster.add("doomed")
    project.tool("echo")
    project.runner(ray=cluster.address)
    printed = []

    def is_told():
        printed.append(capsys.readouterr())
        return any("marked dead" in out + err for out, err in printed)

    cluster.remove("doomed", gracefully=False)

    eventually(is_told, 60)
    assert not any(out for out, _ in printed)


def test_calls_wait_for_new_actors_when_all_have_died(project, cluster):
    project.tool("count", "return next(numbers)", top="import itertools; numbers = itertools.count()")
    runner = project.runner(ray=cluster.address)
    assert [call(runner, "count") for _ in range(2)] == [0, 1]

    for actor in (*cluster.actors("alpha"), *cluster.actors("beta")):
        actor.kill()
    eventually(lambda: len(project.warnings) == 2)

    assert call(runner, "count") == 0
    runner.close()
    assert [record["sandbox"] for record in project.log() if record["event"] == "lost"] == ["count"]


def test_a_node_that_joins_later_needs_no_shared_disk(project, cluster):
    body = """
        (pathlib.Path(__file__).parent.parent / "out/note").write_text("hello")
        return {"folder": os.getcwd(), "note": open("out/note").read()}
    """
    project.tool("notes", body, top="import os, pathlib")
    project.configure('[sandbox.notes]\nworkers = 3\nwrite = ["out"]\nread = ["data"]')
    project.write("data/table.csv", "")
    runner = project.runner(ray=cluster.address)

    # The nodes share this machine's disk, so the new one lacks the project only if the project is gone.
    shutil.rmtree(project.path)
    cluster.add("late")
    eventually(lambda: states(runner).get("late") == "ready", 60)
    project.path.mkdir()
    results = map(json.loads, runner.call_many([("notes", {})] * 3))

    [there] = [result for result in results if result.get("folder", "").startswith(str(cluster.folder))]
    assert there["note"] == "hello"
    assert Path(there["folder"]).parent == cluster.folder / "late/projects"
    eventually(lambda: any(f"{there['folder']}/data, but the node late/" in text for text in project.warnings))
    runner.close()
    assert Path(there["folder"], "out/note").exists()


def test_unfit_nodes_are_refused_by_name_and_the_rest_are_used(project, cluster, gate, tmp_path):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/hermes_runner.py").write_text("raise ModuleNotFoundError(__name__)")
    (tmp_path / "dated").mkdir()
    (tmp_path / "dated/sitecustomize.py").write_text("import hermes_runner; hermes_runner.__version__ = '0.0.1'")
    cluster.add("bare", PYTHONPATH=str(tmp_path / "bare"))
    cluster.add("dated", PYTHONPATH=str(tmp_path / "dated"))
    cluster.add("lax", HERMES_RUNNER_LANDLOCK_ABI="0")
    gate.tool(workers=5)
    gate.open()

    runner = project.runner(ray=cluster.address)

    bare, dated, lax = eventually(lambda: len(project.warnings) == 3 and sorted(project.warnings), 60)
    assert bare.startswith("The node bare/") and "is refused: it can't import hermes-runner" in bare
    assert dated.startswith("The node dated/") and "is refused: it has hermes-runner 0.0.1" in dated
    assert lax.startswith("The node lax/") and "is refused: a sandbox needs Landlock" in lax
    eventually(lambda: states(runner)["alpha"] == states(runner)["beta"] == "ready", 60)
    results = map(json.loads, runner.call_many([("gated", {"id": index}) for index in range(10)]))
    assert {gate.place(result)[1] for result in results} == {"alpha", "beta"}
    eventually(lambda: project.hermes("runner", "status").stdout.count("is refused") == 3)

    lenient = project.runner(ray=cluster.address, confinement="best-effort")
    assert states(lenient)["lax"] == "ready"
    assert any("goes without Landlock" in warning for warning in project.warnings)


def test_with_no_node_left_a_call_is_unavailable(project, cluster):
    project.tool("echo")
    cluster.add("last")
    # A grant that only the other two must refuse.
    project.configure(f'[sandbox.echo]\nread = ["{cluster.folder}/alpha", "{cluster.folder}/beta"]')
    runner = project.runner(ray=cluster.address)
    assert call(runner, "echo") == {}

    cluster.remove("last")
    eventually(lambda: "last" not in states(runner), 60)

    assert call(runner, "echo")["error_type"] == "unavailable"
    with pytest.raises(RunnerError, match=r"None of the cluster's nodes can run tools.\nThe node \w+/\w+ is refused"):
        project.runner(ray=cluster.address)
