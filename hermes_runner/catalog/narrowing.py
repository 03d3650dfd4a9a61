"""The part of a catalog that some toolsets come to. To a caller that has only those, the rest doesn't exist."""

from collections.abc import Collection
from dataclasses import replace

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.results.outcome import ErrorType, Failure


def part(catalog: Catalog, names: Collection[str]) -> Catalog:
    """It is built from nothing, since the answer for an unknown tool draws on all that a catalog has."""
    return Catalog(
        catalog.settings,
        (),
        tools={name: tool for name, tool in catalog.tools.items() if name in names},
        missing={name: tool for name, tool in catalog.missing.items() if name in names},
        unavailable_reason=catalog.unavailable_reason,
    )


def refusal(own: Catalog, name: str) -> Failure | None:
    """The answer to a call, where the whole catalog would run a tool that isn't in this part, or name one."""
    if name in own.tools:
        return None
    missing = own.missing.get(name)
    if missing is None:
        return own.unknown(name)
    if missing.retry is None and missing.failure.type is ErrorType.LOAD_FAILED:
        return replace(missing.failure, hint="")  # The hint may suggest any tool of the project.
    return None


def names_in(catalog: Catalog, toolsets: Collection[str]) -> set[str]:
    graph = catalog.graph
    served = set(graph.resolve(catalog.chosen).toolsets)
    return {
        name
        for toolset in graph.resolve(toolsets).toolsets
        for name in graph.toolsets[toolset].tools
        if _belongs(catalog, name, toolset, toolset in served)
    }


def _belongs(catalog: Catalog, name: str, toolset: str, is_served: bool) -> bool:
    """Whether what is served under the name is what the toolset means by it.

    A server or a plugin fills its own toolset, and mustn't give its callers another's tool by taking the name.
    """
    tool = catalog.tools.get(name)
    if tool is None:
        return is_served and name in catalog.missing and _may_load_into(catalog, name, toolset)
    if toolset in catalog.graph.own:
        return tool.sandbox.name == toolset
    if toolset not in catalog.defined:
        return tool.registration.toolset == toolset
    if tool.sandbox.source.is_toolset and not is_served:  # the toolset may mean a file's tool, which isn't loaded
        return not any(name in source.claims.tools for source in catalog.sources.values())
    return True


def _may_load_into(catalog: Catalog, name: str, toolset: str) -> bool:
    """A call to a missing tool tries its sandbox again, and runs if that loads."""
    sandbox = catalog.missing[name].retry
    if sandbox is None or toolset in catalog.defined or sandbox.name == toolset:
        return True
    return any((tool.name, tool.toolset) == (name, toolset) for tool in sandbox.source.claims.typed)
