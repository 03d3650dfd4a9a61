"""Finds a project's sources, taking hermes.lock's word for those that haven't changed. That saves parsing them."""

from collections.abc import Mapping
from dataclasses import replace

from hermes_runner.config.settings import Settings
from hermes_runner.project import discovery, scan
from hermes_runner.project.code_digests import CodeDigests
from hermes_runner.project.discovery import Origin, Source
from hermes_runner.project.lock_file import Pin
from hermes_runner.project.scan_typed import TypedTool


def find(settings: Settings, lock: Mapping[str, Pin]) -> tuple[dict[str, Source], set[str]]:
    """The sources, and the names of those whose pins say all that loading them would."""
    sources = discovery.find_sources(settings, unscanned=lock)
    digests = CodeDigests(settings, sources)
    unchanged = set()
    for name, pin in lock.items():
        source = sources.get(name)
        if source is None or source.origin is Origin.BUILTIN:
            continue
        is_conditional = any(tool.traits.conditional for tool in pin.tools.values())
        if not is_conditional and pin.code == digests.of(source, settings.config_for(name, builtin=False)):
            unchanged.add(name)
        if source.is_tool_file:
            sources[name] = replace(source, claims=_claims_of(pin) if name in unchanged else _scan(source))
    return sources, unchanged


def _scan(source: Source) -> scan.Claims:
    return scan.scan_package(source.path.parent) if source.is_package else scan.scan(source.path) or scan.Claims()


def _claims_of(pin: Pin) -> scan.Claims:
    tools = pin.tools
    typed = (
        TypedTool(name, tool.toolset, tool.traits.is_async) for name, tool in tools.items() if tool.traits.declared
    )
    return scan.Claims(
        tools=frozenset(tools),
        toolsets=frozenset(tool.toolset for tool in tools.values()),
        overrides=any(tool.traits.override for tool in tools.values()),
        typed=tuple(typed),
    )
