"""The toolsets that toolsets.py doesn't define: those of plugins, of `@tool`, and of `command` and `import`. No I/O."""

from collections.abc import Iterator, Mapping
from typing import Any

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.catalog.toolset_graph import EVERYTHING, ToolsetGraph
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project.discovery import Source


def graph(
    defined: Mapping[str, Any], sources: Mapping[str, Source], sandboxes: Mapping[str, Sandbox], settings: Settings
) -> ToolsetGraph:
    """A source can create a toolset, but can't add to one that the operator defined, or to another source's own."""
    own = {name for name, source in sources.items() if source.is_configured and name not in defined}
    created: dict[str, dict[str, Any]] = {}
    for name, source in sorted(sources.items()):
        sandbox = sandboxes.get(name)
        origin = f"the plugin {name}" if source.is_plugin else source.shown(settings.project)
        if name in own:
            tools = [tool.name for tool in sandbox.registrations] if sandbox else []
            created[name] = {"description": f"From {origin}", "tools": tools}
            continue
        for tool, toolset in _declared(source, sandbox):
            if toolset not in defined and toolset not in own and toolset not in EVERYTHING:
                created.setdefault(toolset, {"description": f"From {origin}", "tools": []})["tools"].append(tool)
    return ToolsetGraph({**defined, **created}, own)


def _declared(source: Source, sandbox: Sandbox | None) -> Iterator[tuple[str, str]]:
    """The tools that create their toolsets, each with its own."""
    if sandbox is None or sandbox.fault:
        yield from ((tool.name, tool.toolset) for tool in source.claims.typed)
    elif source.is_plugin or source.claims.typed or source.claims.typed_computed:
        yield from ((tool.name, tool.toolset) for tool in sandbox.registrations if tool.declared or source.is_plugin)


def check_own_names(defined: Mapping[str, Any], sources: Mapping[str, Source], settings: Settings) -> None:
    for name, source in sources.items():
        if source.is_configured and name in defined:
            raise ConfigError(
                f"{settings.file}: [sandbox.{name}] has {source.origin}, which makes it a toolset, but the toolset "
                f"{name!r} exists already. Give the sandbox another name."
            )
