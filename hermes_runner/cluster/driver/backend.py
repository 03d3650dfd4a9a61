"""The engine of a runner whose workers are on a cluster."""

import atexit
import contextlib
import dataclasses
import os
import weakref
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import ray

from hermes_runner.catalog import grant_hints
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.catalog.sandboxes import Sandboxes, Workers
from hermes_runner.cluster import bundle
from hermes_runner.cluster.driver import connection
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.pool import ClusterPool, in_batch
from hermes_runner.cluster.driver.slots import DEEPEST
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.results import Failure
from hermes_runner.runtime.dispatcher import Engine
from hermes_runner.telemetry import status
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.network import hosts
from hermes_sandbox.parent.scheduler import MAX_WAITING
from hermes_sandbox.policy import Policy, Program

_MOST_UNDER_WAY = MAX_WAITING // 2  # for one batch, which leaves room in the queue for other callers


class ClusterEngine(Engine):
    def __init__(self, settings: Settings, chosen: Collection[str], warn: Callable[[str], None], address: str) -> None:
        """Connects when it first has sandboxes to place, so that a mistake in the project is reported without that."""
        super().__init__(settings, chosen, warn)
        self._address = address
        self._nodes = Nodes(settings.runner.max_workers, self.recorder, warn)
        self._pid = os.getpid()
        self._exposed: set[str] = set()
        _engines.add(self)

    def find_sandboxes(self, settings: Settings, code: Path | None = None) -> Sandboxes:
        def new_workers(name: str, policy: Policy, _: Program) -> Workers:
            return ClusterPool(self._nodes, stored, name, policy, settings.runner.queue_timeout)

        sandboxes = Sandboxes(settings, self.state, new_workers, True, self.recorder)
        packed = bundle.pack(settings, sandboxes.sources.values())
        if first := self._nodes.bundle is None:
            self._address = connection.join(self, self._address)
        elif self._closed or not ray.is_initialized():  # a reload, and Ray would start a cluster of its own for it
            raise RunnerError("This process has left the cluster.")
        stored = self._nodes.bundle = ray.put(packed)
        if first:
            self._nodes.start()
        return sandboxes

    def adopt(self, sandboxes: Sandboxes, found: Catalog) -> None:
        super().adopt(sandboxes, found)
        addresses = filter(None, (hosts.parse_address(node.address) for node in self._nodes.ready))
        too_wide = {hosts.ANY, *[hosts.PUBLIC] * any(map(hosts.is_public, addresses))}
        for name, sandbox in list(sandboxes.loaded.items()):
            if too_wide.intersection(sandbox.policy.network) and name not in self._exposed:
                self._exposed.add(name)
                self.warn(
                    f"The network grant of {name} covers the cluster's own ports, through which a tool can run code "
                    f"outside its sandbox. List the hosts that it needs under {grant_hints.table('sandbox', name)}."
                )

    def lane(self, name: object) -> tuple[str, int]:
        sandbox, workers = super().lane(name)
        return sandbox, min(workers * DEEPEST, _MOST_UNDER_WAY)

    def usual_jobs(self) -> int:
        return min(sum(dict(map(self.lane, self.catalog.tools)).values()), _MOST_UNDER_WAY) or 1

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        token = in_batch.set(True)
        try:
            yield
        finally:
            in_batch.reset(token)

    def _failure(self, tool: Tool, fault: Fault) -> Failure:
        failure = super()._failure(tool, fault)
        if fault.cause is Cause.DISK and (home := tool.sandbox.policy.home):  # the node says where its own is
            return dataclasses.replace(failure, hint=failure.hint.replace(home, fault.detail))
        return failure

    def describe(self) -> status.Status:
        nodes = list(self._nodes.all.values())
        return super().describe() | {
            "cluster": {"address": self._address, "nodes": [node.describe() for node in nodes]},
            "workers": [worker for node in nodes for worker in node.workers],
        }

    def _publish(self) -> None:
        with self.recorder.lock:
            self._status.update((id(self.catalog), self.recorder.calls, self._nodes.changes))

    def close(self) -> None:
        self._closed = True
        if os.getpid() == self._pid:  # the actors are not a fork's to end
            self._nodes.close()
            connection.leave(self)
        super().close()

    def _start_over(self) -> None:
        """Ray's threads don't survive a fork, so there the runner is as good as closed."""
        super()._start_over()
        self._closed = True


_engines: weakref.WeakSet[ClusterEngine] = weakref.WeakSet()


@atexit.register  # after Ray's own, and so it runs first
def _close_all() -> None:
    for engine in list(_engines):
        engine.close()
