"""Makes one caller's calls: in its session, to its own tools, and with its own answers to requests for approval."""

import functools
from collections.abc import Callable
from time import monotonic

from hermes_runner.calls.caller import Caller, Client
from hermes_runner.catalog.catalog import Tool
from hermes_runner.mcp import elicitation, messages
from hermes_runner.mcp.drain import Drain
from hermes_runner.mcp.elicitation import Conversation, InputRequired
from hermes_runner.mcp.offer import ServedTools
from hermes_runner.mcp.request import Request, optional
from hermes_runner.results.outcome import ErrorType, Failure, Outcome
from hermes_runner.runner import Runner

Count = Callable[[str, str, float], None]
"""Is told each call's tool, outcome and seconds."""


class Calls:
    def __init__(
        self, runner: Runner, client: str | None = None, drain: Drain | None = None, count: Count | None = None
    ) -> None:
        """`client` names a `[client.NAME]`, and is the session. Nothing in a request can choose another."""
        self.runner = runner
        self.offer = ServedTools(runner, client)
        self._client = client
        self._drain = drain or Drain()
        self._count = count or (lambda *_: None)
        self._questions = elicitation.OpenQuestions()
        self._bytes_held = 0  # the size of the arguments of calls that haven't ended

    def close(self) -> None:
        """Cancels the calls that wait for an answer, which no request holds."""
        self._questions.close()

    async def make(self, request: Request, name: str, arguments: bytes) -> Outcome | InputRequired:
        """Raises RpcError."""
        if (state := optional(request.params, "requestState", str)) is not None:
            resumed = await self._questions.resume(request, state, name, arguments)
            reason = "The answer came too late, was used already, or was about another call. Call it again."
            return resumed or self._refuse(name, Failure(ErrorType.NOT_APPROVED, f"{name} was not run. {reason}"))
        refusal = self.offer.refusal(name)
        if refusal:
            return self._refuse(name, refusal)
        if self._drain.has_begun:
            message = f"{name} was not run, because the server is stopping. Try again soon."
            return self._refuse(name, Failure(ErrorType.UNAVAILABLE, message))
        if len(arguments) > messages.MAX_ENVELOPE and self._bytes_held > 4 * messages.largest(self.runner):
            message = f"{name} was not run, because too many of your large calls are under way. Try again soon."
            return self._refuse(name, Failure(ErrorType.UNAVAILABLE, message))

        perform = functools.partial(self._perform, name, arguments)
        tool = self.offer.catalog.tools.get(name)  # None for one that this call may yet load
        if request.is_stateless and elicitation.modes(request) and (tool is None or _may_ask(tool)):
            return await self._questions.begin(request, name, arguments, perform)
        return await perform(Conversation(request))

    async def _perform(self, name: str, arguments: bytes, conversation: Conversation) -> Outcome:
        began, label = monotonic(), str(ErrorType.CANCELLED)
        tool = self.offer.catalog.tools.get(name)
        given = messages.within_limit(arguments, tool.limits.input) if tool else arguments
        can_ask = "form" in elicitation.modes(conversation.request)
        approve = conversation.approve if can_ask and conversation.can_wait else None
        client = Client(conversation.request.meta_for_server, conversation.notify, conversation.elicit)
        caller = Caller(
            self._client,
            on_progress=conversation.on_progress,
            approver=approve,
            refusal=self.offer.refusal,
            client=client,
        )
        self._bytes_held += len(arguments)
        try:
            with self._drain.call():
                outcome = await self.runner.aoutcome(name, given, caller)
            label = outcome.label
        finally:
            self._bytes_held -= len(arguments)
            self._count(name, label, monotonic() - began)
        return outcome

    def _refuse(self, name: str, failure: Failure) -> Outcome:
        self._count(name, failure.type, 0)
        return self.runner.refuse(name, failure, self._client)


def _may_ask(tool: Tool) -> bool:
    return tool.needs_approval or tool.registration.definition is not None
