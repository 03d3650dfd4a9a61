"""The protocol's handlers, the same on every transport and in both revisions."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import LATEST_MODERN_VERSION

from hermes_runner import __version__
from hermes_runner.mcp import content, listing, progress
from hermes_runner.mcp.calls import Calls
from hermes_runner.results.outcome import Outcome

Context = ServerRequestContext[None]


class ToolServer(Server[None]):
    """Serves one caller."""

    def __init__(self, calls: Calls, soft_errors: bool) -> None:
        self._calls = calls
        self._soft_errors = soft_errors
        self._changes = InMemorySubscriptionBus()
        # the schemas of tools whose arguments are repeated in HTTP headers
        self.header_schemas: dict[str, dict[str, Any]] = {}
        super().__init__(
            "hermes-runner",
            version=__version__,
            lifespan=lambda _: self._watching_tools(),
            # Without this, each call would list every tool.
            get_tool_input_schema=lambda name: self.header_schemas.get(name),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._changes),
        )
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._relay_changes)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """The HTTP transport calls this itself, with no way to pass options."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _list_tools(self, context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        # A client holds every result without isError to the output schema, and a soft error wouldn't fit it.
        with_output = not self._soft_errors
        tools = [listing.tool(schema, context.protocol_version, with_output) for schema in self._schemas()]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if context.meta and context.meta.get("progress_token") is not None:
            async with progress.relayed(context.session) as on_progress:
                outcome = await self._calls.make(context, params, on_progress)
        else:
            outcome = await self._calls.make(context, params, None)
        if isinstance(outcome, types.InputRequiredResult):
            return outcome
        return self._result(params.name, outcome, context.protocol_version)

    def _result(self, name: str, outcome: Outcome, revision: str) -> types.CallToolResult:
        blocks = content.blocks(outcome, revision)
        result = types.CallToolResult(content=blocks, is_error=outcome.failed and not self._soft_errors)
        tool = self._calls.offer.catalog.tools.get(name)
        output_schema = listing.output_schema(tool.registration.schema, revision) if tool else None
        if output_schema and not outcome.failed:
            value = content.structured(outcome, output_schema)
            if value is not None:
                result.structured_content = value
        return result

    def _schemas(self) -> list[listing.Schema]:
        tools = sorted(self._calls.offer.catalog.tools.items())
        return [tool.registration.schema for _, tool in tools if not tool.registration.unavailable]

    @contextlib.asynccontextmanager
    async def _watching_tools(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        announced = self._schemas()
        self.header_schemas = _header_schemas(announced)

        def announce() -> None:
            nonlocal announced
            previous = announced
            announced = self._schemas()
            if announced != previous:  # a new list costs a client its prompt cache
                self.header_schemas = _header_schemas(announced)
                asyncio.run_coroutine_threadsafe(self._changes.publish(ToolsListChanged()), loop)

        with self._calls.runner.watching(announce):
            yield

    async def _relay_changes(self, context: Context, _: types.NotificationParams) -> None:
        """A client that shook hands is told without subscribing. The end of its connection cancels this."""
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()


def _header_schemas(schemas: list[listing.Schema]) -> dict[str, listing.Schema]:
    with_headers = [schema for schema in schemas if '"x-mcp-header"' in json.dumps(schema)]
    return {schema["name"]: listing.input_schema(schema, LATEST_MODERN_VERSION) for schema in with_headers}
