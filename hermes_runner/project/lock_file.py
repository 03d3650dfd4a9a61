"""hermes.lock: what a model is told about each tool, as the operator last accepted it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from hermes_runner.errors import ConfigError, program
from hermes_runner.text import textfiles
from hermes_runner.text.printable import visible_json

NAME = "hermes.lock"
_VERSION = 1


@dataclass(frozen=True)
class Traits:
    """What else it takes to offer a tool whose worker hasn't started. These may change without breaking the pin."""

    is_async: bool = False
    declared: bool = False
    conditional: bool = False
    override: bool = False
    description: str | None = None  # None means the schema's description.
    emoji: str = ""
    max_result_size_chars: int = 0


@dataclass
class PinnedTool:
    toolset: str
    schema: dict[str, Any]
    traits: Traits = Traits()


@dataclass(frozen=True)
class Pin:
    """What the lock records of one sandbox."""

    code: str  # a digest. While it matches, the sandbox needn't start to say what its tools are.
    tools: dict[str, PinnedTool]


def read(project: Path) -> dict[str, Pin]:
    """Each sandbox's pin, or nothing if there is no lock. Raises ConfigError."""
    file = project / NAME
    if not os.path.lexists(file):
        return {}
    import msgspec

    text = textfiles.read(file)
    try:
        document = json.loads(text)
        if (version := msgspec.convert(document, _Versioned)["version"]) != _VERSION:
            raise ConfigError(f"{file} is of version {version}, and this runner reads {_VERSION}. Upgrade the runner.")
        pins = msgspec.convert(document, _Document)["sandboxes"]
        for pin in pins.values():
            for name, tool in pin.tools.items():
                msgspec.convert(tool.schema, _StoredSchema)
                tool.schema = _from_stored(name, tool.schema)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        reason = "it has an unresolved merge conflict" if "\n<<<<<<< " in text else error
        fix = f"Restore it, or delete it and run `{program()} tools lock`."
        raise ConfigError(f"{file} can't be read: {reason}. {fix}") from None
    return pins


def text_of(pins: Mapping[str, Pin]) -> str:
    sandboxes = {
        name: {"code": pin.code, "tools": {tool: _stored(pin.tools[tool]) for tool in sorted(pin.tools)}}
        for name, pin in sorted(pins.items())
    }
    return visible_json({"version": _VERSION, "sandboxes": sandboxes}) + "\n"


def definition_text(tool: PinnedTool) -> str:
    """The part that a pin holds a tool to, laid out as in the file."""
    return visible_json(_stored(PinnedTool(tool.toolset, tool.schema)))


class _Versioned(TypedDict):
    version: int


class _Document(TypedDict):
    sandboxes: dict[str, Pin]


class _StoredSchema(TypedDict, total=False):
    description: list[str]
    parameters: dict[str, Any] | bool


def _stored(tool: PinnedTool) -> dict[str, Any]:
    """Each line of a description has a line of the file, so that a diff shows which one changed."""
    schema = {key: value for key, value in tool.schema.items() if key != "name"}
    if "description" in schema:
        schema["description"] = schema["description"].split("\n")
    traits = {name: value for name, value in vars(tool.traits).items() if value != getattr(Traits, name)}
    return {"toolset": tool.toolset, "schema": schema, **({"traits": traits} if traits else {})}


def _from_stored(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    lines = schema.get("description")
    return {"name": name, **schema, **({} if lines is None else {"description": "\n".join(lines)})}
