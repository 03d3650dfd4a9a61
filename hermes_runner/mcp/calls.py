"""Makes one caller's calls: in its session, to its own tools, and with its own answers to requests for approval."""

import functools
from collections.abc import Callable
from time import monotonic

from hermes_runner.calls.caller import Caller, Client
from hermes_runner.calls.sessions import keeps_apart
from hermes_runner.catalog.catalog import Tool
from hermes_runner.catalog.servers import Server
from hermes_runner.mcp import elicitation, messages, wire
from hermes_runner.mcp.drain import Drain
from hermes_runner.mcp.elicitation import Conversation, InputRequired
from hermes_runner.mcp.offer import ServedTools
from hermes_runner.mcp.request import Request, optional
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results.outcome import ErrorType, Failure, Outcome
from hermes_runner.runner import Runner

Count = Callable[[str, str, float], None]
"""Is told each call's tool, outcome and seconds."""
_Refusal = Callable[[str], Failure | None]

_MAY_NEED_INPUT = ("tools/call", "resources/read", "prompts/get")


class Calls:
    def __init__(
        self, runner: Runner, client: str | None = None, drain: Drain | None = None, count: Count | None = None
    ) -> None:
        """`client` names a `[client.NAME]`, and is the session. Nothing in a request can choose another."""
        self.runner = runner
        self.offer = ServedTools(runner, client)
        self.client = client
        self.is_closed = False
        self.is_stateless = False  # This is the era of its latest request.
        self._drain = drain or Drain()
        self._count = count or (lambda *_: None)
        self._questions = elicitation.OpenQuestions()
        self._bytes_held = 0  # the size of the arguments of calls that haven't ended
        # Only a tool's result has room for news of a lost worker, so by sandbox it waits for the next.
        self._owed: dict[str, tuple[str, ...]] = {}

    def close(self) -> None:
        """Cancels the calls that wait for an answer, which no request holds."""
        self.is_closed = True
        self._questions.close()

    def session_in(self, server: Server) -> str | None:
        """The session whose copy of the server gets this caller's requests."""
        return self.client if keeps_apart(server.sandbox, Caller(self.client)) else None

    async def make(self, request: Request, name: str, arguments: bytes) -> Outcome | InputRequired:
        """Calls a tool. Raises RpcError."""
        tool = self.offer.catalog.tools.get(name)  # None for one that this call may yet load
        outcome = await self._make(request, name, tool, arguments, self.offer.refusal)
        if isinstance(outcome, Outcome) and tool and (owed := self._owed.pop(tool.sandbox.name, None)):
            return outcome._replace(notices=tuple(dict.fromkeys((*owed, *outcome.notices))))
        return outcome

    async def forward(self, request: Request, server: Server, params: bytes) -> Outcome | InputRequired:
        """Passes a request on to a server, as a call. Raises RpcError."""
        name = server.call_name(request.method)
        outcome = await self._make(
            request, name, self.runner.catalog.methods.get(name), params, self.offer.method_refusal
        )
        return self._keeping_notices(server, outcome) if isinstance(outcome, Outcome) else outcome

    async def ask(self, server: Server, method: str, params: dict[str, str]) -> Outcome:
        """Makes a request of our own on the caller's behalf. The server can't reach the client during it."""
        meta = wire.encode({wire.REVISION: wire.STATELESS} if self.is_stateless else {})
        caller = self._caller(self.offer.method_refusal, Client(meta, lambda *_: None, _cannot_ask))
        return self._keeping_notices(server, await self._counted(server.call_name(method), params, caller))

    def _keeping_notices(self, server: Server, outcome: Outcome) -> Outcome:
        if outcome.notices:
            self._owed[server.sandbox.name] = outcome.notices
        return outcome

    async def _make(
        self, request: Request, name: str, tool: Tool | None, arguments: bytes, refusal: _Refusal
    ) -> Outcome | InputRequired:
        request.is_for_server = tool is not None and bool(tool.forwards or tool.registration.definition)
        if (state := optional(request.params, "requestState", str)) is not None:
            if resumed := await self._questions.resume(request, state, name, arguments):
                return resumed
            reason = "The answer came too late, was used already, or was about another call. Call it again."
            if tool and request.is_for_server and not tool.needs_approval:
                raise RpcError(wire.INVALID_PARAMS, f"Invalid params: requestState is unknown. {reason}")
            return self._refuse(name, Failure(ErrorType.NOT_APPROVED, f"{name} was not run. {reason}"))
        if failure := refusal(name):
            return self._refuse(name, failure)
        if self._drain.has_begun:
            message = f"{name} was not run, because the server is stopping. Try again soon."
            return self._refuse(name, Failure(ErrorType.UNAVAILABLE, message))
        if len(arguments) > messages.MAX_ENVELOPE and self._bytes_held > 4 * messages.largest(self.runner):
            message = f"{name} was not run, because too many of your large calls are under way. Try again soon."
            return self._refuse(name, Failure(ErrorType.UNAVAILABLE, message))

        perform = functools.partial(self._perform, name, tool, arguments, refusal)
        may_ask = tool is None or tool.needs_approval or request.is_for_server or bool(tool.sandbox.config.calls)
        if request.is_stateless and may_ask and request.method in _MAY_NEED_INPUT and elicitation.modes(request):
            return await self._questions.begin(request, name, arguments, perform)
        return await perform(Conversation(request))

    async def _perform(
        self, name: str, tool: Tool | None, arguments: bytes, refusal: _Refusal, conversation: Conversation
    ) -> Outcome:
        given = messages.within_limit(arguments, tool.limits.input) if tool else arguments
        can_ask = "form" in elicitation.modes(conversation.request)
        approve = conversation.approve if can_ask and conversation.can_wait else None
        client = Client(conversation.request.meta_for_server, conversation.notify, conversation.elicit)
        caller = self._caller(refusal, client)._replace(on_progress=conversation.on_progress, approver=approve)
        self._bytes_held += len(arguments)
        try:
            return await self._counted(name, given, caller)
        finally:
            self._bytes_held -= len(arguments)

    def _caller(self, refusal: _Refusal, client: Client) -> Caller:
        return Caller(self.client, refusal=refusal, reach=self.offer.reach, client=client)

    async def _counted(self, name: str, arguments: object, caller: Caller) -> Outcome:
        began, label = monotonic(), str(ErrorType.CANCELLED)
        try:
            with self._drain.call():
                outcome = await self.runner.aoutcome(name, arguments, caller)
            label = outcome.label
        finally:
            self._count(name, label, monotonic() - began)
        return outcome

    def _refuse(self, name: str, failure: Failure) -> Outcome:
        self._count(name, failure.type, 0)
        return self.runner.refuse(name, failure, self.client)


async def _cannot_ask(sandbox: str, key: str, params: bytes) -> bytes:
    raise LookupError("no client is waiting for this request")
