"""A real Ray cluster of several nodes on this machine, for the tests and the benchmark."""

import contextlib
import os
import socket
from unittest import mock

import psutil


def require_loopback_only():
    others = sorted({name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup} - {"lo"})
    if others or os.environ.get("HERMES_TEST_RAY") != "1":
        raise SystemExit(
            f"Ray contacts outside addresses as it starts, and this process has {', '.join(others) or 'no namespace'}. "
            "Put tests/cluster/offline before the command."
        )


class LocalCluster:
    """Its head runs no tools. Each node has a name, and a state folder of its own as another machine would."""

    def __init__(self, folder):
        require_loopback_only()
        from ray.cluster_utils import Cluster

        self.folder = folder
        self.nodes = {}
        self._cluster = Cluster()
        self._start("head", cpus=0, variables={})
        self.address = self._cluster.address

    def add(self, name, **variables):
        self.nodes[name] = self._start(name, cpus=1, variables=variables)

    def _start(self, name, cpus, variables):
        with mock.patch.dict(os.environ, HERMES_RUNNER_HOME=str(self.folder / name), **variables):
            return self._cluster.add_node(
                node_name=name, num_cpus=cpus, object_store_memory=200 * 2**20, include_dashboard=False
            )

    def remove(self, name, gracefully=True):
        self._cluster.remove_node(self.nodes.pop(name), allow_graceful=gracefully)

    def actors(self, name):
        """The processes of hermes-runner's actors on a node."""
        raylet = psutil.Process(self.nodes[name].all_processes["raylet"][0].process.pid)
        found = []
        for child in raylet.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [child] * "".join(child.cmdline()).startswith("ray::Actor")
        return found

    def close(self):
        self._cluster.shutdown()
