"""The usual back end: confined workers on this machine."""

import contextlib
import os
from collections.abc import Collection
from typing import Any

from hermes_runner.backends import preload
from hermes_runner.backends.backend import Context, NewPool
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import Pool, SessionSpec
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project import session_homes
from hermes_runner.project.workspace import Workspace
from hermes_runner.sources.source import Source
from hermes_runner.telemetry import status
from hermes_sandbox.parent.events import Listener
from hermes_sandbox.parent.pool import WorkerPool
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.policy import Policy, Program
from hermes_sandbox.storage import scratch


class LocalBackend:
    isolates = True

    def __init__(self, context: Context) -> None:
        self._state = context.state
        scratch.remove_abandoned(str(context.state.scratch))
        self.supervisor = Supervisor(
            str(context.state.scratch),
            imports=preload.IMPORTS,
            heavy_imports=preload.HEAVY_IMPORTS,
            upkeep=context.upkeep,
        )
        claim(self.supervisor, context.settings)

    @property
    def does_upkeep(self) -> bool:
        return self.supervisor.monitor is not None

    def prepare(self, settings: Settings, sources: Collection[Source]) -> NewPool:
        check_reload(self.supervisor, settings)
        self.supervisor.queue_timeout = settings.runner.queue_timeout
        self.supervisor.set_max_workers(settings.runner.max_workers)
        return self._new_pool

    def _new_pool(
        self, name: str, policy: Policy, program: Program, listener: Listener, session: SessionSpec | None = None
    ) -> Pool:
        if not policy.server:
            return WorkerPool(self.supervisor, name, policy, program, listener)
        from hermes_runner.backends.era_pool import EraPool

        return EraPool(program, lambda own: WorkerPool(self.supervisor, name, policy, own, listener))

    def workspace(self, session: str, settings: Settings) -> Workspace:
        return Workspace(session_homes.workspace(settings, self._state, session))

    def forget(self, session: str, settings: Settings) -> None:
        session_homes.forget(session, settings, self._state)

    def adopt(self, catalog: Catalog) -> None:
        if any(tool.registration.needs_jsonschema for tool in catalog.tools.values()):
            self.supervisor.wants_heavy_imports = True  # The workers that replace these then needn't import it.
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


_HOW_TO_GET_A_SUBTREE = """\
Start it in a cgroup v2 subtree of its own:
  from a shell under systemd:  systemd-run --user --scope -p Delegate=yes COMMAND  (as root, without --user)
  as a systemd service:        Delegate=yes under [Service]
  in Docker 28 or later:       docker run --security-opt writable-cgroups=true, as the container's root
Or remove cgroup = true, and the limits are sampled."""


def claim(supervisor: Supervisor, settings: Settings) -> None:
    """Give the supervisor's workers a cgroup each, if the settings ask for that. Raises RunnerError."""
    if not settings.runner.cgroup:
        return
    refuse_conflicts(settings)
    try:
        supervisor.use_cgroups()
    except OSError as error:
        reason = f"{error.filename} can't be used: {error.strerror}" if error.filename else str(error)
        raise RunnerError(f"The runner can't have cgroup = true here: {reason}.\n{_HOW_TO_GET_A_SUBTREE}") from None


def check_reload(supervisor: Supervisor, settings: Settings) -> None:
    if settings.runner.cgroup != supervisor.uses_cgroups:
        raise ConfigError("A change to cgroup in [runner] needs a restart.")


def refuse_conflicts(settings: Settings, isolate: bool = True, ray: str | None = None) -> None:
    if not settings.runner.cgroup:
        return
    if not isolate:
        conflict = "--no-isolate, which starts no workers"
    elif ray is not None:
        conflict = "--ray, whose workers run in cgroups that the runner wasn't started in"
    elif settings.runner.confinement != "strict":
        conflict = 'confinement = "best-effort", as only Landlock keeps a tool from rewriting its own limits'
    else:
        return
    raise ConfigError(
        f"{settings.file}: cgroup = true in [runner] can't be used with {conflict}. "
        "Remove one of the two, or give --config a file without the key."
    )
