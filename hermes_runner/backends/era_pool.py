"""The pool of an MCP server, which is opened in the era of the protocol that its client speaks.

A server that has both eras keeps to the one that it was opened in, and offers things in each that the other lacks. A
worker can start only one server, so another era takes another worker.
"""

import dataclasses
from collections.abc import Callable

from hermes_runner.catalog.sandbox import Pool
from hermes_runner.protocol import eras, setups
from hermes_runner.protocol.eras import Era
from hermes_sandbox.parent.call import Call, IsCurrent, OutdatedError, Reply
from hermes_sandbox.parent.scheduler import Backlog
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement, Program


class EraPool:
    """It goes through the members of `Era` in order, and never back."""

    def __init__(self, program: Program, new_pool: Callable[[Program], Pool]) -> None:
        self._program = program
        self._new_pool = new_pool
        self._pools: dict[Era, Pool] = {}  # Those before the latest keep no workers.
        self._is_draining = self._is_closed = False
        self._enter(Era.UNDECIDED)
        self.max_calls = self._pool.max_calls

    @property
    def _era(self) -> Era:
        return max(list(self._pools))

    @property
    def _pool(self) -> Pool:
        return self._pools[self._era]

    def _enter(self, era: Era) -> None:
        setup = {**self._program.setup, **setups.of(setups.EraSetup(era.value))}
        pool = self._pools.setdefault(era, self._new_pool(dataclasses.replace(self._program, setup=setup)))
        for each in list(self._pools.values()):
            if self._is_draining or each is not self._pool:
                each.drain()
        if self._is_closed:
            pool.close()

    def call(self, call: Call) -> Steps[Reply]:
        era = self._era
        if era is Era.HANDSHAKE:
            return (yield from self._pool.call(call))
        is_stateless = era is Era.UNDECIDED and eras.is_stateless(call.request)
        if is_stateless and not self._pool.has_workers:
            self._enter(Era.STATELESS)
            return (yield from self.call(call))

        def is_current() -> bool:
            return self._era is era and (call.is_current is None or call.is_current())

        try:
            reply = yield from self._pools[era].call(call._replace(is_current=is_current))
        except OutdatedError:
            if self._era is era:
                raise
        else:
            fault = reply.fault
            if fault and is_stateless and fault.detail == eras.HAS_BOTH:
                self._enter(Era.STATELESS)
            elif fault and era is Era.STATELESS and fault.loading:  # An old server may die of being asked.
                self._enter(Era.HANDSHAKE)
            else:
                return reply
        call.check_current()
        return (yield from self.call(call))

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        return self._pool.load(is_current)

    @property
    def restarts(self) -> int:
        return sum(pool.restarts for pool in list(self._pools.values()))

    @property
    def backlog(self) -> Backlog:
        return self._pool.backlog

    @property
    def confinement(self) -> Confinement | None:
        return self._pool.confinement

    @property
    def has_workers(self) -> bool:
        return self._pool.has_workers

    def drain(self) -> None:
        self._is_draining = True
        self._pool.drain()

    def close(self) -> None:
        self._is_closed = True
        for pool in list(self._pools.values()):
            pool.close()
