"""Asks the person behind an MCP client to approve a call.

A client that shook hands is sent a request while its call waits. A stateless client can't be sent one. It gets the
question as its call's result, and calls again with the answer, so its first call is kept waiting here meanwhile.
"""

import asyncio
import json
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext

from hermes_runner.calls.caller import Approver
from hermes_runner.results.outcome import Outcome
from hermes_runner.text.printable import visible_json
from hermes_sandbox.parent.call import OnProgress

Perform = Callable[[OnProgress | None, Approver], Coroutine[Any, Any, Outcome]]

_KEY = "approval"
_FIELD = "approve"
# Some clients accept a form by themselves if it asks for nothing, or fill in its defaults.
_FORM: dict[str, Any] = {
    "type": "object",
    "properties": {_FIELD: {"type": "boolean", "title": "Run it"}},
    "required": [_FIELD],
}
_MOST_OPEN = 100  # questions for one caller, since each holds its call's arguments. The oldest make way.


def is_supported(context: ServerRequestContext[None]) -> bool:
    """A client that names no mode of elicitation has forms, which were once the only mode."""
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def by_request(context: ServerRequestContext[None]) -> Approver:
    async def approve(name: str, arguments: dict[str, Any], _: str | None) -> bool:
        answer = await context.session.elicit_form(_question(name, arguments), _FORM, context.request_id)
        return _is_yes(answer)

    return approve


def _is_yes(answer: types.ElicitResult) -> bool:
    return answer.action == "accept" and (answer.content or {}).get(_FIELD) is True


def _question(name: str, arguments: dict[str, Any]) -> str:
    """It has none of the tool's own words, which could talk a person into a yes."""
    return f"Run {name} with these arguments?\n{visible_json(arguments)}"


class _HeldCall:
    def __init__(self, name: str, arguments: bytes, on_progress: OnProgress | None, perform: Perform) -> None:
        self.name = name
        self.arguments = arguments
        self.on_progress = on_progress  # that of the request which is waiting for it
        loop = asyncio.get_running_loop()
        self.question: asyncio.Future[str] = loop.create_future()
        self.answer: asyncio.Future[bool] = loop.create_future()
        self.task = loop.create_task(perform(self._report, self._approve))

    async def _approve(self, name: str, arguments: dict[str, Any], _: str | None) -> bool:
        self.question.set_result(_question(name, arguments))
        return await asyncio.shield(self.answer)

    def _report(self, message: str, done: float | None, total: float | None) -> None:
        if self.on_progress:
            self.on_progress(message, done, total)


class OpenQuestions:
    """One caller's unanswered questions.

    An answer releases the very call that was shown, so it can't serve for another, or serve twice.
    """

    def __init__(self) -> None:
        self._held: dict[str, _HeldCall] = {}  # by the `requestState` that was sent with the question

    def close(self) -> None:
        for call in self._held.values():
            call.task.cancel()

    async def begin(
        self, name: str, arguments: bytes, on_progress: OnProgress | None, perform: Perform
    ) -> Outcome | types.InputRequiredResult:
        call = _HeldCall(name, arguments, on_progress, perform)
        either: list[asyncio.Future[Any]] = [call.task, call.question]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            call.task.cancel()
            raise
        if call.task.done():
            return call.task.result()
        if len(self._held) >= _MOST_OPEN:
            self._held.pop(next(iter(self._held))).task.cancel()
        state = secrets.token_urlsafe(32)
        self._held[state] = call
        call.task.add_done_callback(lambda _: self._held.pop(state, None))  # The call may end before any answer comes.
        return _asking(call, state)

    async def resume(
        self, params: types.CallToolRequestParams, arguments: bytes, on_progress: OnProgress | None
    ) -> Outcome | types.InputRequiredResult | None:
        """None if no such question is open about this call."""
        state = params.request_state or ""
        call = self._held.get(state)
        if call is None or call.name != params.name or not _are_same(call.arguments, arguments):
            return None
        answer = (params.input_responses or {}).get(_KEY)
        if not isinstance(answer, types.ElicitResult):
            return _asking(call, state)
        del self._held[state]
        call.on_progress = on_progress
        call.answer.set_result(_is_yes(answer))
        return await call.task


def _are_same(first: bytes, second: bytes) -> bool:
    """A client may write the members in another order the second time. Numbers are compared by their digits."""
    parse = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode).decode
    return first == second or bool(parse(first.decode()) == parse(second.decode()))


def _asking(call: _HeldCall, state: str) -> types.InputRequiredResult:
    form = types.ElicitRequestFormParams(message=call.question.result(), requested_schema=_FORM)
    return types.InputRequiredResult(input_requests={_KEY: types.ElicitRequest(params=form)}, request_state=state)
