"""Runs one call, confined as always, and gathers all that its sandbox was refused."""

from collections import defaultdict
from dataclasses import dataclass, replace

from hermes_runner.authoring.learning.evidence import Evidence
from hermes_runner.backends.backend import Context
from hermes_runner.backends.local import LocalBackend
from hermes_runner.calls.caller import Approver, Caller
from hermes_runner.calls.dispatcher import Dispatcher
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import Pool, SessionSpec
from hermes_runner.config.settings import Settings
from hermes_runner.loading import inspection
from hermes_runner.results.outcome import Outcome
from hermes_sandbox.faults import Denial, Fault
from hermes_sandbox.parent import pool, waiting
from hermes_sandbox.parent.events import HttpRequest, Listener
from hermes_sandbox.policy import Policy, Program


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    evidence: Evidence


class NoSandboxError(Exception):
    """No one file is the tool's, so there is nothing to grant to."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog


def run(settings: Settings, name: str, arguments: str | None, approve: Approver | None) -> Trial:
    seen: defaultdict[str, dict[Denial, None]] = defaultdict(dict)
    required: list[str] = []
    with inspection.open_tool(settings, name, lambda context: _WatchingBackend(context, seen)) as (runtime, catalog):
        tool, missing = catalog.tools.get(name), catalog.missing.get(name)
        if tool:
            sandbox = tool.sandbox
            if tool.hidden:
                required = tool.registration.requires_env
            runtime.current.adopt(catalog)
            outcome = waiting.run(Dispatcher(runtime, approve).call(name, arguments, Caller(wants_output=True)))
        elif missing and missing.retry:
            sandbox, outcome = missing.retry, missing.failure.outcome(name)
        else:
            raise NoSandboxError(catalog)
    # Only now that the workers have ended has the listener heard everything.
    fault = sandbox.fault or (outcome.failure.fault if outcome.failure else None)
    evidence = Evidence(
        catalog.settings,
        catalog.sources,
        runtime.state,
        sandbox.name,
        sandbox.config,
        sandbox.policy.network,
        sandbox.messages.grant_hints,
        tuple(seen[sandbox.name]),
        fault,
        outcome.own_error or "",
        {variable: bool(sandbox.policy.env.get(variable)) for variable in required},
    )
    return Trial(outcome, evidence)


class _WatchingBackend(LocalBackend):
    def __init__(self, context: Context, seen: defaultdict[str, dict[Denial, None]]) -> None:
        super().__init__(context)
        self._seen = seen

    def _new_pool(
        self, name: str, policy: Policy, program: Program, listener: Listener, session: SessionSpec | None = None
    ) -> Pool:
        collector = _Collector(listener, self._seen[name])
        return pool.WorkerPool(self.supervisor, name, replace(policy, watch=True), program, collector)


class _Collector:
    """Keeps denials out of the log, where every probe would come with a hint to allow it."""

    def __init__(self, log: Listener, seen: dict[Denial, None]) -> None:
        self._log = log
        self._seen = seen

    def denied(self, denial: Denial) -> None:
        self._seen[denial] = None

    def printed(self, text: str) -> None:
        self._log.printed(text)

    def requested(self, request: HttpRequest) -> None:
        self._log.requested(request)

    def remarked(self, text: str) -> None:
        self._log.remarked(text)

    def noticed(self, notice: bytes) -> None:
        self._log.noticed(notice)

    def lost(self, fault: Fault) -> None:
        self._log.lost(fault)
