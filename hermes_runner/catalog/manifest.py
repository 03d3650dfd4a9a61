"""Reads what a worker says it loaded. It has run user code by then, so every field is checked."""

import json
import re
from dataclasses import dataclass, fields
from typing import Any, NoReturn, get_origin

from hermes_runner import strict_json
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.strict_json import MAX_SCHEMA_DEPTH, MAX_SCHEMA_SIZE, too_deep
from hermes_sandbox.faults import Cause, Fault, FaultError

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # what OpenAI's and Anthropic's APIs accept
_MAX_CONTAINERS = 300_000  # two bytes of JSON can cost a hundred of memory


@dataclass(frozen=True)
class Registration:
    name: str
    toolset: str
    schema: dict[str, Any]
    requires_env: list[str]
    description: str
    emoji: str
    max_result_size_chars: int  # 0 for none
    is_async: bool
    override: bool
    declared: bool
    conditional: bool  # only a running worker can say whether it is offered, or how
    line: int
    registered_twice: bool
    flaw: str  # what is wrong with the schema
    unavailable: str
    needs_jsonschema: bool  # Then the launcher imports it for later workers.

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


_FIELDS = {field.name: get_origin(field.type) or field.type for field in fields(Registration)}


def read_tools(report: bytes) -> list[Registration]:
    if type(tools := read_object(report).get("tools")) is not list:
        _refuse()
    for tool in tools:
        if type(tool) is not dict or {name: type(value) for name, value in tool.items()} != _FIELDS:
            _refuse()
        if not all(type(name) is str for name in tool["requires_env"]):
            _refuse()
        if not tool["flaw"] and not isinstance(tool["schema"].get("parameters", {}), dict | bool):
            _refuse()
        if len(report) > MAX_SCHEMA_SIZE and len(json.dumps(tool["schema"])) > MAX_SCHEMA_SIZE:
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
