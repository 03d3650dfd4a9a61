"""The usual back end: confined workers on this machine."""

import contextlib
import functools
import os
from collections.abc import Collection
from typing import Any

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.config.settings import Settings
from hermes_runner.project.discovery import Source
from hermes_runner.runtime import cgroups, preload
from hermes_runner.runtime.backend import Context, NewPool
from hermes_runner.telemetry import status
from hermes_sandbox.parent.pool import Pool
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.storage import scratch


class LocalBackend:
    isolates = True

    def __init__(self, context: Context) -> None:
        scratch.remove_abandoned(str(context.state.scratch))
        self.supervisor = Supervisor(
            str(context.state.scratch),
            imports=preload.IMPORTS,
            heavy_imports=preload.HEAVY_IMPORTS,
            upkeep=context.upkeep,
        )
        cgroups.claim(self.supervisor, context.settings)

    @property
    def does_upkeep(self) -> bool:
        return self.supervisor.monitor is not None

    def prepare(self, settings: Settings, sources: Collection[Source]) -> NewPool:
        cgroups.check_reload(self.supervisor, settings)
        self.supervisor.queue_timeout = settings.runner.queue_timeout
        self.supervisor.set_max_workers(settings.runner.max_workers)
        return functools.partial(Pool, self.supervisor)

    def adopt(self, catalog: Catalog) -> None:
        if any(tool.sandbox.needs_jsonschema for tool in catalog.tools.values()):
            self.supervisor.wants_heavy_imports = True  # so that the workers which replace these needn't import it
        self.supervisor.standing_gateways = {name for name, each in catalog.sandboxes.items() if each.needs_gateway}

    def batch(self, catalog: Catalog) -> contextlib.AbstractContextManager[int]:
        return contextlib.nullcontext(1)

    def describe(self) -> dict[str, Any]:
        subtree = self.supervisor.subtree
        return {
            "launcher": self.supervisor.launcher_pid,
            "cgroup": subtree.folder if subtree else None,
            "workers": status.describe_workers(self.supervisor.workers()),
        }

    def revision(self) -> object:
        return os.getpid(), list(map(_revision_of, self.supervisor.workers()))

    def close(self) -> None:
        self.supervisor.close()


def _revision_of(worker: Worker) -> object:
    reports = [call.progress for call in list(worker.unanswered.values())]
    return worker.state, worker.last_id, worker.link.worker_pid, reports
