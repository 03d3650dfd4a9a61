"""Asks the person behind an MCP client a question: ours about approval, or one of a server's.

A client that shook hands is sent a request while its call waits. A stateless client can't be sent one. It gets the
questions as its call's result, and calls again with the answers, so its first call is kept waiting here meanwhile.
"""

import asyncio
import json
import secrets
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from msgspec import Raw

from hermes_runner.mcp import progress, wire
from hermes_runner.mcp.request import Request, optional
from hermes_runner.results import raw_json
from hermes_runner.results.outcome import Outcome
from hermes_runner.results.raw_json import Members
from hermes_runner.text.printable import visible_json

_METHOD = "elicitation/create"
_APPROVAL = "approval"  # the key of our own question
_FIELD = "approve"
# Some clients accept a form by themselves if it asks for nothing, or fill in its defaults.
_FORM = {"type": "object", "properties": {_FIELD: {"type": "boolean", "title": "Run it"}}, "required": [_FIELD]}
_ACTIONS = ("accept", "decline", "cancel")
_MOST_OPEN = 100  # calls of one caller's, since each holds its arguments. The oldest make way.


def modes(request: Request) -> set[str]:
    """A client that names no mode of elicitation has forms, which were once the only mode."""
    declared = request.capabilities.get("elicitation")
    if not isinstance(declared, dict):
        return set()
    return {mode for mode in ("form", "url") if declared.get(mode) is not None} or {"form"}


class Conversation:
    """All that passes between one call and its client before the result."""

    def __init__(self, request: Request) -> None:
        self.turn_to(request)

    @property
    def can_wait(self) -> bool:
        """Whether the call can wait for an answer."""
        return not self.request.is_stateless or isinstance(self, _HeldCall)

    def turn_to(self, request: Request) -> None:
        self.request = request  # the one that is waiting for the call
        self.on_progress = progress.reporter(request)

    async def approve(self, name: str, arguments: dict[str, Any], _: str | None) -> bool:
        """The question has none of the tool's own words, which could talk a person into a yes."""
        message = f"Run {name} with these arguments?\n{visible_json(arguments)}"
        params = wire.encode({"mode": "form", "message": message, "requestedSchema": _FORM})
        answer = raw_json.members(await self._ask(_APPROVAL, params))
        content = raw_json.get(answer, "content", Members) or {}
        return raw_json.get(answer, "action", str) == "accept" and raw_json.get(content, _FIELD, bool) is True

    def notify(self, method: str, params: bytes) -> None:
        """Takes a server's log message."""
        request, level = self.request, self.request.interests.level
        if (level or not request.is_stateless) and wire.is_logged(raw_json.members(params), level):
            request.outbox.add(method, params)

    async def elicit(self, sandbox: str, key: str, params: bytes) -> bytes:
        """Puts a server's question, under a heading that no approval has. Raises LookupError or ValueError."""
        question = raw_json.members(params)
        mode = raw_json.get(question, "mode", str) if "mode" in question else "form"
        if not self.can_wait or mode not in modes(self.request):
            raise LookupError("the client can't be asked in that mode")
        if not bytes(question.get("message", b"")).startswith(b'"'):
            raise ValueError("the question has no message")
        question["message"] = wire.joined(wire.exact(f"The server {sandbox} asks:\n"), question["message"])
        question.pop("task", None)
        return await self._ask("" if key == _APPROVAL else key, wire.encode(question))

    async def _ask(self, key: str, params: bytes) -> bytes:
        await self.request.outbox.flush()
        answer = await self.request.channel.ask(_METHOD, params)
        if not _is_answer(answer):
            raise LookupError("the client's answer has no action")
        return answer


def _is_answer(answer: bytes | Raw) -> bool:
    try:
        return raw_json.get(raw_json.members(answer), "action", str) in _ACTIONS
    except ValueError:
        return False


Perform = Callable[[Conversation], Coroutine[Any, Any, Outcome]]


class InputRequired(NamedTuple):
    """A stateless client has to answer these before its call can go on."""

    questions: dict[str, bytes]
    state: str

    def result(self) -> dict[str, Any]:
        requests = {key: {"method": _METHOD, "params": Raw(params)} for key, params in self.questions.items()}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": self.state}


class _Question(NamedTuple):
    params: bytes
    answer: asyncio.Future[bytes]


class _HeldCall(Conversation):
    def __init__(self, request: Request, subject: tuple[str, str], arguments: bytes, perform: Perform) -> None:
        super().__init__(request)
        self.subject = subject
        self.arguments = arguments
        self.shown: dict[str, _Question] = {}  # Only these can be answered.
        self._open: dict[str, _Question] = {}
        # A client may answer a server before it is asked. It can't approve what it hasn't been shown.
        self._foreseen = optional(request.params, "inputResponses", Members) or {}
        self._foreseen.pop(_APPROVAL, None)
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(perform(self))
        self.task.add_done_callback(lambda _: self._changed.set())
        # The first request may not ask for progress, though a later one does.
        self.on_progress = self._report

    def turn_to(self, request: Request) -> None:
        self.request = request
        self._on_progress = progress.reporter(request)

    def _report(self, message: str, done: float | None, total: float | None) -> None:
        if self._on_progress:
            self._on_progress(message, done, total)

    async def _ask(self, key: str, params: bytes) -> bytes:
        if key in self._foreseen and _is_answer(answer := self._foreseen.pop(key)):
            return bytes(answer)
        if not key or key in self._open:
            key = f"question-{secrets.token_hex(8)}"
        question = self._open[key] = _Question(params, asyncio.get_running_loop().create_future())
        self._changed.set()
        try:
            return await question.answer
        finally:
            del self._open[key]

    async def next_round(self) -> None:
        """Waits until the call has ended, or has questions to show."""
        while not self.task.done():
            self.shown = {key: question for key, question in self._open.items() if not question.answer.done()}
            if self.shown:
                return
            self._changed.clear()
            await self._changed.wait()


class OpenQuestions:
    """One stateless caller's calls that wait for answers.

    An answer releases the very call that was shown, so it can't serve for another, or serve twice.
    """

    def __init__(self) -> None:
        self._held: dict[str, _HeldCall] = {}  # by the `requestState` that was sent with the questions

    def close(self) -> None:
        for call in self._held.values():
            call.task.cancel()

    async def begin(self, request: Request, name: str, arguments: bytes, perform: Perform) -> Outcome | InputRequired:
        return await self._go_on(_HeldCall(request, (request.method, name), arguments, perform))

    async def resume(self, request: Request, state: str, name: str, arguments: bytes) -> Outcome | InputRequired | None:
        """None if no such question is open about this call. Raises RpcError."""
        call = self._held.get(state)
        if call is None or call.subject != (request.method, name) or not _are_same(call.arguments, arguments):
            return None
        given = optional(request.params, "inputResponses", Members) or {}
        answers = {key: bytes(given[key]) for key in call.shown if key in given and _is_answer(given[key])}
        if not answers:
            return _asking(call, state)
        call.turn_to(request)
        del self._held[state]
        for key, answer in answers.items():
            if not call.shown[key].answer.done():
                call.shown[key].answer.set_result(answer)
        return await self._go_on(call)

    async def _go_on(self, call: _HeldCall) -> Outcome | InputRequired:
        try:
            await call.next_round()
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


def _asking(call: _HeldCall, state: str) -> InputRequired:
    return InputRequired({key: question.params for key, question in call.shown.items()}, state)


def _are_same(first: bytes, second: bytes) -> bool:
    """A client may write the members in another order the second time. Numbers are compared by their digits."""
    parse = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode).decode
    return first == second or bool(parse(first.decode()) == parse(second.decode()))
