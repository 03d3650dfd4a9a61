"""Makes the calls that a tool's code asks for, as calls by that tool's own caller. What it asks is hostile input."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator

from hermes_runner.calls.attempt import Attempt
from hermes_runner.calls.caller import Caller, Family, Parent
from hermes_runner.calls.sessions import Sessions
from hermes_runner.catalog import narrowing
from hermes_runner.catalog.catalog import Catalog, Tool
from hermes_runner.hints import grant_hints
from hermes_runner.loading import result_shapes
from hermes_runner.loading.runtime import Runtime
from hermes_runner.protocol import asks
from hermes_runner.results.outcome import ErrorType, Failure, Outcome
from hermes_sandbox.parent.call import Answerer, StopClock
from hermes_sandbox.parent.waiting import Steps

MAX_DEPTH = 4
MAX_CALLS = 10_000  # for one outer call, at all depths together

MakeCall = Callable[[str, str, Caller], Steps[Outcome]]


class InnerCalls:
    """Answers what one call's worker asks."""

    def __init__(
        self, attempt: Attempt, make_call: MakeCall, runtime: Runtime, sessions: Sessions, others: Answerer | None
    ) -> None:
        """`others` deals with what an imported server sends its client."""
        self._outer, self._record, self._sandbox = attempt.caller, attempt.record, attempt.tool.sandbox
        self._make_call = make_call
        self._runtime = runtime
        self._sessions = sessions
        self._others = others
        parent = self._outer.parent
        self.family = parent.family if parent else Family()
        self._within = (*(parent.within if parent else ()), self._sandbox.name)
        self._latest: tuple[Catalog, Catalog] | None = None  # the runner's, and this code's part of it

    def hear(self, message: bytes) -> None:
        if self._others:
            self._others.hear(message)

    def answer(self, ask: bytes, stop_clock: StopClock) -> Steps[bytes]:
        request = asks.decode(ask)
        if request and request.kind is asks.Kind.CALL:
            outcome = yield from self._call(request.name, request.json, stop_clock)
            return asks.answer(outcome.label, outcome.text.encode())
        if request and request.kind is asks.Kind.LIST:
            return self._list(request.name)
        if request and request.kind is asks.Kind.SHAPE:
            shape = yield from self._shape(request.name)
            return asks.answer("", json.dumps(shape).encode())
        return (yield from self._others.answer(ask, stop_clock)) if self._others else b""

    def _call(self, name: str, arguments: bytes, stop_clock: StopClock) -> Steps[Outcome]:
        outer, family = self._outer, self.family
        family.calls += 1
        if family.calls > MAX_CALLS + 1:  # The first refusal is logged, and no flood of them.
            return _too_many(name).outcome(name)
        parent_id = self._record.identify()
        caller = Caller(
            outer.session,
            outer.task_id,
            outer.user_task,
            on_loop=outer.on_loop and self._runtime.backend.isolates,  # Otherwise the outer call blocks the loop.
            is_operator=outer.is_operator,
            handle=outer.handle,
            approver=outer.approver,
            refusal=self._refusal if family.calls <= MAX_CALLS else _too_many,
            reach=self._reach,
            parent=Parent(parent_id, self._within, functools.partial(self._clocks_stopped, stop_clock), family),
        )
        try:
            text = arguments.decode(errors="surrogatepass")
        except UnicodeDecodeError:
            text = "not UTF-8"  # It isn't JSON either, so the call is refused and recorded as any other such is.
        outcome = yield from self._make_call(name, text, caller)
        if not outcome.notices:
            return outcome
        family.notices.update(dict.fromkeys(f"{name}: {notice}" for notice in outcome.notices))
        return outcome._replace(notices=())  # A notice would change the shape of what the code gets.

    @contextlib.contextmanager
    def _clocks_stopped(self, stop_clock: StopClock) -> Iterator[None]:
        above = self._outer.parent
        with stop_clock(), above.stop_clock() if above else contextlib.nullcontext():
            yield

    def _list(self, known_version: str) -> bytes:
        tools, may_have = self._reach().tools.values(), self._sessions.may_have
        listed = tuple(tool.described for tool in tools if may_have(self._outer, tool))
        version = str(hash(listed))
        return asks.answer(version, b"" if version == known_version else b"[%s]" % b",".join(listed))

    def _shape(self, name: str) -> Steps[object]:
        """A shape's keys are words for a model, so a pinned tool can have only the one that hermes.lock records."""
        known, tool = self._runtime.catalog.result_shapes, self._reach().tools.get(name)
        if tool is None or not self._sessions.may_have(self._outer, tool):
            return None
        sandbox = tool.sandbox
        pinned = sandbox.pin.tools[name].traits.returns if sandbox.pin and name in sandbox.pin.tools else None
        if sandbox.pin and not pinned:
            return None
        if sandbox.name not in known:
            if (shapes := (yield from result_shapes.ask(sandbox, self._within))) is None:
                return None
            known[sandbox.name] = shapes
        shape = known[sandbox.name].get(name)
        return shape if pinned in (None, shape) else None

    def _refusal(self, name: str) -> Failure | None:
        if len(self._within) > MAX_DEPTH:
            return Failure(ErrorType.CALL_LIMIT, f"{name} was not run, because calls can nest only {MAX_DEPTH} deep.")
        refusal = narrowing.refusal(self._reach(), name)
        tool = refusal and self._callers_reach().tools.get(name)
        if not tool:
            return refusal
        if self._is_busy_notebook(tool):
            return Failure(ErrorType.DENIED, f"{name} can't be called from code that execute_code is running.")
        toolset, table = tool.registration.toolset, grant_hints.table("sandbox", self._sandbox.name)
        hint = f"To allow it, add its toolset, {toolset[:100]!r}, to calls under {table} in hermes.toml."
        if tool.sandbox.source.is_notebook:
            hint += " That must also have all that calls under [sandbox.code] has, which by default is true."
        message = f"{self._record.tool} tried to call {name}, which its sandbox doesn't allow"
        return Failure(ErrorType.DENIED, message, hint)

    def _callers_reach(self) -> Catalog:
        assert self._outer.reach or not self._outer.refusal, "a caller that lacks some tools must say which it has"
        return self._outer.reach() if self._outer.reach else self._runtime.current.of(self._outer.session)

    def _reach(self) -> Catalog:
        """The latest grant counts, so a reload takes a right back from code that is already running."""
        whole = self._runtime.current.of(self._outer.session)
        if self._latest is None or self._latest[0] is not whole:
            outer, sandbox = self._callers_reach(), whole.sandboxes.get(self._sandbox.name)
            granted = sandbox.config.calls if sandbox else False
            names = {*outer.tools, *outer.missing} if granted is True else narrowing.names_in(whole, granted or ())
            names -= {
                name for name, tool in outer.tools.items() if self._is_busy_notebook(tool) or _lends_more(tool, granted)
            }
            self._latest = whole, narrowing.part(outer, names)
        return self._latest[1]

    def _is_busy_notebook(self, tool: Tool) -> bool:
        """A second worker would have none of the session's variables."""
        return tool.sandbox.name in self._within and tool.sandbox.source.is_notebook


def _lends_more(tool: Tool, granted: bool | tuple[str, ...]) -> bool:
    """Code that is left in a notebook runs again in later cells, with all that the notebook may call."""
    lent = tool.sandbox.source.is_notebook and tool.sandbox.config.calls
    if not lent or granted is True:
        return False
    return lent is True or not set(lent) <= set(granted or ())


def _too_many(name: str) -> Failure:
    return Failure(ErrorType.CALL_LIMIT, f"{name} was not run, because one call can lead to only {MAX_CALLS:,} others.")
