"""What a runner knows of its sessions: their values, their pools, and which of them have lost their memory.

Nothing is kept for a session that has no workers and no values, except a bounded note of that loss.
"""

import weakref
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from hermes_runner.backends.session_pools import SessionPools
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.errors import ConfigError
from hermes_runner.project import session_homes
from hermes_runner.results.outcome import Outcome, dumps
from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.parent.pool import Pool
from hermes_sandbox.system import native

MAX_LOSSES = 50_000  # the latest are remembered, at about 250 bytes each

LOST_MEMORY = (
    "This session's worker had ended since its last call, so what it kept in memory is lost. Its files are still there."
)


class Handle:
    """One use of a session by the host."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.is_open = True


@dataclass(eq=False)
class Member:
    """One session's part of one sandbox."""

    session: str | None
    owner: SessionPools
    sandbox: Sandbox  # with the session's own policy
    pool: Pool
    values: Mapping[str, str] = field(repr=False)
    restarts_told: int  # the session knows of this many, or they lost it nothing
    follows_a_loss: bool = False  # of which the session has yet to be told
    calls: int = 0
    is_closed: bool = False


@dataclass
class _Opened:
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    handles: weakref.WeakSet[Handle] = field(default_factory=weakref.WeakSet)


class Sessions:
    def __init__(self) -> None:
        self._opened: dict[str, _Opened] = {}
        self._current: dict[tuple[str | None, str], Member] = {}  # by session and sandbox
        self._members: dict[str | None, set[Member]] = {}  # by session, with those that were replaced
        self._resting: dict[Member, None] = {}  # those that have no calls
        self._losses: OrderedDict[str, tuple[str, ...]] = OrderedDict()  # for each session, in which sandboxes
        self._abandoned: list[str] = []  # sessions of which a handle was garbage collected
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = native.RLock()

    # The host's side.

    def open(self, session: str, values: Mapping[str, str] | None) -> Handle:
        """With no `values`, it keeps any that it has."""
        handle = Handle(session)
        with self._lock:
            opened = self._opened.setdefault(session, _Opened())
            opened.handles.add(handle)
            if values is not None:
                opened.values = values
        weakref.finalize(handle, self._abandoned.append, session).atexit = False
        return handle

    def values(self, session: str | None, sandbox: Sandbox) -> dict[str, str]:
        """Those that this sandbox is to have."""
        opened, granted = None if session is None else self._opened.get(session), sandbox.granted
        if opened is None or not granted.per_session:
            return {}
        values = opened.values
        return {name: values[name] for name in (*granted.env, *granted.secrets) if name in values}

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
            members = list(self._members.get(session, ()))
            for member in members:
                member.is_closed = True
                self._drop(member)
            self._opened.pop(session, None)
            self._losses.pop(_key(session), None)
        for member in members:
            member.pool.close()
        return True

    # A call's side.

    def enter(self, sandbox: Sandbox, session: str | None, handle: Handle | None) -> Member:
        """Raises FaultError. Afterwards, call `leave`."""
        with self._lock:
            if handle and not handle.is_open:  # or the call would run with the runner's own values
                raise FaultError(Fault(Cause.CANCELLED))
            values = self.values(session, sandbox)
            member = self._current.get((session, sandbox.name))
            if member is None or member.owner is not sandbox.pool or member.values != values:
                replaced, member = member, self._new_member(sandbox, session, values)
                if replaced:
                    self._note_loss(replaced)
                    replaced.pool.drain()
                member.follows_a_loss = self._pop_loss(member)
                self._members.setdefault(session, set()).add(member)
                self._current[session, sandbox.name] = member
            member.calls += 1
            self._resting.pop(member, None)
            return member

    def leave(self, member: Member) -> None:
        with self._lock:
            member.calls -= 1
            if not member.calls and member in self._members.get(member.session, ()):
                self._resting[member] = None

    def take_loss(self, member: Member) -> bool:
        """Whether the session has lost memory here that it wasn't told of. It then counts as told."""
        with self._lock:
            restarts = member.pool.restarts
            has_lost = restarts > member.restarts_told or member.follows_a_loss
            member.restarts_told, member.follows_a_loss = max(member.restarts_told, restarts), False
        return has_lost and not member.pool.policy.fresh

    def expire(self) -> None:
        """Let go of what has no workers left. The scheduler ends those, when they are idle or their room is needed."""
        if not (self._resting or self._abandoned):
            return
        with self._lock:
            for member in [each for each in self._resting if not each.pool.has_workers]:
                if self._current.get((member.session, member.sandbox.name)) is member:
                    self._note_loss(member)
                self._drop(member)
            while self._abandoned:
                session = self._abandoned.pop()
                opened = self._opened.get(session)
                if opened and not opened.values and not list(opened.handles):
                    del self._opened[session]

    def _new_member(self, sandbox: Sandbox, session: str | None, values: Mapping[str, str]) -> Member:
        owner = sandbox.pool
        assert isinstance(owner, SessionPools), "the builder gives one to each per_session sandbox"
        try:
            sandbox, pool = (sandbox, owner.sessionless) if session is None else owner.add(session, values)
        except ConfigError as error:
            raise FaultError(Fault(Cause.NO_START, str(error))) from None
        # The worker that loaded the file may have gone before the first call.
        will_restart = pool.confinement is not None and not pool.has_workers
        return Member(session, owner, sandbox, pool, values, pool.restarts + will_restart)

    def _note_loss(self, member: Member) -> None:
        had_a_worker = member.pool.confinement is not None
        if member.follows_a_loss or (had_a_worker and member.restarts_told <= member.pool.restarts):
            key = _key(member.session)
            self._losses[key] = (*self._losses.pop(key, ()), member.sandbox.name)
            if len(self._losses) > MAX_LOSSES:
                self._losses.popitem(last=False)

    def _pop_loss(self, member: Member) -> bool:
        key, name = _key(member.session), member.sandbox.name
        lost = self._losses.pop(key, ())
        if others := tuple(each for each in lost if each != name):
            self._losses[key] = others
        return name in lost

    def _drop(self, member: Member) -> None:
        self._resting.pop(member, None)
        self._members[member.session].remove(member)
        if not self._members[member.session]:
            del self._members[member.session]
        member.owner.remove(member.pool)
        if self._current.get((member.session, member.sandbox.name)) is member:
            del self._current[member.session, member.sandbox.name]


def _key(session: str | None) -> str:
    """Short, however long the id is."""
    return "" if session is None else session_homes.key(session)


def with_notice(outcome: Outcome) -> Outcome:
    """Adds `session_notice` to the result, which becomes an object if it isn't one. Its own text stays as it is."""
    text = outcome.text.strip()
    if not text.startswith("{"):
        opening = f'{{"result": {text}, '
    elif text[1:-1].strip():
        opening = f"{text[:-1]}, "
    else:
        opening = "{"
    return outcome._replace(text=f'{opening}"session_notice": {dumps(LOST_MEMORY)}}}', without_notice=outcome.text)
