"""The pool of a sandbox that keeps sessions apart, which stands for one pool for each session."""

from collections.abc import Callable

from hermes_runner.catalog.sandbox import Pool, Sandbox, SessionSpec
from hermes_sandbox.parent.call import Call, IsCurrent, Reply
from hermes_sandbox.parent.scheduler import Backlog
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement

NewSandbox = Callable[[SessionSpec], Sandbox]
"""Gives the sandbox with that session's policy and pool, and starts nothing. Raises ConfigError."""


class SessionPools:
    """Loading, and calls that are made straight to it, go to the pool of the calls that have no session."""

    def __init__(self, sessionless: Pool, new_sandbox: NewSandbox) -> None:
        self.sessionless = sessionless
        self.max_calls = sessionless.max_calls  # Each session may have this many.
        self._is_draining = False
        self._new_sandbox = new_sandbox
        self._pools: dict[Pool, None] = {sessionless: None}
        self._latest: dict[str, Sandbox] = {}  # by session
        self._past_restarts = 0

    def add(self, session: SessionSpec) -> Sandbox:
        sandbox = self._latest[session.id] = self._new_sandbox(session)
        self._pools[sandbox.pool] = None
        if self._is_draining:
            sandbox.pool.drain()
        return sandbox

    def of(self, session: str) -> Sandbox | None:
        return self._latest.get(session)

    def remove(self, session: str, sandbox: Sandbox) -> None:
        self._past_restarts += sandbox.pool.restarts
        self._pools.pop(sandbox.pool, None)
        if self.of(session) is sandbox:
            del self._latest[session]

    def count_restart(self) -> None:
        self._past_restarts += 1

    @property
    def restarts(self) -> int:
        return self._past_restarts + sum(pool.restarts for pool in list(self._pools))

    @property
    def backlog(self) -> Backlog:
        return self.sessionless.backlog

    @property
    def confinement(self) -> Confinement | None:
        return next(filter(None, (pool.confinement for pool in list(self._pools))), None)

    @property
    def has_workers(self) -> bool:
        return self.sessionless.has_workers

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        return self.sessionless.load(is_current)

    def call(self, call: Call) -> Steps[Reply]:
        return self.sessionless.call(call)

    def drain(self) -> None:
        self._is_draining = True
        for pool in list(self._pools):
            pool.drain()

    def close(self) -> None:
        for pool in list(self._pools):
            pool.close()
