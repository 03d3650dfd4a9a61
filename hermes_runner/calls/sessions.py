"""What a runner knows of its sessions: their values, their pools, and which of them have lost their memory.

Nothing is kept for a session that has no workers and no values, except a bounded note of that loss.
"""

import weakref
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.calls.attempt import Attempt, Step
from hermes_runner.calls.caller import Handle
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.errors import ConfigError
from hermes_runner.project import session_homes
from hermes_runner.results.outcome import Outcome
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.pool import WorkerPool
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native

MAX_LOSSES = 50_000  # the latest are remembered, at about 250 bytes each

LOST_MEMORY = (
    "This session's worker had ended since its last call, so what it kept in memory is lost. Its files are still there."
)


@dataclass(eq=False)
class SessionSandbox:
    """One session's part of one sandbox."""

    session: str | None
    owner: SessionPools
    sandbox: Sandbox  # with the session's own policy
    pool: WorkerPool
    values: Mapping[str, str] = field(repr=False)
    restarts_told: int  # the session knows of this many, or they lost it nothing
    follows_a_loss: bool = False  # The session has yet to be told that its state was lost.
    calls: int = 0
    is_closed: bool = False


@dataclass
class _Opened:
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    handles: weakref.WeakSet[Handle] = field(default_factory=weakref.WeakSet)


class Sessions:
    def __init__(self) -> None:
        self._opened: dict[str, _Opened] = {}
        self._current: dict[tuple[str | None, str], SessionSandbox] = {}  # by session and sandbox
        self._by_session: dict[str | None, set[SessionSandbox]] = {}  # includes those that were replaced
        self._idle: dict[SessionSandbox, None] = {}  # the sandboxes that have no calls
        # for each session, the sandboxes whose state it lost
        self._losses: OrderedDict[str, tuple[str, ...]] = OrderedDict()
        self._abandoned: list[str] = []  # sessions of which a handle was garbage collected
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = native.RLock()

    # The host's side.

    def open(self, session: str, values: Mapping[str, str] | None) -> Handle:
        """Open a session. Without `values`, it keeps those that it has."""
        handle = Handle(session)
        with self._lock:
            opened = self._opened.setdefault(session, _Opened())
            opened.handles.add(handle)
            if values is not None:
                opened.values = values
        weakref.finalize(handle, self._abandoned.append, session).atexit = False
        return handle

    def values(self, session: str | None, sandbox: Sandbox) -> dict[str, str]:
        """The session's values that this sandbox may have."""
        opened, config = None if session is None else self._opened.get(session), sandbox.config
        if opened is None or not config.per_session:
            return {}
        values = opened.values
        return {name: values[name] for name in (*config.env, *config.secrets) if name in values}

    def close(self, handle: Handle, for_all: bool) -> bool:
        """The session ends with its last handle. Returns whether it has, once its workers are gone."""
        session = handle.session
        with self._lock:
            was_open, handle.is_open = handle.is_open, False
            others = [each for each in self._opened.get(session, _Opened()).handles if each.is_open]
            if not for_all and (others or not was_open):
                return False
            for other in others:
                other.is_open = False
            theirs = list(self._by_session.get(session, ()))
            for own in theirs:
                own.is_closed = True
                self._drop(own)
            self._opened.pop(session, None)
            self._losses.pop(_key(session), None)
        for own in theirs:
            own.pool.close()
        return True

    # A call's side.

    def keep_apart(self, proceed: Step, attempt: Attempt) -> Steps[Outcome]:
        """The step that sends a call to its session's own workers, and says when those have lost their memory."""
        tool, caller = attempt.tool, attempt.caller
        try:
            own = self._enter(tool.sandbox, caller.session, caller.handle)
        except FaultError as error:
            return attempt.failed(error.fault)

        def is_current() -> bool:
            # A closed session's pool cancels the call. If it started again, it would have the runner's values.
            return own.is_closed or (own.values == self.values(own.session, tool.sandbox) and attempt.is_current())

        try:
            restarts = own.pool.restarts
            attempt.record.sandbox = own.sandbox
            outcome = yield from proceed(
                attempt._replace(tool=replace(tool, sandbox=own.sandbox), is_current=is_current)
            )
            # The error already tells the caller of the loss.
            if outcome.failure and outcome.failure.fault and outcome.failure.fault.lost_state:
                own.restarts_told = max(own.restarts_told, restarts + 1)
        finally:
            self._leave(own)
        return outcome._replace(notices=(*outcome.notices, LOST_MEMORY)) if self._take_loss(own) else outcome

    def _enter(self, sandbox: Sandbox, session: str | None, handle: Handle | None) -> SessionSandbox:
        """Raises FaultError. Afterwards, call `_leave`."""
        with self._lock:
            if handle and not handle.is_open:  # The call would otherwise run with the runner's own values.
                raise FaultError(Fault(Cause.CANCELLED))
            values = self.values(session, sandbox)
            own = self._current.get((session, sandbox.name))
            if own is None or own.owner is not sandbox.pool or own.values != values:
                replaced, own = own, self._new_sandbox(sandbox, session, values)
                if replaced:
                    self._note_loss(replaced)
                    replaced.pool.drain()
                own.follows_a_loss = self._pop_loss(own)
                self._by_session.setdefault(session, set()).add(own)
                self._current[session, sandbox.name] = own
            own.calls += 1
            self._idle.pop(own, None)
            return own

    def _leave(self, own: SessionSandbox) -> None:
        with self._lock:
            own.calls -= 1
            if not own.calls and own in self._by_session.get(own.session, ()):
                self._idle[own] = None

    def _take_loss(self, own: SessionSandbox) -> bool:
        """Whether the session has lost memory here that it wasn't told of. It then counts as told."""
        with self._lock:
            restarts = own.pool.restarts
            has_lost = restarts > own.restarts_told or own.follows_a_loss
            own.restarts_told, own.follows_a_loss = max(own.restarts_told, restarts), False
        return has_lost and not own.pool.policy.fresh

    def expire(self) -> None:
        """Let go of what has no workers left. The scheduler ends those, when they are idle or their room is needed."""
        if not (self._idle or self._abandoned):
            return
        with self._lock:
            for own in [each for each in self._idle if not each.pool.has_workers]:
                if self._current.get((own.session, own.sandbox.name)) is own:
                    self._note_loss(own)
                self._drop(own)
            while self._abandoned:
                session = self._abandoned.pop()
                opened = self._opened.get(session)
                if opened and not opened.values and not list(opened.handles):
                    del self._opened[session]

    def _new_sandbox(self, sandbox: Sandbox, session: str | None, values: Mapping[str, str]) -> SessionSandbox:
        owner = sandbox.pool
        assert isinstance(owner, SessionPools), "the builder gives one to each per_session sandbox"
        try:
            sandbox, pool = (sandbox, owner.sessionless) if session is None else owner.add(session, values)
        except ConfigError as error:
            raise FaultError(Fault(Cause.NO_START, str(error))) from None
        # The worker that loaded the file may have gone before the first call.
        will_restart = pool.confinement is not None and not pool.has_workers
        return SessionSandbox(session, owner, sandbox, pool, values, pool.restarts + will_restart)

    def _note_loss(self, own: SessionSandbox) -> None:
        had_a_worker = own.pool.confinement is not None
        if own.follows_a_loss or (had_a_worker and own.restarts_told <= own.pool.restarts):
            key = _key(own.session)
            self._losses[key] = (*self._losses.pop(key, ()), own.sandbox.name)
            if len(self._losses) > MAX_LOSSES:
                self._losses.popitem(last=False)

    def _pop_loss(self, own: SessionSandbox) -> bool:
        key, name = _key(own.session), own.sandbox.name
        lost = self._losses.pop(key, ())
        if others := tuple(each for each in lost if each != name):
            self._losses[key] = others
        return name in lost

    def _drop(self, own: SessionSandbox) -> None:
        self._idle.pop(own, None)
        self._by_session[own.session].remove(own)
        if not self._by_session[own.session]:
            del self._by_session[own.session]
        own.owner.remove(own.pool)
        if self._current.get((own.session, own.sandbox.name)) is own:
            del self._current[own.session, own.sandbox.name]


def _key(session: str | None) -> str:
    """A key for the session that is short, however long its id is."""
    return "" if session is None else session_homes.key(session)
