"""These tests start Ray, so they are collected only under `tests/cluster/offline`."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

if os.environ.get("HERMES_TEST_RAY"):
    sys.path.append(str(Path(__file__).parent))
else:
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def whole_cluster(tmp_path_factory):
    from local_cluster import LocalCluster

    with contextlib.closing(LocalCluster(tmp_path_factory.mktemp("nodes"))) as cluster:
        cluster.add("alpha", NODES_OWN="the node's")
        cluster.add("beta", NODES_OWN="the node's")
        yield cluster


@pytest.fixture(autouse=True)
def offline():
    """Also for a file that is named on the command line, which pytest collects whatever is ignored."""
    if not os.environ.get("HERMES_TEST_RAY"):
        pytest.skip("Ray may be started only under tests/cluster/offline")
    from local_cluster import require_loopback_only

    require_loopback_only()


@pytest.fixture
def cluster(offline, request, project):
    """The nodes alpha and beta. Any that the test adds are removed after it."""
    cluster = request.getfixturevalue("whole_cluster")
    yield cluster
    project.close()
    for name in cluster.nodes.keys() - {"alpha", "beta"}:
        cluster.remove(name)


class Gate:
    """The tool `gated` notes each call's id, and then waits, for up to a minute, until the gate is opened."""

    def __init__(self, project, folder):
        self._project = project
        self._folder = folder
        folder.mkdir()
        (folder / "entered").touch()

    def tool(self, workers, more=""):
        body = f"""
            with open("{self._folder}/entered", "a") as file:
                file.write(f"{{args['id']}}\\n")
            end = time.monotonic() + 60
            while args.get("wait", True) and not os.path.exists("{self._folder}/open") and time.monotonic() < end:
                time.sleep(0.01)
            return {{"id": args["id"], "pid": os.getpid(), "home": os.environ["HOME"]}}
        """
        self._project.tool("gated", body, top="import os, time")
        self._project.configure(f'[sandbox.gated]\nwrite = ["{self._folder}"]\nworkers = {workers}\n{more}')

    def entered(self):
        return list(map(int, (self._folder / "entered").read_text().split()))

    def open(self):
        (self._folder / "open").touch()

    @staticmethod
    def place(result):
        """The worker's pid, and its node's name."""
        return result["pid"], Path(result["home"]).parents[2].name


@pytest.fixture
def gate(project, tmp_path):
    return Gate(project, tmp_path / "gate")
