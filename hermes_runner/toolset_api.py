"""The toolset functions that `hermes_runner` exports. `project` is found as for a `Runner`."""

from collections.abc import Iterable, Mapping
from typing import Any

from hermes_runner.catalog.toolset_graph import ToolsetGraph, define
from hermes_runner.config import reader
from hermes_runner.config.reader import AnyPath
from hermes_runner.loading import inspection


def validate_toolset(name: str, *, project: AnyPath | None = None) -> bool:
    """Whether the toolset exists, its includes resolve, and each of its tools loads and is well formed."""
    return validate_entries(name, project, None)


def get_toolset_info(name: str, *, project: AnyPath | None = None) -> dict[str, Any] | None:
    """Describe a toolset, or return None for an unknown name. Raises ConfigError for an unknown include or a cycle."""
    return inspection.read_graph(reader.load(project), name).info(name)


def create_custom_toolset(
    name: str,
    description: str,
    tools: Iterable[str] | None = None,
    includes: Iterable[str] | None = None,
    *,
    project: AnyPath | None = None,
) -> None:
    """Add a toolset for the rest of this process: to one project, or if none is given to all."""
    define(None if project is None else str(reader.find_project(project)), name, description, tools, includes)


def print_toolset_tree(name: str | None = None, *, project: AnyPath | None = None) -> None:
    """Print a toolset with its includes and tools, or every toolset."""
    print_tree(inspection.read_graph(reader.load(project), name), name)


def validate_entries(name: str, project: AnyPath | None, entries: Mapping[str, Any] | None) -> bool:
    catalog = inspection.examine(reader.load(project), name, entries)
    return not (catalog.unavailable_reason or catalog.missing or any(problem.stops_run for problem in catalog.problems))


def print_tree(graph: ToolsetGraph, name: str | None) -> None:
    from hermes_runner.catalog import toolset_tree  # it imports rich

    toolset_tree.print_tree(graph, name)
