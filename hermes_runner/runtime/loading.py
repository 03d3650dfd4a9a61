"""Decides which of a project's files must be loaded for the chosen toolsets, and loads them."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from hermes_runner.catalog import manifest
from hermes_runner.catalog.sandboxes import Sandboxes
from hermes_runner.catalog.toolset_graph import EVERYTHING, ToolsetGraph, custom_toolsets
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.project.discovery import Source
from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent import waiting

_SIDE_BY_SIDE = min(4 * (os.cpu_count() or 1), 32)


def read_entries(sandboxes: Sandboxes) -> dict[str, Any]:
    """TOOLSETS, with those made at run time. Raises Fault where the kernel can't confine the worker that reads it."""
    workers, judge = sandboxes.toolsets_loader()
    try:
        entries = manifest.read_object(waiting.run(workers.load()))
    except Fault as fault:
        if fault.cause is Cause.UNENFORCEABLE:
            raise
        if fault.cause is Cause.NO_START:
            raise RunnerError(f"No worker could start: {fault.detail}") from None
        reason, hint = judge.load_trouble(fault)
        hint = (
            "It runs confined, with no grants."
            if fault.denials
            else hint.replace('[sandbox."toolsets.py"]', "[limits]")
        )
        raise ConfigError(f"{reason.rstrip('.')}. {hint}".strip()) from None
    return {**entries, **custom_toolsets.get(None, {}), **custom_toolsets.get(str(sandboxes.settings.project), {})}


def graph_of(entries: Mapping[str, Any], sandboxes: Sandboxes) -> ToolsetGraph:
    """A plugin's `toolset` creates that toolset, but can't add to one that the operator defined."""
    created: dict[str, dict[str, Any]] = {}
    for sandbox in (sandboxes.loaded[name] for name in sorted(sandboxes.loaded)):
        for tool in sandbox.registrations if sandbox.source.is_plugin else ():
            if tool.toolset not in entries and tool.toolset not in EVERYTHING:
                entry = created.setdefault(
                    tool.toolset, {"description": f"From the plugin {sandbox.name}", "tools": []}
                )
                entry["tools"].append(tool.name)
    return ToolsetGraph({**entries, **created})


def load_toolsets(sandboxes: Sandboxes, entries: Mapping[str, Any], chosen: Collection[str]) -> ToolsetGraph:
    """Load the plugins that may create a wanted toolset."""
    plugins = [source for source in sandboxes.sources.values() if source.is_plugin]
    unknown = ToolsetGraph(entries).resolve(chosen).unknown
    everything = any(name in EVERYTHING for name in chosen)
    load(sandboxes, (source for source in plugins if everything or unknown & source.claims.words))
    for source in plugins:
        if not graph_of(entries, sandboxes).resolve(chosen).unknown:
            break
        load(sandboxes, [source])
    return graph_of(entries, sandboxes)


def load_tools(sandboxes: Sandboxes, wanted: set[str]) -> None:
    """Load the files that name a wanted tool. Those with computed names are tried only while one is missing."""
    sources = sandboxes.sources.values()
    load(sandboxes, (s for s in sources if wanted & s.claims.tools or (s.claims.overrides and wanted & s.claims.words)))
    missing = wanted - {name for sandbox in sandboxes.loaded for name in _accounted_for(sandboxes, sandbox)}
    computed = [source for source in sources if source.claims.computed]
    for source in sorted(computed, key=lambda source: not missing & source.claims.words):
        if not missing:
            break
        load(sandboxes, [source])
        missing.difference_update(_accounted_for(sandboxes, source.name))


def _accounted_for(sandboxes: Sandboxes, name: str) -> Iterable[str]:
    sandbox = sandboxes.loaded[name]
    return sandbox.source.claims.tools if sandbox.fault else (tool.name for tool in sandbox.registrations)


def load(sandboxes: Sandboxes, sources: Iterable[Source]) -> None:
    due = [source for source in sources if source.name not in sandboxes.loaded]

    def lane(queue: Iterator[Source]) -> waiting.Steps[None]:
        for source in queue:
            yield from sandboxes.load(sandboxes.build(source))

    if due:
        queue = iter(due)
        waiting.run_together(lane(queue) for _ in due[:_SIDE_BY_SIDE])
