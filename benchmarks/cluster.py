"""Calls on a Ray cluster, beside bare Ray actors on the same cluster. The two take turns, so load affects both alike.

    tests/cluster/offline python benchmarks/cluster.py

It starts the cluster itself, on this machine, and exits with 1 if a target is missed.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "cluster"))

import ray
from local_cluster import LocalCluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from support import HERMES, Project

ROUNDS = 5
NAP = 0.05
WORKERS_A_NODE = 4
NAPS_A_WORKER = 40
SINGLE_TARGET, BATCH_TARGET = 1.5, 0.9
ARGUMENTS = {"text": "a b"}


@ray.remote(num_cpus=0)
class Bare:
    def echo(self, arguments):
        return json.dumps(arguments)

    def nap(self):
        time.sleep(NAP)
        return "{}"


def bare_actor(node, **options):
    return Bare.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False), **options).remote()


def in_turns(rounds, contenders):
    """The median of each contender's figures, after a round to warm up."""
    figures = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(each[name] for each in figures) for name in contenders}


def latency(call):
    seconds = []
    for _ in range(100):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
        assert json.loads(result) == ARGUMENTS, result
    return statistics.median(seconds)


def rate(batch, clock=time.perf_counter):
    began = clock()
    results = batch()
    seconds = clock() - began
    assert not any("error" in result for result in results), results
    return len(results) / seconds


def quick_calls(project, address):
    with project.runner(ray=address) as runner:
        described = runner.status
        while not (workers := [worker for worker in described()["workers"] if worker["sandbox"] == "echo"]):
            time.sleep(0.1)
        [node] = [node["id"] for node in described()["cluster"]["nodes"] if node["name"] == workers[0]["node"]]
        usual, tuned = bare_actor(node), bare_actor(node, enable_task_events=False)
        single = in_turns(
            6 * ROUNDS,
            {
                "ours": lambda: latency(lambda: runner.call("echo", ARGUMENTS)),
                "usual": lambda: latency(lambda: ray.get(usual.echo.remote(ARGUMENTS))),
                "tuned": lambda: latency(lambda: ray.get(tuned.echo.remote(ARGUMENTS))),
            },
        )

        def our_batch():
            return runner.call_many([("echo", ARGUMENTS)] * 2000)

        batch = in_turns(
            ROUNDS,
            {
                "ours": lambda: rate(our_batch),
                "bare": lambda: rate(lambda: ray.get([usual.echo.remote(ARGUMENTS) for _ in range(2000)])),
                "cpu": lambda: 1 / rate(our_batch, time.process_time),
            },
        )
    print(f"One call: {single['ours'] * 1000:.2f} ms")
    for peer, label in (("usual", "bare actor"), ("tuned", "bare actor without task events")):
        print(f"  {label}: {single[peer] * 1000:.2f} ms, so {single['ours'] / single[peer]:.2f}×")
    print(f"Empty calls to one worker: {batch['ours']:.0f}/s, bare actor {batch['bare']:.0f}/s")
    print(f"  the driver's CPU time: {batch['cpu'] * 1000:.2f} ms a call")
    return single["ours"] / single["usual"] <= SINGLE_TARGET


def naps(project, address):
    nodes = [node["NodeID"] for node in ray.nodes() if node["Resources"].get("CPU")]
    workers = WORKERS_A_NODE * len(nodes)
    count, ideal = workers * NAPS_A_WORKER, workers / NAP
    project.configure(f"[sandbox.nap]\nworkers = {workers}")
    actors = [bare_actor(node, max_concurrency=WORKERS_A_NODE) for node in nodes]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": project.path, "text": True}
    with (
        project.runner(ray=address) as runner,
        subprocess.Popen([*HERMES, "run", "--toolset", "test", "--ray", address, "--jsonl"], **pipes) as command,
    ):

        def jsonl():
            print('{"name": "nap"}\n' * count, end="", file=command.stdin, flush=True)
            return [command.stdout.readline() or "error: it ended" for _ in range(count)]

        def bare():
            return ray.get([actors[index % len(actors)].nap.remote() for index in range(count)])

        rates = in_turns(
            ROUNDS,
            {
                "call_many": lambda: rate(lambda: runner.call_many([("nap", {})] * count)),
                "--jsonl": lambda: rate(jsonl),
                "bare actors": lambda: rate(bare),
            },
        )
    print(f"{NAP * 1000:g} ms calls, {len(nodes)} nodes, {workers} workers (ideal: {ideal:.0f}/s)")
    for name, achieved in rates.items():
        print(f"  {name}: {achieved:.0f}/s, {achieved / ideal:.1%}")
    return min(rates["call_many"], rates["--jsonl"]) / ideal >= BATCH_TARGET


def main():
    print(f"Ray {ray.__version__}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f} at the start")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(LocalCluster(Path(folder))) as cluster:
        os.environ["HERMES_RUNNER_HOME"] = f"{folder}/driver"
        project = Project(Path(folder, "project"))
        project.tool("echo")
        project.tool("nap", f"time.sleep({NAP}); return {{}}", top="import time")
        cluster.add("first")
        cluster.add("second")
        ray.init(cluster.address, logging_level="ERROR")
        met = [quick_calls(project, cluster.address), naps(project, cluster.address)]
        cluster.add("third")
        cluster.add("fourth")
        met.append(naps(project, cluster.address))
        ray.shutdown()
    print(f"Targets ({SINGLE_TARGET}×, {BATCH_TARGET:.0%}): {'met' if all(met) else 'MISSED'}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
