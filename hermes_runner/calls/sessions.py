"""Keeps sessions apart: what the host has supplied for each, its own workers, and which have lost their memory.

What is kept for sessions that have neither workers nor handles is bounded, so a host need never close one.
"""

import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple

from hermes_runner.backends.backend import PlacedPool
from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.calls.attempt import Attempt, Step
from hermes_runner.calls.caller import Caller, Handle
from hermes_runner.catalog.catalog import Tool, needs_session
from hermes_runner.catalog.sandbox import Pool, Sandbox, SessionSpec
from hermes_runner.config.settings import SESSION_IDLE_TIMEOUT
from hermes_runner.errors import ConfigError
from hermes_runner.project import session_homes
from hermes_runner.results.outcome import Outcome
from hermes_runner.schemas.digests import DIFFERS
from hermes_sandbox.faults import Cause, Fault, FaultError, rejected
from hermes_sandbox.parent.call import OutdatedError
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.system import native

MAX_LOSSES = 50_000  # The latest are remembered, at about 300 bytes each.
MAX_UNHELD = 1000  # This many sessions keep their values for a while, though they have neither handles nor workers.

LOST_MEMORY = (
    "This session's worker had ended since its last call, so what it kept in memory is lost. Its files are still there."
)


@dataclass(eq=False)
class SessionSandbox:
    """One session's part of one sandbox."""

    spec: SessionSpec | None  # It is None for the calls that have no session.
    owner: SessionPools
    sandbox: Sandbox  # It has the session's own policy.
    pool: Pool
    restarts_told: int  # How many of the pool's restarts need no LOST_MEMORY notice, or have had one.
    follows_a_loss: bool = False  # The session has yet to be told that its state was lost.
    calls: int = 0
    is_closed: bool = False
    _latest: tuple[Tool, Tool] | None = None

    @property
    def session(self) -> str | None:
        return self.spec.id if self.spec else None

    def version_of(self, tool: Tool) -> Tool:
        """The tool as it is in the session's own sandbox. The latest is kept, since copying one is slow."""
        latest = self._latest
        if latest is None or latest[0] is not tool:
            latest = self._latest = tool, replace(tool, sandbox=self.sandbox)
        return latest[1]


class _Loss(NamedTuple):
    """A session's workers in this sandbox have ended."""

    sandbox: str
    needs_notice: bool


@dataclass
class _Opened:
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    workspace: str | None = None
    handles: weakref.WeakSet[Handle] = field(default_factory=weakref.WeakSet)


def keeps_apart(sandbox: Sandbox, caller: Caller) -> bool:
    """Whether this caller's calls to the sandbox must pass through `Sessions.keep_apart`."""
    config = sandbox.spec.config
    is_wanted = config.per_session or config.from_session or (caller.session is not None and not caller.is_operator)
    return bool(is_wanted) and isinstance(sandbox.pool, SessionPools)


class Sessions:
    def __init__(self) -> None:
        self._opened: dict[str, _Opened] = {}
        self._current: dict[tuple[str | None, str], SessionSandbox] = {}  # by session and sandbox
        self._by_session: dict[str | None, set[SessionSandbox]] = {}  # This includes those that were replaced.
        self._idle: dict[SessionSandbox, None] = {}  # the sandboxes that have no calls
        self._losses: OrderedDict[str, tuple[_Loss, ...]] = OrderedDict()  # by session
        self._dropped: list[str] = []  # the sessions of which a handle was garbage collected
        self._unheld: OrderedDict[str, float] = OrderedDict()  # since when each has had neither handles nor workers
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = native.RLock()

    # The host's side.

    def open(self, session: str, values: Mapping[str, str] | None, workspace: str | None) -> Handle:
        """Open a session. Without `values` or a `workspace`, it keeps those that it has."""
        handle = Handle(session)
        with self._lock:
            opened = self._opened.setdefault(session, _Opened())
            opened.handles.add(handle)
            opened.values = opened.values if values is None else values
            opened.workspace = workspace or opened.workspace
            self._unheld.pop(session, None)
            self._let_go()
        weakref.finalize(handle, self._dropped.append, session).atexit = False
        return handle

    def workspace(self, session: str | None) -> str | None:
        """The folder that the host has named for it, if any."""
        opened = None if session is None else self._opened.get(session)
        return opened.workspace if opened else None

    def spec(self, caller: Caller, sandbox: Sandbox) -> SessionSpec | None:
        """The session's id, with only the values and the workspace that this sandbox is granted."""
        if caller.session is None:
            return None
        opened, config = self._opened.get(caller.session), sandbox.config
        if opened is None:
            return SessionSpec(caller.session, {}, None, caller.is_operator)
        supplied = opened.values
        values = {name: supplied[name] for name in (*config.env, *config.secrets) if name in supplied}
        return SessionSpec(caller.session, values, config.workspace and opened.workspace, caller.is_operator)

    def may_have(self, caller: Caller, tool: Tool) -> bool:
        """A hidden tool may work with the session's values. Only its worker can be sure, and checks at each call."""
        if not tool.registration.unavailable:
            return True
        spec = self.spec(caller, tool.sandbox) if keeps_apart(tool.sandbox, caller) else None
        if tool.registration.unavailable == DIFFERS or not (spec and spec.values) or _lacks(spec, tool.sandbox):
            return False
        variables = {**tool.sandbox.policy.env, **spec.values}
        return all(variables.get(name) for name in tool.registration.requires_env)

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
            self._unheld.pop(session, None)
            self._losses.pop(_key(session), None)
        for own in theirs:
            own.pool.close()
        return True

    # A call's side.

    def keep_apart(self, proceed: Step, attempt: Attempt) -> Steps[Outcome]:
        """The step that sends a call to its session's own workers, and says when those have lost their memory."""
        while True:
            try:
                with self.entered(attempt) as (own, inner):
                    restarts = _restarts_by_next_call(own.pool)
                    outcome = yield from proceed(inner)
                    fault = outcome.failure.fault if outcome.failure else None
                    if fault and fault.lost_state:  # The error already tells the caller of the loss.
                        own.restarts_told = max(own.restarts_told, restarts + 1)
                    notice = self._take_notice(own)
                return outcome._replace(notices=(*outcome.notices, notice)) if notice else outcome
            except FaultError as error:
                return attempt.failed(error.fault)
            except OutdatedError:
                if not attempt.is_current():  # Otherwise only the session's values have changed.
                    raise

    @contextlib.contextmanager
    def entered(self, attempt: Attempt) -> Iterator[tuple[SessionSandbox, Attempt]]:
        """Gives the session's part of the sandbox, and the attempt as it is made there. Raises FaultError."""
        tool, caller = attempt.tool, attempt.caller
        own = self._enter(tool.sandbox, caller)

        def is_current() -> bool:
            # A closed session's pool cancels the call. If it started again, it would be without its values.
            return own.is_closed or (own.spec == self.spec(caller, tool.sandbox) and attempt.is_current())

        try:
            attempt.record.sandbox = own.sandbox
            yield own, attempt._replace(tool=own.version_of(tool), is_current=is_current)
        finally:
            self._leave(own)

    def _enter(self, sandbox: Sandbox, caller: Caller) -> SessionSandbox:
        session = caller.session
        with self._lock:
            if caller.handle and not caller.handle.is_open:
                raise FaultError(Fault(Cause.CANCELLED))
            spec = self.spec(caller, sandbox)
            if lacking := _lacks(spec, sandbox):
                raise rejected("unavailable", needs_session(lacking))
            own = self._current.get((session, sandbox.name))
            if own is None or own.owner is not sandbox.pool or own.spec != spec:
                replaced, own = own, _new_sandbox(sandbox, spec)
                if replaced:
                    self._note_loss(replaced)
                    replaced.pool.drain()
                if loss := self._pop_loss(own):
                    own.follows_a_loss = loss.needs_notice
                    if spec and not replaced:  # The session's new pool can't know that it replaces a worker.
                        own.owner.count_restart()
                self._by_session.setdefault(session, set()).add(own)
                self._current[session, sandbox.name] = own
                if session is not None:
                    self._unheld.pop(session, None)
            own.calls += 1
            self._idle.pop(own, None)
            return own

    def _leave(self, own: SessionSandbox) -> None:
        with self._lock:
            own.calls -= 1
            if not own.calls and own in self._by_session.get(own.session, ()):
                self._idle[own] = None

    def _take_notice(self, own: SessionSandbox) -> str | None:
        with self._lock:
            notice = own.pool.take_loss() if isinstance(own.pool, PlacedPool) else None
            if notice is None:
                return LOST_MEMORY if self._take_loss(own) else None
            # It covers every sandbox, so none may go on to say that the files are still there.
            self._losses.pop(_key(own.session), None)
            for each in self._by_session.get(own.session, ()):
                each.restarts_told, each.follows_a_loss = _restarts_by_next_call(each.pool), False
            return notice

    def _take_loss(self, own: SessionSandbox) -> bool:
        """Whether the session has lost memory here that it wasn't told of. It then counts as told."""
        with self._lock:
            restarts = own.pool.restarts
            has_lost = restarts > own.restarts_told or own.follows_a_loss
            own.restarts_told, own.follows_a_loss = max(own.restarts_told, restarts), False
        return has_lost and not own.sandbox.policy.fresh

    def expire(self) -> None:
        """Let go of what has no workers left. The scheduler ends those, when they are idle or their room is needed."""
        if not (self._idle or self._dropped or self._unheld):
            return
        with self._lock:
            for own in [each for each in self._idle if not each.pool.has_workers]:
                if self._current.get((own.session, own.sandbox.name)) is own:
                    self._note_loss(own)
                self._drop(own)
                if own.session is not None:
                    self._dropped.append(own.session)
            self._let_go()

    def _let_go(self) -> None:
        """Values outlast a session's handles for a while, since `Runner.call` can name a session without one."""
        now = monotonic()
        while self._dropped:
            session = self._dropped.pop()
            opened = self._opened.get(session)
            if opened and session not in self._by_session and not list(opened.handles):
                if opened.values or opened.workspace:
                    self._unheld.setdefault(session, now)
                else:
                    del self._opened[session]
        while self._unheld:
            session, since = next(iter(self._unheld.items()))
            if len(self._unheld) <= MAX_UNHELD and now - since < SESSION_IDLE_TIMEOUT:
                break
            del self._unheld[session]
            self._opened.pop(session, None)

    def _note_loss(self, own: SessionSandbox) -> None:
        had_a_worker = own.pool.confinement is not None
        if own.follows_a_loss or had_a_worker:
            key, needs_notice = _key(own.session), own.follows_a_loss or own.restarts_told <= own.pool.restarts
            self._losses[key] = (*self._losses.pop(key, ()), _Loss(own.sandbox.name, needs_notice))
            if len(self._losses) > MAX_LOSSES:
                self._losses.popitem(last=False)

    def _pop_loss(self, own: SessionSandbox) -> _Loss | None:
        key, name = _key(own.session), own.sandbox.name
        lost = self._losses.pop(key, ())
        if others := tuple(each for each in lost if each.sandbox != name):
            self._losses[key] = others
        return next((each for each in lost if each.sandbox == name), None)

    def _drop(self, own: SessionSandbox) -> None:
        self._idle.pop(own, None)
        self._by_session[own.session].remove(own)
        if not self._by_session[own.session]:
            del self._by_session[own.session]
        if own.spec:
            own.owner.remove(own.spec.id, own.sandbox)
        if self._current.get((own.session, own.sandbox.name)) is own:
            del self._current[own.session, own.sandbox.name]


def _lacks(spec: SessionSpec | None, sandbox: Sandbox) -> list[str]:
    """The names in `from_session` that have no value. The runner's own never stands in for one."""
    return [name for name in sandbox.config.from_session if not (spec and spec.values.get(name, "").strip())]


def _new_sandbox(sandbox: Sandbox, spec: SessionSpec | None) -> SessionSandbox:
    owner = sandbox.pool
    assert isinstance(owner, SessionPools), "the builder gives one to each sandbox that keeps sessions apart"
    try:
        sandbox = owner.add(spec) if spec else sandbox
    except ConfigError as error:
        raise FaultError(Fault(Cause.NO_START, str(error))) from None
    pool = sandbox.pool if spec else owner.sessionless
    # The worker that loaded the file may have gone before the first call.
    return SessionSandbox(spec, owner, sandbox, pool, _restarts_by_next_call(pool))


def _restarts_by_next_call(pool: Pool) -> int:
    return pool.restarts + (pool.confinement is not None and not pool.has_workers)


def _key(session: str | None) -> str:
    """A key for the session that is short, however long its id is."""
    return "" if session is None else session_homes.key(session)
