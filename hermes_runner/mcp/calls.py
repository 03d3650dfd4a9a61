"""Makes one caller's calls: in its session, to its own tools, and with its own answers to requests for approval."""

import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from hermes_runner.calls.caller import Approver, Caller
from hermes_runner.mcp import elicitation, messages
from hermes_runner.mcp.drain import Drain
from hermes_runner.mcp.offer import ServedTools
from hermes_runner.results.outcome import ErrorType, Failure, Outcome
from hermes_runner.runner import Runner
from hermes_sandbox.parent.call import OnProgress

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

    async def make(
        self, context: ServerRequestContext[None], params: types.CallToolRequestParams, on_progress: OnProgress | None
    ) -> Outcome | types.InputRequiredResult:
        name, arguments = params.name, _arguments(context.request)
        if params.request_state is not None:
            resumed = await self._questions.resume(params, arguments, on_progress)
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
        if (tool and not tool.needs_approval) or not elicitation.is_supported(context):
            return await perform(on_progress, None)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return await self._questions.begin(name, arguments, on_progress, perform)
        return await perform(on_progress, elicitation.by_request(context))

    async def _perform(
        self, name: str, arguments: bytes, on_progress: OnProgress | None, approve: Approver | None
    ) -> Outcome:
        began, label = monotonic(), str(ErrorType.CANCELLED)
        tool = self.offer.catalog.tools.get(name)
        given = messages.within_limit(arguments, tool.limits.input) if tool else arguments
        caller = Caller(self._client, on_progress=on_progress, approver=approve, refusal=self.offer.refusal)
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


def _arguments(request: Any) -> bytes:
    """The text that the transport kept from the SDK. Over stdio, it stands in place of an HTTP request."""
    text: bytes | None = request.scope["state"][messages.ARGUMENTS] if hasattr(request, "scope") else request
    return text or b"{}"
