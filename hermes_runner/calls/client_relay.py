"""Carries a server's log messages and questions to the MCP client whose call it is serving."""

import asyncio
from time import monotonic

from hermes_runner.calls.caller import Client
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.protocol import asks
from hermes_runner.results import server_messages
from hermes_sandbox.parent.call import StopClock
from hermes_sandbox.parent.waiting import Event, Steps

_UNANSWERED = b'{"result": {"action": "cancel"}}'


class ClientRelay:
    def __init__(self, client: Client, sandbox: Sandbox, patience: float) -> None:
        """`patience` is how long a question waits for its answer."""
        self._client = client
        self._sandbox = sandbox
        self._patience = patience

    def hear(self, message: bytes) -> None:
        notification = server_messages.notification(message, self._sandbox.policy.secrets)
        if notification and notification.method == "notifications/message":
            self._client.notify(notification.method, notification.params)

    def answer(self, ask: bytes, stop_clock: StopClock) -> Steps[bytes]:
        question = asks.decode(ask)
        if question is None or question.kind is not asks.Kind.ELICIT:
            return b""
        asking, answered = asyncio.ensure_future(self._elicit(question)), Event()
        asking.add_done_callback(lambda _: answered.set())
        deadline = monotonic() + self._patience
        try:
            with stop_clock():
                while not asking.done() and (left := deadline - monotonic()) > 0:
                    answered.seconds = left
                    yield answered
            return asking.result() if asking.done() and not asking.cancelled() else _UNANSWERED
        finally:
            asking.cancel()

    async def _elicit(self, question: asks.Ask) -> bytes:
        try:
            return b'{"result": %s}' % await self._client.elicit(self._sandbox.name, question.name, question.json)
        except Exception:  # The client can't be asked, or has refused the question. The worker tells the server so.
            return b""
