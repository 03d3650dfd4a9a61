"""A server object of FastMCP or of the MCP SDK.

It is called through its library's in-memory client, so that its lifespan, its middleware and a tool's `Context` work as
they do when it is served.
"""

import asyncio
import collections
import contextlib
import contextvars
import functools
import importlib
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from hermes_runner.in_worker.loaders.command import content, definitions
from hermes_runner.in_worker.progress import progress
from hermes_runner.in_worker.typed.agent_context import lineage
from hermes_runner.in_worker.typed.exact_validator import ExactValidator, checker_of
from hermes_runner.in_worker.typed.function import Arguments, declared_entry
from hermes_runner.registry import ToolEntry, finish
from hermes_sandbox.worker import current_call

_ERRORS_KEPT = 64  # how many errors are kept until their results arrive


def entries(server: Any, toolset: str) -> list[ToolEntry]:
    client = _Client(server)
    made = []
    for name, schema in definitions.read(finish(client.list_tools()), lambda _: None).items():
        handler = functools.partial(client.call, name, "outputSchema" in schema)
        made.append(declared_entry({"name": definitions.offered_name("", name), **schema}, toolset, handler, True))
    return made


class _Client:
    def __init__(self, server: Any) -> None:
        self._server = server
        self._errors: collections.deque[Exception] = collections.deque(maxlen=_ERRORS_KEPT)
        self._sessions: dict[asyncio.AbstractEventLoop, asyncio.Future[Any]] = {}  # a fork has a loop of its own
        self._holders: list[asyncio.Task[None]] = []
        self._checkers: dict[str, Callable[[Arguments], None]] = {}
        self._keep_errors()

    async def list_tools(self) -> list[dict[str, Any]]:
        session = await self._session()
        page = _as_sent(await session.list_tools())
        tools = list(page["tools"])
        while page.get("nextCursor"):
            after = importlib.import_module("mcp.types").PaginatedRequestParams(cursor=page["nextCursor"])
            page = _as_sent(await session.list_tools(params=after))
            tools += page["tools"]
        return tools

    async def call(self, name: str, has_output_schema: bool, arguments: Arguments) -> Any:
        this_call = contextvars.copy_context()

        async def report(done: float, total: float | None, message: str | None) -> None:
            this_call.run(progress, message or "", done, total)

        session = await self._session()
        if name not in self._checkers:
            self._checkers[name] = await _checker(self._server, name)
        self._checkers[name](arguments)
        try:
            result = _as_sent(await session.call_tool(name, arguments, progress_callback=report))
        except asyncio.CancelledError:
            await current_call.hang_if_timed_out()  # it may go on, on a thread
            raise
        if result.get("isError"):
            self._raise_what_caused(result)
        return content.as_result(result, has_output_schema)

    def _keep_errors(self) -> None:
        """A client gets only an exception's text, but it is the traceback that shows a refusal by the sandbox."""
        owner = getattr(self._server, "_tool_manager", self._server)
        call_tool = getattr(owner, "call_tool", None)
        if not inspect.iscoroutinefunction(call_tool):  # the low-level server, whose handlers word their own errors
            return

        async def watched(*arguments: Any, **keywords: Any) -> Any:
            try:
                return await call_tool(*arguments, **keywords)
            except Exception as error:
                if error not in self._errors:  # FastMCP's calls itself
                    self._errors.append(error)
                raise

        owner.call_tool = watched

    def _raise_what_caused(self, result: dict[str, Any]) -> None:
        texts = [block.get("text") for block in result["content"]]
        error = next((error for error in reversed(self._errors) if str(error) in texts), None)
        if error is None:
            return
        self._errors.remove(error)
        raise error  # The server may have hidden the cause's text on purpose, so only the log has it.

    async def _session(self) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions[loop] = loop.create_future()
            self._holders.append(loop.create_task(self._hold(self._sessions[loop]), context=contextvars.Context()))
        return await asyncio.shield(self._sessions[loop])

    async def _hold(self, opened: asyncio.Future[Any]) -> None:
        """anyio ties a connection to the task that opened it, so that can't be a call's."""
        loop = opened.get_loop()
        try:
            async with _connected(self._server) as session:
                opened.set_result(session)
                await loop.create_future()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
        finally:
            del self._sessions[loop]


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


@contextlib.asynccontextmanager
async def _connected(server: Any) -> AsyncIterator[Any]:
    """Gives the SDK's `ClientSession`."""
    sdk = importlib.import_module("mcp")
    if ("fastmcp", "FastMCP") in lineage(type(server)):
        async with importlib.import_module("fastmcp").Client(server) as client:
            yield client.session
    elif hasattr(sdk, "Client"):
        async with sdk.Client(server) as client:
            yield client.session
    else:  # version 1
        connect = importlib.import_module("mcp.shared.memory").create_connected_server_and_client_session
        async with connect(getattr(server, "_mcp_server", server)) as session:
            yield session


def _as_sent(message: Any) -> dict[str, Any]:
    """The SDK's versions differ in their attributes' names, and agree in their JSON."""
    fields: dict[str, Any] = message.model_dump(mode="json", by_alias=True, exclude_none=True)
    return fields
