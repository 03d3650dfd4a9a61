"""Takes what a server sends unasked to the right caller, or answers it here."""

import contextlib
import contextvars
import itertools
import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from hermes_runner import strict_json
from hermes_runner.in_worker.mcp.connection import Message
from hermes_runner.protocol import asks
from hermes_runner.protocol.asks import Ask, Kind
from hermes_sandbox.worker import current_call

_INVALID_REQUEST, _METHOD_NOT_FOUND = -32600, -32601
_LIST_CHANGES = ("notifications/tools/list_changed", "notifications/prompts/list_changed")
_NOTICES = (
    "notifications/resources/updated",
    "notifications/resources/list_changed",
    "notifications/elicitation/complete",
)
_SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"


class _Call(NamedTuple):
    context: contextvars.Context  # It leads to the caller.
    session: str | None


class Relay:
    """Any thread may use it."""

    def __init__(self, server: int, roots: Sequence[str]) -> None:
        self.list_changes = 0  # how often the server has announced new tools or prompts
        self._server = server
        self._roots = roots
        self._tokens = itertools.count(1)
        self._calls: dict[int, _Call] = {}  # by progress token, oldest first

    @contextlib.contextmanager
    def call(self, session: str | None) -> Iterator[int]:
        """Surrounds a caller's request, and gives its progress token."""
        token = next(self._tokens)
        self._calls[token] = _Call(contextvars.copy_context(), session)
        try:
            yield token
        finally:
            del self._calls[token]

    @property
    def only_caller(self) -> contextvars.Context | None:
        calls = list(self._calls.values())
        return calls[0].context if len(calls) == 1 else None

    def announce(self, method: str, params: Message) -> None:
        current_call.announce(self._notification(method, params))

    def notify(self, method: str, params: Message) -> None:
        if isinstance(meta := params.get("_meta"), dict) and meta.pop(_SUBSCRIPTION_ID, None) and not meta:
            del params["_meta"]
        token = params.get("progressToken")
        if method == "notifications/progress" and type(token) is int and (call := self._calls.get(token)):
            done, total = _number(params.get("progress")), _number(params.get("total"))
            call.context.copy().run(current_call.report_progress, str(params.get("message") or ""), done, total)
        elif method in _LIST_CHANGES:
            self.list_changes += 1
            self.announce(asks.LISTS_CHANGED, {})
        elif method in _NOTICES or (method == "notifications/message" and not self._calls):
            self.announce(method, params)
        elif method == "notifications/message":
            for call in self._calls_of_one_session()[:1]:
                call.context.copy().run(current_call.tell, self._notification(method, params))

    def answer(self, method: str) -> Message:
        if method == "ping":
            return {"result": {}}
        if method == "roots/list":
            folders = [PurePath(root) for root in self._roots if os.path.isdir(root)]
            return {"result": {"roots": [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]}}
        return _error(_METHOD_NOT_FOUND, f"{method[:100]} is declined: this client offers only roots and elicitation")

    def answer_soon(self, method: str, params: Message, send: Callable[[Message], None]) -> None:
        if method != "elicitation/create":
            send(self.answer(method))
            return
        try:
            threading.Thread(target=lambda: send(self.elicit(params, "")), daemon=True).start()
        except RuntimeError:
            send(_error(_INVALID_REQUEST, "Too many questions are open."))

    def elicit(self, params: Message, key: str) -> Message:
        """Blocks until the user has answered."""
        question = Ask(Kind.ELICIT, key, strict_json.encoded(params), self._server).encode()
        own = [_Call(contextvars.copy_context(), None)] if key else []
        # If the call that carries the question ends first, the question was another's.
        for call in own or self._calls_of_one_session():
            with contextlib.suppress(current_call.AskError):
                answer: Message = json.loads(
                    call.context.copy().run(current_call.ask, question), **strict_json.VERBATIM
                )
                return answer
        return _error(_INVALID_REQUEST, "Elicitation not supported: there is nobody to ask.")

    def _calls_of_one_session(self) -> list[_Call]:
        """The newest is first. A server doesn't say which call it means, so with several users none can be told."""
        calls = list(self._calls.values())
        return calls[::-1] if len({call.session for call in calls}) == 1 else []

    def _notification(self, method: str, params: Message) -> bytes:
        return Ask(Kind.NOTIFY, method, strict_json.encoded(params), self._server).encode()


def _error(code: int, message: str) -> Message:
    return {"error": {"code": code, "message": message}}


def _number(value: object) -> float | None:
    with contextlib.suppress(OverflowError):
        if isinstance(value, int | float) and math.isfinite(value):
            return value
    return None
