"""The back end whose workers are on a Ray cluster."""

import atexit
import contextlib
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any

import ray

from hermes_runner.backends.backend import Context, Files, NewPool
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import SessionSpec
from hermes_runner.cluster import bundle
from hermes_runner.cluster.driver import connection, requests
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.placements import Placements
from hermes_runner.cluster.driver.pool import MOST_UNDER_WAY, RayPool, in_batch
from hermes_runner.cluster.driver.session_pool import SessionRayPool
from hermes_runner.cluster.driver.slot import Slot
from hermes_runner.cluster.driver.workspace import RemoteWorkspace
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.hints import grant_hints
from hermes_runner.loading import runtime
from hermes_runner.sources.source import Source
from hermes_sandbox.network import hosts
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.parent.scheduler import Scheduler
from hermes_sandbox.policy import Policy, Program

MOST_CONCURRENCY = 1000  # each call under way takes one of the actor's threads, and Ray starts them all at once

atexit.register(runtime.close_all)  # again, after Ray's own, so that it runs first


class RayBackend:
    isolates = True

    def __init__(self, context: Context, address: str) -> None:
        """Connects when it first has sandboxes to place, so that a mistake in the project is reported without that."""
        self._address = address
        self._warn = context.warn
        self._upkeep = context.upkeep
        self._scheduler: Scheduler[Slot] = Scheduler(sys.maxsize)  # each node keeps to `max_workers` itself
        self._nodes = Nodes(context.settings.runner.max_workers, self._round, context.warn)
        self._placements = Placements(self._nodes)
        self._exposed: set[str] = set()

    @property
    def does_upkeep(self) -> bool:
        return not self._nodes.closed

    def prepare(self, settings: Settings, sources: Collection[Source]) -> NewPool:
        nodes = self._nodes
        extra_threads = _extra_threads(settings, sources)
        packed = bundle.pack(settings, sources)
        is_first = nodes.bundle is None
        if is_first:
            nodes.extra_threads = extra_threads
            self._address = connection.join(self, self._address)
        elif nodes.closed or not ray.is_initialized():  # a reload, and Ray would start a cluster of its own for it
            raise RunnerError("This process has left the cluster.")
        elif extra_threads > nodes.extra_threads or settings.runner.max_workers > nodes.max_workers:
            self._warn("On a cluster, a higher concurrency or max_workers takes full effect only after a restart.")
        nodes.max_workers, nodes.queue_timeout = settings.runner.max_workers, settings.runner.queue_timeout
        stored = nodes.bundle = ray.put(packed)
        if is_first:
            nodes.start()

        def new_pool(
            name: str, policy: Policy, _: Program, listener: Listener, session: SessionSpec | None = None
        ) -> RayPool:
            if session:
                return SessionRayPool(nodes, self._scheduler, stored, name, policy, listener, session, self._placements)
            return RayPool(nodes, self._scheduler, stored, name, policy, listener)

        return new_pool

    def workspace(self, session: str, settings: Settings) -> Files:
        return RemoteWorkspace(self._nodes, self._placements, session)

    def forget(self, session: str, settings: Settings) -> None:
        nodes, placement = self._nodes, self._placements.of(session)
        is_whole = nodes.settle()
        waiting.run(requests.ask_all(nodes, nodes.ready, "forget", session, nodes.bundle))
        self._placements.forget(placement)
        if not is_whole:
            raise RunnerError("A node that may have the session's files isn't answering. Forget it again later.")
        has_left = placement.node_id not in {node.id for node in nodes.ready}
        if away := (has_left and placement.node_name) or placement.lost_with:
            self._warn(f"A forgotten session had files on the lost node {away}. If that comes back, forget it again.")

    def adopt(self, catalog: Catalog) -> None:
        for node in self._nodes.ready:
            node.wake_calls()  # Each checks that it is still allowed.
        addresses = filter(None, (hosts.parse_address(node.address) for node in self._nodes.ready))
        too_wide = {hosts.ANY, hosts.PUBLIC} if any(map(hosts.is_public, addresses)) else {hosts.ANY}
        for name, sandbox in catalog.sandboxes.items():
            if too_wide.intersection(sandbox.policy.network) and name not in self._exposed:
                self._exposed.add(name)
                self._warn(
                    f"The network grant of {name} covers the cluster's own ports, through which a tool can run code "
                    f"outside its sandbox. List the hosts that it needs under {grant_hints.table('sandbox', name)}."
                )

    @contextlib.contextmanager
    def batch(self, catalog: Catalog) -> Iterator[int]:
        pools = {tool.sandbox.pool for tool in catalog.tools.values()}
        token = in_batch.set(True)
        try:
            yield min(sum(pool.max_calls for pool in pools), MOST_UNDER_WAY) or 1
        finally:
            in_batch.reset(token)

    def describe(self) -> dict[str, Any]:
        nodes = list(self._nodes.all.values())
        return {
            "launcher": None,
            "cluster": {"address": self._address, "nodes": [node.describe() for node in nodes]},
            "workers": [worker for node in nodes for worker in node.workers],
        }

    def revision(self) -> object:
        return self._nodes.changes

    def close(self) -> None:
        if os.getpid() == self._nodes.pid:  # the actors are not a fork's to end
            self._scheduler.close()
            self._nodes.close()
            connection.leave(self)

    def _round(self) -> None:
        self._scheduler.retire_idle()
        self._upkeep()


def _extra_threads(settings: Settings, sources: Collection[Source]) -> int:
    """How many a node needs for `concurrency`, if every worker is on it. Raises ConfigError."""
    threads = 0
    for source in sources:
        config = source.config(settings, source.claims.all_async or source.may_turn_out_async)
        if config.concurrency > MOST_CONCURRENCY:
            raise ConfigError(
                f"{settings.file}: concurrency = {config.concurrency} in {grant_hints.table('sandbox', source.name)} "
                f"is refused: on a cluster the most is {MOST_CONCURRENCY}. Lower it, and raise workers."
            )
        threads += (config.concurrency - 1) * min(config.workers, settings.runner.max_workers)
    return min(threads, MOST_CONCURRENCY)
