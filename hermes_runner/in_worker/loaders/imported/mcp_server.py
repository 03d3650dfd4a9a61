"""A server object of FastMCP or of the MCP SDK.

It is served over streams in memory, so that its lifespan, its middleware and a tool's `Context` work as they do over
standard input and output.
"""

import asyncio
import collections
import contextlib
import contextvars
import importlib
import inspect
import math
import socket
import traceback
from collections.abc import Callable
from typing import Any, Self

from hermes_runner.in_worker.mcp.connection import Connection, Message, Peer
from hermes_runner.in_worker.mcp.server import Server
from hermes_runner.in_worker.typed.agent_context import lineage
from hermes_runner.in_worker.typed.exact_validator import ExactValidator, checker_of
from hermes_runner.in_worker.typed.function import Arguments
from hermes_runner.protocol import setups
from hermes_sandbox.worker import current_call

_ERRORS_KEPT = 64  # how many errors are kept until their results arrive
_STOP_POLL = 0.02


class ServerObject(Server):
    def __init__(self, server: Any, number: int, setup: setups.Setup, remark: Callable[[str], None]) -> None:
        super().__init__(number, setup, remark)
        self._server = server
        self._errors: collections.deque[Exception] = collections.deque(maxlen=_ERRORS_KEPT)
        self._checkers: dict[str, Callable[[Arguments], None]] = {}
        self._running: list[object] = []  # the task of each tool that is running
        self._watch_calls()

    def _connect(self, peer: Peer) -> Connection:
        return _InMemory(peer, self._server)

    async def check(self, tool: str, arguments: Message) -> None:
        if tool not in self._checkers:
            self._checkers[tool] = await _checker(self._server, tool)
        self._checkers[tool](arguments)

    async def _await_stop(self) -> None:
        """A plain function runs on a thread, which no cancellation stops."""
        await super()._await_stop()
        while len(set(self._running)) > self._client.connection.open_requests:
            await asyncio.sleep(_STOP_POLL)

    def _watch_calls(self) -> None:
        """A client gets only an exception's text, but it is the traceback that shows a refusal by the sandbox."""
        owner = getattr(self._server, "_tool_manager", self._server)
        call_tool = getattr(owner, "call_tool", None)
        if not inspect.iscoroutinefunction(call_tool):  # the low-level server, whose handlers word their own errors
            return

        async def watched(*arguments: Any, **keywords: Any) -> Any:
            self._running.append(asyncio.current_task())
            if current_call.of_context.get() is None and (only := self._relay.only_caller):  # The SDK is of version 1.
                _adopt(only)
            try:
                return await call_tool(*arguments, **keywords)
            except Exception as error:
                if error not in self._errors:  # FastMCP's calls itself
                    self._errors.append(error)
                raise
            finally:
                self._running.remove(asyncio.current_task())

        owner.call_tool = watched

    def raise_cause(self, failure: Message, only_refusals: bool) -> None:
        texts = [block.get("text") for block in failure["content"]]
        error = next((error for error in reversed(self._errors) if str(error) in texts), None)
        if error is None:
            return
        self._errors.remove(error)
        if not only_refusals or _may_be_a_refusal(error):
            raise error  # The server may have hidden the cause's text on purpose, so only the log has it.
        traceback.print_exception(error)


def _may_be_a_refusal(error: BaseException) -> bool:
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    from_kernel = [each for each in seen if isinstance(each, PermissionError | socket.gaierror) and each.errno]
    return bool(from_kernel) or any(isinstance(each, MemoryError) for each in seen)


class _Requests:
    """The server's input. From version 2 the SDK runs each handler in the `last_context`, which leads to its caller."""

    def __init__(self, stream: Any) -> None:
        self.last_context: contextvars.Context | None = None
        self._stream = stream

    async def receive(self) -> Any:
        callers, message = await self._stream.receive()
        self.last_context = contextvars.copy_context()  # It has what the server's lifespan has set.
        self.last_context.run(_adopt, callers)
        return message

    async def aclose(self) -> None:
        await self._stream.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except importlib.import_module("anyio").EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _adopt(context: contextvars.Context) -> None:
    for variable, value in context.items():
        variable.set(value)


class _InMemory(Connection):
    """The SDK's versions differ in their classes and attributes, and agree in their JSON."""

    def __init__(self, peer: Peer, server: Any) -> None:
        super().__init__(peer)
        new_stream = importlib.import_module("anyio").create_memory_object_stream
        self._requests, requests = new_stream(math.inf)
        self._wrap = importlib.import_module("mcp.shared.message").SessionMessage
        model = importlib.import_module("mcp.types").JSONRPCMessage
        self._parse = importlib.import_module("pydantic").TypeAdapter(model).validate_python
        self._loop = asyncio.get_running_loop()
        # anyio ties what the server opens to one task, so that can't be a call's.
        serving = self._serve(server, _Requests(requests), *new_stream(math.inf))
        self._serving = self._loop.create_task(serving, context=contextvars.Context())

    @property
    def is_usable(self) -> bool:
        return self.ending is None and self._loop is asyncio.get_running_loop()  # A fork has a loop of its own.

    def send(self, **message: Any) -> None:
        wrapped = self._wrap(self._parse({"jsonrpc": "2.0", **message}))
        with contextlib.suppress(RuntimeError):  # Its loop may have closed.
            self._loop.call_soon_threadsafe(self._deliver, (contextvars.copy_context(), wrapped))

    def _deliver(self, message: Any) -> None:
        with contextlib.suppress(Exception):  # The server has ended, and `_serve` says why.
            self._requests.send_nowait(message)

    async def close(self) -> None:
        self._requests.close()
        await self._serving

    def abort(self) -> None:
        self._serving.cancel()

    async def _serve(self, server: Any, requests: Any, outgoing: Any, incoming: Any) -> None:
        reading = asyncio.create_task(self._read(incoming))
        protocol = getattr(server, "_mcp_server", None) or getattr(server, "_lowlevel_server", server)
        try:
            async with getattr(server, "_lifespan_manager", contextlib.nullcontext)():  # FastMCP has its own.
                await protocol.run(requests, outgoing, protocol.create_initialization_options())
            self._end(ConnectionError("the server has stopped"))
        except Exception as error:
            if not self._pending:  # There is no call to report it, as when the server fails to save.
                traceback.print_exception(error)
            self._end(error)
        finally:
            reading.cancel()

    async def _read(self, incoming: Any) -> None:
        async for wrapped in incoming:
            self._receive(wrapped.message.model_dump(mode="json", by_alias=True, exclude_unset=True))


async def _checker(server: Any, name: str) -> Callable[[Arguments], None]:
    """Refuses what the server's pydantic would change or drop. A low-level server converts nothing."""
    if ("fastmcp", "FastMCP") in lineage(type(server)):
        return await _fastmcp_checker(await server.get_tool(name))
    tool = server._tool_manager.get_tool(name) if hasattr(server, "_tool_manager") else None
    return checker_of(tool and tool.fn_metadata.arg_model)


async def _fastmcp_checker(tool: Any) -> Callable[[Arguments], None]:
    if hasattr(tool, "_original_name") and hasattr(tool, "_server"):  # It is a mounted server's.
        return await _checker(tool._server, tool._original_name)
    if ("fastmcp", "FunctionTool") not in lineage(type(tool)):
        return checker_of(None)
    # Older versions lack this function, and keep injected parameters in the schema.
    dependencies = importlib.import_module("fastmcp.server.dependencies")
    function = getattr(dependencies, "without_injected_parameters", lambda same: same)(tool.fn)
    schema = importlib.import_module("fastmcp.utilities.types").get_cached_typeadapter(function).core_schema
    # The whole schema would call the function.
    if schema["type"] == "definitions":
        return ExactValidator({**schema, "schema": schema["schema"]["arguments_schema"]}).check
    return ExactValidator(schema["arguments_schema"]).check
