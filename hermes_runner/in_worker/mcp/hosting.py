"""Makes tools of a sandbox's servers."""

import asyncio
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hermes_runner import strict_json
from hermes_runner.in_worker.arguments.validator import Validator, Validators
from hermes_runner.in_worker.loaded_tool import LoadedTool
from hermes_runner.in_worker.mcp import content, definitions
from hermes_runner.in_worker.mcp.connection import Message
from hermes_runner.in_worker.mcp.server import Server
from hermes_runner.protocol.requests import Forward, Invoke
from hermes_runner.registry import ToolEntry, registry
from hermes_sandbox.faults import rejected


class Servers:
    """A loader returns this if it has started any. `others` are the sandbox's ordinary tools."""

    def __init__(
        self,
        servers: Sequence[Server],
        toolset: str,
        prefix: str,
        remark: Callable[[str], None],
        others: Sequence[ToolEntry] = (),
    ) -> None:
        self.servers = servers
        self._toolset, self._prefix = toolset, prefix
        self._remark = remark
        self._others = others
        self._origins: dict[str, tuple[Server, Message]] = {}
        self._registrations = 0
        for server in servers:
            server.may_give_way &= len(servers) == 1 and not others  # It can't tell what the others have in memory.

    def register(self) -> "Servers":
        """Register the tools, in place of those that were registered before."""
        self._registrations += 1
        while self._origins:
            registry.deregister(self._origins.popitem()[0])
        for entry in (*self._others, *self._entries()):
            if registry.on_register:
                registry.on_register(entry, [])
            registry.add(entry)
        return self

    def _entries(self) -> Iterator[ToolEntry]:
        for server in self.servers:
            for own_name, tool in server.tools.items():
                name = definitions.offered_name(self._prefix, own_name, server.tools)
                schema, handler = definitions.schema_of(tool, name), functools.partial(_call, server, tool)
                self._origins[name] = server, tool
                description = str(schema["description"])
                yield ToolEntry(
                    name, self._toolset, schema, handler, is_async=True, description=description, declared=True
                )

    def load_tool(self, entry: ToolEntry, validators: Validators, line: int, registered_twice: bool) -> LoadedTool:
        validator = validators.make(entry)
        if entry.name not in self._origins:
            return LoadedTool(entry, validator, line, registered_twice)
        if flaw := validator.flaw:
            entry = _with_parameters(entry, definitions.outline(entry.schema["parameters"]))
            validator = validators.make(entry)
            self._remark(f"has an invalid schema for {entry.name}, so a model gets only its outline: {flaw[:200]}")
        relaxed = definitions.with_defaults_optional(validator.schema.get("parameters"))
        if not validator.flaw and relaxed != validator.schema.get("parameters"):
            offered, validator = validator.schema, validators.make(_with_parameters(entry, relaxed))
            validator.schema = offered
        server, listed = self._origins[entry.name]
        tool = _ServerTool(server, listed, entry, validator, line, registered_twice)
        if self._registrations == 1 and server.is_in_other_era:
            server.require_as_listed(entry.name, tool, listed)
        return tool

    async def forward(self, request: Forward) -> bytes:
        if not 0 <= request.server < len(self.servers):
            raise rejected("unavailable", "its sandbox no longer has that server")
        params, meta = _parse(request.params), _parse(request.meta)
        answer = await self.servers[request.server].forward(request.method, params, meta, request.session_id)
        return strict_json.encoded(answer)

    async def refresh(self) -> None:
        for server in self.servers:
            await server.refresh()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers), return_exceptions=True)


class _ServerTool(LoadedTool):
    def __init__(
        self, server: Server, tool: Message, entry: ToolEntry, validator: Validator, line: int, registered_twice: bool
    ) -> None:
        super().__init__(entry, validator, line, registered_twice)
        self._server, self._tool = server, tool
        self.definition = definitions.beyond(validator.schema, tool)

    def _run(self, request: Invoke) -> Any:
        return super()._run(request) if request.meta is None else self._pass_on(request, request.meta)

    async def _pass_on(self, request: Invoke, meta: bytes) -> str:
        """An MCP client gets the server's own judgement of its arguments, and the server's own answer."""
        answer = await self._server.call(self._tool, _parse(request.arguments), _parse(meta), request.session_id)
        if "result" in answer and answer["result"].get("isError"):
            self._server.raise_cause(answer["result"], only_refusals=True)
        return strict_json.encoded(answer).decode()


async def _call(server: Server, tool: Message, arguments: Message, session_id: str | None = None) -> str:
    await server.check(tool["name"], arguments)
    answer = await server.call(tool, arguments, {}, session_id)
    if "error" in answer:
        return content.as_failure(answer["error"])
    if answer["result"].get("isError"):
        server.raise_cause(answer["result"], only_refusals=False)
    return content.as_result(answer["result"], isinstance(tool.get("outputSchema"), dict))


def _with_parameters(entry: ToolEntry, parameters: Message) -> ToolEntry:
    return dataclasses.replace(entry, schema={**entry.schema, "parameters": parameters})


def _parse(text: bytes) -> Message:
    try:
        value = json.loads(text.decode(errors="surrogatepass"), **strict_json.VERBATIM)
    except (ValueError, RecursionError) as error:
        raise rejected("invalid_arguments", f"they are not JSON ({error})") from None
    if not isinstance(value, dict):
        raise rejected("invalid_arguments", "they must be a JSON object")
    return value
