"""Holds what a sandbox registers to what hermes.lock pins. No I/O."""

from collections.abc import Iterable
from dataclasses import replace

from hermes_runner.catalog.manifest import Registration
from hermes_runner.errors import program
from hermes_runner.project.lock_file import Pin, PinnedTool, Traits
from hermes_runner.schemas.digests import DIFFERS, digest


def advice() -> str:
    return (
        f"`{program()} tools lock --check` shows the change, and `{program()} tools lock` accepts it. "
        f"If a server made it while it ran, `{program()} runner logs` has it."
    )


def pinned(tool: Registration) -> PinnedTool:
    traits = Traits(
        is_async=tool.is_async,
        declared=tool.declared,
        conditional=tool.conditional,
        override=tool.override,
        description=None if tool.description == tool.schema.get("description", "") else tool.description,
        emoji=tool.emoji,
        max_result_size_chars=tool.max_result_size_chars,
    )
    return PinnedTool(tool.toolset, tool.schema, traits)


def registrations(pin: Pin) -> tuple[Registration, ...]:
    """The pin's tools, as the unchanged sandbox would report them."""
    return tuple(_registration(name, tool) for name, tool in pin.tools.items())


def hold(pin: Pin, reported: Iterable[Registration]) -> tuple[list[Registration], list[Registration]]:
    """The pinned tools, and the new ones. One that has changed is hidden, and none of its new words are kept."""
    kept, new = [], []
    for tool in reported:
        expected = pin.tools.get(tool.name)
        if expected is None:
            new.append(tool)
        elif digest(tool.toolset, tool.schema) == digest(expected.toolset, expected.schema):
            kept.append(tool)
        else:
            kept.append(replace(_registration(tool.name, expected), line=tool.line, unavailable=DIFFERS))
    return kept, new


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
    )
