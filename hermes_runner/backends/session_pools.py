"""The pool of a `per_session` sandbox, which stands for one pool for each session."""

from collections.abc import Callable, Mapping

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.errors import ConfigError
from hermes_runner.hints import grant_hints
from hermes_sandbox.parent.call import Call, IsCurrent, Reply
from hermes_sandbox.parent.pool import WorkerPool
from hermes_sandbox.parent.scheduler import Backlog
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement

NewSandbox = Callable[[str, Mapping[str, str]], Sandbox]
"""Takes a session's id and its values. Gives the sandbox with that session's policy and pool, and starts nothing."""


def refusal(sandbox: str, option: str, reason: str) -> ConfigError:
    """The error for a back end that can't keep sessions apart."""
    return ConfigError(
        f"per_session in {grant_hints.table('sandbox', sandbox)} can't be used with {option}, because {reason}. "
        f"Run without {option}, or drop per_session."
    )


class SessionPools:
    """Loading, and calls that are made straight to it, go to the pool of the calls that have no session."""

    def __init__(self, sandbox: Sandbox, new_sandbox: NewSandbox) -> None:
        sessionless = _local_pool(sandbox)
        self.sessionless = sessionless
        self.max_calls = sessionless.max_calls  # for one session
        self.is_draining = False
        self._new_sandbox = new_sandbox
        self._pools: dict[WorkerPool, None] = {sessionless: None}
        self._past_restarts = 0

    def add(self, session: str, values: Mapping[str, str]) -> tuple[Sandbox, WorkerPool]:
        sandbox = self._new_sandbox(session, values)
        pool = _local_pool(sandbox)
        self._pools[pool] = None
        if self.is_draining:
            pool.drain()
        return sandbox, pool

    def remove(self, pool: WorkerPool) -> None:
        if pool is not self.sessionless:
            self._past_restarts += pool.restarts
            self._pools.pop(pool, None)

    @property
    def restarts(self) -> int:
        return self._past_restarts + sum(pool.restarts for pool in list(self._pools))

    @property
    def backlog(self) -> Backlog:
        return self.sessionless.backlog

    @property
    def confinement(self) -> Confinement | None:
        return next(filter(None, (pool.confinement for pool in list(self._pools))), None)

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        return self.sessionless.load(is_current)

    def call(self, call: Call) -> Steps[Reply]:
        return self.sessionless.call(call)

    def drain(self) -> None:
        self.is_draining = True
        for pool in list(self._pools):
            pool.drain()


def _local_pool(sandbox: Sandbox) -> WorkerPool:
    assert isinstance(sandbox.pool, WorkerPool), "the other back ends refuse per_session"
    return sandbox.pool
