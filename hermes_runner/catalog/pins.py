"""Holds what a sandbox registers to what hermes.lock pins. No I/O."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hermes_runner.catalog.manifest import Registration, ServerOffer
from hermes_runner.errors import program
from hermes_runner.project.lock_file import Pin, PinnedServer, PinnedTool, Traits
from hermes_runner.schemas.digests import DIFFERS, digest, is_pinned_tool, prompt_key
from hermes_sandbox.masking import MASK

_MOST_GUESSES = 1000
_VERSION_NUMBER = re.compile(r"v?[0-9][\w.+-]{0,39}", re.ASCII)


def advice(project: Path) -> str:
    """A client starts the runner from anywhere, so this names the folder."""
    return (
        f"In {project}, `{program()} tools lock --check` shows the change, and `{program()} tools lock` accepts it. "
        f"If a server made it while it ran, `{program()} runner logs` has it."
    )


def pinned(tool: Registration, returns: dict[str, Any] | None) -> PinnedTool:
    traits = Traits(
        is_async=tool.is_async,
        declared=tool.declared,
        conditional=tool.conditional,
        override=tool.override,
        description=None if tool.description == tool.schema.get("description", "") else tool.description,
        emoji=tool.emoji,
        max_result_size_chars=tool.max_result_size_chars,
        returns=returns,
    )
    return PinnedTool(tool.toolset, tool.schema, tool.definition, traits)


def pinned_server(offer: ServerOffer) -> PinnedServer:
    lines = offer.instructions.split("\n") if offer.instructions else []
    return PinnedServer(offer.info, lines, offer.capabilities, offer.prompts)


def servers(pin: Pin) -> tuple[ServerOffer, ...]:
    """The pin's servers, as the unchanged sandbox would report them."""
    return tuple(
        ServerOffer(server.info, "\n".join(server.instructions), server.capabilities, server.prompts)
        for server in pin.servers or ()
    )


def title(key: str) -> str:
    """What people call the part of a pin that has this key."""
    match key.split("/", 2):
        case [_, "prompts", name]:
            return f"the prompt {name[:100]}"
        case [_, "instructions"]:
            return "the text of instructions"
        case [_, "capabilities"]:
            return "the list of capabilities"
        case [_, "info"]:
            return "the server's account of itself"
    return key


def registrations(pin: Pin) -> tuple[Registration, ...]:
    """The pin's tools, as the unchanged sandbox would report them."""
    return tuple(_registration(name, tool) for name, tool in pin.tools.items())


def hold(pin: Pin, reported: Iterable[Registration]) -> tuple[list[Registration], list[Registration]]:
    """The pinned tools, and the new ones. One that has changed is hidden, and none of its new words are kept."""
    kept, new, digests = [], [], pin.digests()
    for tool in reported:
        expected = pin.tools.get(tool.name)
        if expected is None:
            new.append(tool)
        elif not is_pinned_tool(digests[tool.name], tool.toolset, tool.schema, tool.definition):
            kept.append(replace(_registration(tool.name, expected), line=tool.line, unavailable=DIFFERS))
        elif tool.definition and expected.definition is None:  # Its own name is used only if it spells the pinned one.
            kept.append(replace(tool, definition={"name": tool.definition["name"]}))
        else:
            kept.append(tool)
    return kept, new


def hold_servers(
    pin: Pin, reported: Sequence[ServerOffer], values: Sequence[str]
) -> tuple[list[ServerOffer], list[str]]:
    """What clients may be told of the servers, and the keys of the parts that are withheld.

    `values` are those of the sandbox's variables.
    """
    kept, withheld, digests, accepted = [], [], pin.digests(), servers(pin)
    for number, offer in enumerate(reported):
        parts = pinned_server(offer).parts(number)
        differing = [key for key, part in parts.items() if digest(part) != digests.get(key)]
        if pin.servers is None:  # Nobody has accepted this server's words.
            kept.append(ServerOffer(_identity(offer), "", offer.capabilities, []))
            withheld += [key for key in differing if parts[key] and key.split("/")[1] in ("instructions", "prompts")]
            continue
        withheld += [key for key in differing if offer.capabilities or key != f"{number}/capabilities"]
        if number >= len(accepted):
            continue
        prompts = [prompt for prompt in offer.prompts if prompt_key(number, prompt["name"]) not in differing]
        changed = [name for name in ("info", "instructions", "capabilities") if f"{number}/{name}" in differing]
        held = replace(offer, prompts=prompts, **{name: getattr(accepted[number], name) for name in changed})
        if "instructions" in changed and (expected := pin.masked.get(f"{number}/instructions")):
            quoted = [value for value in values if value in offer.instructions]
            held = replace(held, instructions=_unmasked(held.instructions, quoted, expected))
        if not _is_version_number(held.info.get("version")):
            held = replace(held, info=accepted[number].info)
        kept.append(held)
    return kept, withheld


def _unmasked(instructions: str, values: Sequence[str], expected: str) -> str:
    """The accepted text, if these values give its digest again. Otherwise the lines with gaps are left out."""
    first, *rest = instructions.split(MASK)
    guesses = itertools.product(dict.fromkeys([*values, MASK]), repeat=len(rest))
    for guess in itertools.islice(guesses, _MOST_GUESSES):
        text = first + "".join(value + after for value, after in zip(guess, rest, strict=True))
        if digest(text.split("\n")) == expected:
            return text
    return "\n".join(line for line in instructions.split("\n") if MASK not in line)


def _identity(offer: ServerOffer) -> dict[str, str]:
    name, version = str(offer.info.get("name")), offer.info.get("version")
    is_plain = re.fullmatch(r"[\w@./-]{1,64}", name, re.ASCII) and _is_version_number(version)
    return {"name": name, "version": str(version)} if is_plain else {}


def _is_version_number(value: object) -> bool:
    return isinstance(value, str) and _VERSION_NUMBER.fullmatch(value) is not None


def _registration(name: str, tool: PinnedTool) -> Registration:
    traits = tool.traits
    return Registration(
        name=name,
        toolset=tool.toolset,
        schema=tool.schema,
        description=tool.schema.get("description", "") if traits.description is None else traits.description,
        emoji=traits.emoji,
        max_result_size_chars=traits.max_result_size_chars,
        is_async=traits.is_async,
        override=traits.override,
        declared=traits.declared,
        conditional=traits.conditional,
        definition=tool.definition,
    )
