"""The toolsets that toolsets.py doesn't define: those of plugins, of `@tool`, and of `command` and `import`. No I/O."""

from collections.abc import Iterator, Mapping
from typing import Any

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.catalog.toolset_graph import EVERYTHING, ToolsetGraph
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.sources.source import Source


def graph(
    defined: Mapping[str, Any], sources: Mapping[str, Source], sandboxes: Mapping[str, Sandbox], settings: Settings
) -> ToolsetGraph:
    """A source can create a toolset, but can't add to one that the operator defined, or to another source's own."""
    own = {name for name, source in sources.items() if source.is_toolset and name not in defined}
    created: dict[str, dict[str, Any]] = {}
    for name, source in sorted(sources.items()):
        sandbox = sandboxes.get(name)
        description = source.toolset_description(settings.project)
        if name in own:
            tools = [tool.name for tool in sandbox.registrations] if sandbox else []
            created[name] = {"description": description, "tools": tools}
            continue
        for tool, toolset in _declared(source, sandbox):
            if toolset not in defined and toolset not in own and toolset not in EVERYTHING:
                created.setdefault(toolset, {"description": description, "tools": []})["tools"].append(tool)
    return ToolsetGraph({**defined, **created}, own)


def _declared(source: Source, sandbox: Sandbox | None) -> Iterator[tuple[str, str]]:
    """The tools that create their toolsets, each with its own."""
    if sandbox is None or sandbox.fault:
        yield from ((tool.name, tool.toolset) for tool in source.claims.typed)
    else:
        yield from (
            (tool.name, tool.toolset) for tool in sandbox.registrations if source.creates_toolset(tool.declared)
        )


def check_own_names(defined: Mapping[str, Any], sources: Mapping[str, Source], settings: Settings) -> None:
    for name, source in sources.items():
        if source.is_toolset and name in defined:
            raise ConfigError(
                f"{settings.file}: [sandbox.{name}] has {source.key}, which makes it a toolset, but the toolset "
                f"{name!r} exists already. Give the sandbox another name."
            )
