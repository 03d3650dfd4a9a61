"""hermes.lock: what a model is told about each tool and server, as the operator last accepted it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from hermes_runner.errors import ConfigError, program
from hermes_runner.schemas.digests import digest, prompt_key
from hermes_runner.text import textfiles
from hermes_runner.text.printable import visible_json

NAME = "hermes.lock"
_VERSION = 2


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
    returns: dict[str, Any] | None = None  # A search gives a typed function's result this shape, or none.


@dataclass
class PinnedTool:
    toolset: str
    schema: dict[str, Any]
    definition: dict[str, Any] | None = None  # A server's tool has what its server listed beyond the schema.
    traits: Traits = Traits()


@dataclass
class PinnedServer:
    info: dict[str, Any]
    instructions: list[str]  # lines
    capabilities: dict[str, Any]
    prompts: list[dict[str, Any]]

    def parts(self, number: int) -> dict[str, Any]:
        """Its version's number isn't one, so an upgrade that says nothing new needs no review."""
        return {
            f"{number}/info": {key: value for key, value in self.info.items() if key != "version"},
            f"{number}/instructions": self.instructions,
            f"{number}/capabilities": self.capabilities,
            **{prompt_key(number, prompt.get("name")): prompt for prompt in self.prompts},
        }


@dataclass(frozen=True)
class Pin:
    """What the lock records of one sandbox."""

    code: str  # a digest. While it matches, the sandbox needn't start to say what its tools are.
    tools: dict[str, PinnedTool]
    servers: list[PinnedServer] | None = None  # None means that they aren't recorded, as in version 1.
    masked: dict[str, str] = field(default_factory=dict)  # the digests of parts that quote a variable's value

    def parts(self) -> dict[str, Any]:
        """All that is pinned, in the pieces that are accepted or withheld whole."""
        parts = {name: [tool.toolset, tool.schema, tool.definition] for name, tool in self.tools.items()}
        for number, server in enumerate(self.servers or ()):
            parts |= server.parts(number)
        return parts

    def digests(self) -> dict[str, str]:
        return {key: self.masked.get(key) or digest(part) for key, part in self.parts().items()}


def read(project: Path) -> dict[str, Pin]:
    """Each sandbox's pin, or nothing if there is no lock. Raises ConfigError."""
    file = project / NAME
    if not os.path.lexists(file):
        return {}
    import msgspec

    text = textfiles.read(file)
    try:
        document = json.loads(text)
        if (version := msgspec.convert(document, _Versioned)["version"]) not in (1, _VERSION):
            raise ConfigError(f"{file} is of version {version}, and this runner reads 1 and 2. Upgrade the runner.")
        pins = msgspec.convert(document, _Document)["sandboxes"]
        for pin in pins.values():
            for name, tool in pin.tools.items():
                msgspec.convert(tool.schema, _StoredSchema)
                tool.schema = _from_stored(name, tool.schema)
            named = [tool.definition for tool in pin.tools.values() if tool.definition is not None]
            msgspec.convert([*named, *(each for server in pin.servers or () for each in server.prompts)], list[_Named])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        reason = "it has an unresolved merge conflict" if "\n<<<<<<< " in text else error
        fix = f"Restore it, or delete it and run `{program()} tools lock`."
        raise ConfigError(f"{file} can't be read: {reason}. {fix}") from None
    return pins


def text_of(pins: Mapping[str, Pin]) -> str:
    sandboxes = {name: _stored_pin(pin) for name, pin in sorted(pins.items())}
    return visible_json({"version": _VERSION, "sandboxes": sandboxes}) + "\n"


def part_text(pin: Pin, key: str) -> str:
    """One of its parts, laid out as in the file."""
    if tool := pin.tools.get(key):
        return visible_json(_stored(PinnedTool(tool.toolset, tool.schema, tool.definition)))
    return visible_json(pin.parts()[key])


class _Versioned(TypedDict):
    version: int


class _Named(TypedDict):
    name: str


class _Document(TypedDict):
    sandboxes: dict[str, Pin]


class _StoredSchema(TypedDict, total=False):
    description: list[str]
    parameters: dict[str, Any] | bool


def _stored_pin(pin: Pin) -> dict[str, Any]:
    names = pin.tools if pin.servers else sorted(pin.tools)  # A client gets a server's tools in the server's order.
    stored: dict[str, Any] = {"code": pin.code, "tools": {name: _stored(pin.tools[name]) for name in names}}
    if pin.servers is not None:
        stored["servers"] = [vars(server) for server in pin.servers]
    if pin.masked:
        stored["masked"] = pin.masked
    return stored


def _stored(tool: PinnedTool) -> dict[str, Any]:
    """Each line of a description has a line of the file, so that a diff shows which one changed."""
    schema = {key: value for key, value in tool.schema.items() if key != "name"}
    if "description" in schema:
        schema["description"] = schema["description"].split("\n")
    traits = {name: value for name, value in vars(tool.traits).items() if value != getattr(Traits, name)}
    optional = {"definition": tool.definition, "traits": traits}
    return {"toolset": tool.toolset, "schema": schema, **{key: value for key, value in optional.items() if value}}


def _from_stored(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    lines = schema.get("description")
    return {"name": name, **schema, **({} if lines is None else {"description": "\n".join(lines)})}
