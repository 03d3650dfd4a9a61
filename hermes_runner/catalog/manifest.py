"""Reads what a worker says it loaded. It has run user code by then, so every field is checked."""

import json
import re
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, NoReturn, get_origin

from hermes_runner import strict_json
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.strict_json import MAX_SCHEMA_DEPTH, MAX_SCHEMA_SIZE, too_deep
from hermes_sandbox.faults import Cause, Fault, FaultError

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # what OpenAI's and Anthropic's APIs accept
_MAX_SERVERS = 100
_MAX_CONTAINERS = 300_000  # two bytes of JSON can cost a hundred of memory


@dataclass(frozen=True)
class Registration:
    name: str
    toolset: str
    schema: dict[str, Any]
    requires_env: list[str] = field(default_factory=list)
    description: str = ""
    emoji: str = ""
    max_result_size_chars: int = 0  # 0 for none
    is_async: bool = False
    override: bool = False
    declared: bool = False
    conditional: bool = False  # only a running worker can say whether it is offered, or how
    line: int = 0
    registered_twice: bool = False
    flaw: str = ""  # what is wrong with the schema
    unavailable: str = ""
    needs_jsonschema: bool = False  # Then the launcher imports it for later workers.
    definition: dict[str, Any] | None = None  # A server's tool has what its server listed beyond the schema.

    def problem(self, place: str) -> Problem | None:
        """What makes it unfit to offer a model."""
        name, named = self.name[:100], self.schema.get("name")
        if not TOOL_NAME.fullmatch(self.name):
            usable = re.sub(r"[^a-zA-Z0-9_-]+", "_", name).strip("_")[:64] or "my_tool"
            fix = f"Use up to 64 ASCII letters, digits, _ and -, such as {usable!r}."
            return Problem(Kind.BAD_NAME, f"{place}: model APIs refuse the tool name {name!r}", fix)
        if self.registered_twice:
            return Problem(Kind.DUPLICATE, f"{place}: {name} is registered twice in this file", "Rename or remove one.")
        if self.flaw:
            fix = "Correct it, so that parameters is a valid JSON Schema."
            return Problem(Kind.BAD_SCHEMA, f"{place}: the schema of {name} is invalid: {self.flaw[:500]}", fix)
        if named != name:
            message = f"{place}: the tool {name} has a schema named {str(named)[:100]!r}"
            return Problem(Kind.BAD_NAME, message, f'Set the schema\'s "name" to "{name}".')
        if not isinstance(self.schema.get("description", ""), str):
            message = f"{place}: the description of {name} is not a string"
            return Problem(Kind.BAD_SCHEMA, message, "Look for a stray comma after it.")
        return None


@dataclass(frozen=True)
class ServerOffer:
    """What an MCP server says of itself, and its prompts."""

    info: dict[str, Any]
    instructions: str
    capabilities: dict[str, Any]
    prompts: list[dict[str, Any]]


class Manifest(NamedTuple):
    tools: list[Registration]
    servers: list[ServerOffer]


_FIELDS = {each.name: get_origin(each.type) or each.type for each in fields(Registration)}
_SERVER_FIELDS = {each.name: get_origin(each.type) or each.type for each in fields(ServerOffer)}


def read(report: bytes) -> Manifest:
    """Raises FaultError."""
    document = read_object(report)
    return Manifest(_read_tools(document.get("tools"), len(report)), _read_servers(document.get("servers", [])))


def _read_servers(servers: Any) -> list[ServerOffer]:
    if type(servers) is not list or len(servers) > _MAX_SERVERS:
        _refuse()
    for server in servers:
        if type(server) is not dict or {name: type(value) for name, value in server.items()} != _SERVER_FIELDS:
            _refuse()
        if not all(type(prompt) is dict and type(prompt.get("name")) is str for prompt in server["prompts"]):
            _refuse()
    return [ServerOffer(**server) for server in servers]


def _read_tools(tools: Any, size: int) -> list[Registration]:
    if type(tools) is not list:
        _refuse()
    for tool in tools:
        if type(tool) is not dict or tool.keys() != _FIELDS.keys():
            _refuse()
        if any(type(value) is not _FIELDS[name] for name, value in tool.items() if name != "definition"):
            _refuse()
        definition = tool["definition"]
        if definition is not None and not (type(definition) is dict and type(definition.get("name")) is str):
            _refuse()
        if not all(type(name) is str for name in tool["requires_env"]):
            _refuse()
        if not tool["flaw"] and not isinstance(tool["schema"].get("parameters", {}), dict | bool):
            _refuse()
        if size > MAX_SCHEMA_SIZE and len(json.dumps(tool["schema"])) > MAX_SCHEMA_SIZE:
            _refuse()
    return [Registration(**tool) for tool in tools]


def read_object(report: bytes) -> dict[str, Any]:
    if report.count(b"{") + report.count(b"[") > _MAX_CONTAINERS or too_deep(report, MAX_SCHEMA_DEPTH + 3):
        _refuse("what it registers is too large or nests too deeply")
    try:
        document = strict_json.loads(report.decode())
    except ValueError:
        _refuse()
    if type(document) is not dict:
        _refuse()
    return document


def _refuse(reason: str = "it sent a malformed account of what it loaded") -> NoReturn:
    raise FaultError(Fault(Cause.PROTOCOL, reason, loading=True))
