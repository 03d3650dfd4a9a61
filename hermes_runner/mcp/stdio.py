"""Serves the one client that started this process, until it goes."""

import asyncio
import contextlib
import functools
import itertools
from typing import Any, TextIO

from msgspec import Raw

from hermes_runner.config.values import show_size
from hermes_runner.mcp import messages, server, wire
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.listeners import Listeners
from hermes_runner.mcp.pipes import Pipes
from hermes_runner.mcp.request import Interests, Request
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results import raw_json
from hermes_runner.results.raw_json import Members
from hermes_runner.runner import Runner
from hermes_sandbox.policy import MB

MOST_UNREAD = 128 * MB  # Calls that are under way go on ending while a client reads nothing.
_GRACE = 0.2  # seconds for the calls that the end cancelled to say so


async def serve(runner: Runner, soft_errors: bool, out: TextIO) -> None:
    listeners = Listeners(runner)
    largest = functools.lru_cache(1)(lambda _view: messages.largest(runner))
    calls = Calls(runner)
    methods = server.Methods(calls, listeners, soft_errors)
    with contextlib.ExitStack() as stack:
        pipes = stack.enter_context(contextlib.closing(Pipes(out.fileno())))
        connection = _Connection(methods, listeners, pipes, stack)
        await pipes.read(lambda: messages.Reader(largest(calls.offer.view)), connection.receive)
        await asyncio.sleep(0)  # What can be answered at once still is.
        runner.close()  # This comes before any cancelling, which would kill a server that could end by itself.
        await connection.finish()
        await pipes.flush()


class _Connection:
    """The JSON-RPC of one client. Its first request settles which era it speaks."""

    def __init__(
        self, methods: server.Methods, listeners: Listeners, pipes: Pipes, stack: contextlib.ExitStack
    ) -> None:
        self._methods = methods
        self._listeners = listeners
        self._pipes = pipes
        self._stack = stack
        self._is_stateless: bool | None = None
        self._handshake: tuple[str, dict[str, Any]] | None = None  # the revision, and the client's capabilities
        self._interests = Interests()
        self._tasks: dict[asyncio.Task[None], wire.Id] = {}
        self._asked: dict[wire.Id, asyncio.Future[Members]] = {}
        self._ids = itertools.count(1)

    def receive(self, line: messages.Reader) -> None:
        try:
            message = line.finish()
        except messages.RefusedMessageError as refused:
            if refused.request_id is not None or refused.status == 413:  # Anything else may be no request at all.
                self._pipes.write(refused.reply)
            return
        members = message.members
        method, request_id = raw_json.get(members, "method", str), raw_json.get(members, "id", wire.Id)
        if "method" not in members:
            if (asked := self._asked.get(request_id)) and not asked.done():
                asked.set_result(members)
        elif request_id is None and ("id" not in members or (method or "").startswith("notifications/")):
            if method == "notifications/cancelled":
                self._cancel(raw_json.get(message.params, "requestId", wire.Id))
        elif request_id is None or method is None or raw_json.get(members, "jsonrpc", str) != "2.0":
            reason = 'Invalid request: it needs "jsonrpc": "2.0", a method, and an id that is a string or an integer.'
            self._respond(request_id, RpcError(wire.INVALID_REQUEST, reason))
        else:
            try:
                self._start(Request(request_id, method, message.params, self))
            except RpcError as error:
                self._respond(request_id, error)

    def _start(self, request: Request) -> None:
        """Raises RpcError."""
        has_envelope = wire.REVISION in request.meta and request.method != "initialize"
        if self._is_stateless is None:
            self._is_stateless = has_envelope
        if not self._is_stateless:
            self._check_handshake(request, has_envelope)
        elif request.method == "initialize":
            reason = f"This connection began at {wire.STATELESS}, which has no handshake."
            raise wire.unsupported_revision(reason, raw_json.get(request.params, "protocolVersion", str))
        else:
            request.open_envelope()
        task = asyncio.create_task(self._answer(request))
        self._tasks[task] = request.id
        task.add_done_callback(self._tasks.pop)
        if not self._listeners.is_running:  # What servers have logged so far follows the first answer.
            self._stack.enter_context(self._listeners.running())

    def _check_handshake(self, request: Request, has_envelope: bool) -> None:
        if has_envelope:
            reason = f"This connection began with a handshake, so it takes no requests of {wire.STATELESS}."
            raise RpcError(wire.INVALID_REQUEST, reason)
        if request.method == "initialize":
            is_first, self._handshake = self._handshake is None, server.negotiate(request.params)
            if is_first:
                self._stack.enter_context(self._methods.connection(self, self._interests))
        elif self._handshake is None and request.method != "ping" and self._methods.has(request.method, False):
            raise RpcError(wire.INVALID_PARAMS, "Send initialize before any other request.")
        revision, capabilities = self._handshake or (wire.HANDSHAKE_REVISIONS[-1], {})
        request.shake_hands(revision, capabilities, self._interests)

    async def _answer(self, request: Request) -> None:
        self._respond(request.id, await self._methods.answer(request))

    def _respond(self, request_id: wire.Id | None, answer: bytes | RpcError) -> None:
        if self._pipes.unread > MOST_UNREAD:
            reason = f"The request ended, but its answer was dropped: you had left {show_size(MOST_UNREAD)} unread."
            answer = RpcError(wire.INTERNAL_ERROR, reason)
        self._pipes.write(wire.response(request_id, answer))

    def _cancel(self, request_id: wire.Id | None) -> None:
        """A request that was cancelled gets no answer."""
        for task, its_id in self._tasks.items():
            if its_id == request_id:
                task.cancel()

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_GRACE)
        for task in self._tasks:
            task.cancel()

    async def notify(self, method: str, params: bytes) -> None:
        await self._pipes.has_room.wait()
        self._send(method=method, params=Raw(params))

    async def ask(self, method: str, params: bytes) -> bytes:
        await self._pipes.has_room.wait()
        request_id = next(self._ids)
        self._asked[request_id] = asyncio.get_running_loop().create_future()
        self._send(id=request_id, method=method, params=Raw(params))
        try:
            response = await self._asked[request_id]
        except asyncio.CancelledError:
            self._send(method="notifications/cancelled", params={"requestId": request_id})
            raise
        finally:
            del self._asked[request_id]
        if "result" not in response:
            raise LookupError("the client answered with an error")
        return bytes(response["result"])

    def _send(self, **members: object) -> None:
        self._pipes.write(wire.encode({"jsonrpc": "2.0", **members}))
