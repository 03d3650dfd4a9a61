"""The toolset functions that `hermes_runner` exports. `project` is found as for a `Runner`."""

from collections.abc import Iterable, Mapping
from typing import Any

from hermes_runner import inspection
from hermes_runner.config import reader
from hermes_runner.config.reader import AnyPath
from hermes_runner.errors import ConfigError
from hermes_runner.toolset_graph import EVERYTHING, ToolsetGraph, define


def validate_toolset(name: str, *, project: AnyPath | None = None) -> bool:
    """Whether the toolset exists, its includes resolve, and each of its tools loads and is well formed."""
    return validate_entries(name, project, None)


def get_toolset_info(name: str, *, project: AnyPath | None = None) -> dict[str, Any] | None:
    """None for an unknown name. Raises ConfigError for an unknown include or a cycle."""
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
    catalog = inspection.examine(reader.load(project), name, entries).catalog
    return not (catalog.blanket or catalog.absent or any(problem.stops_run for problem in catalog.problems))


def print_tree(graph: ToolsetGraph, name: str | None) -> None:
    from rich.text import Text
    from rich.tree import Tree

    from hermes_runner.display import console, plain

    everything = name is None or name in EVERYTHING
    if name is not None and not everything and name not in graph.toolsets:
        raise ConfigError(str(graph.resolve([name]).problems[0]))
    for root in sorted(graph.toolsets) if name is None or everything else [name]:
        top, shown = Tree("", hide_root=True), set()
        pending: list[tuple[Tree, str, tuple[str, ...]]] = [(top, root, ())]
        while pending:
            parent, current, path = pending.pop()
            toolset = graph.toolsets.get(current)
            note = "(unknown)" if toolset is None else "(cycle)" if current in path else "(above)" * (current in shown)
            about = plain(f"  {note or (toolset and toolset.description)}".rstrip(), "dim")
            branch = parent.add(Text.assemble(plain(current, "bold cyan"), about))
            if toolset and not note:
                shown.add(current)
                for tool in toolset.tools:
                    branch.add(plain(tool))
                pending += ((branch, inner, (*path, current)) for inner in reversed(toolset.includes))
        console().print(top.children[0])
