"""Draws toolsets as trees, in space that grows in step with the toolsets."""

from collections import deque

from rich.text import Text
from rich.tree import Tree

from hermes_runner.catalog.toolset_graph import EVERYTHING, ToolsetGraph
from hermes_runner.errors import ConfigError
from hermes_runner.text.display import console, plain

_DEEPEST = 20  # a toolset that would be indented further gets a tree of its own


def print_tree(graph: ToolsetGraph, name: str | None) -> None:
    """Draw one toolset, or all of them. An include that has been drawn already is only named."""
    if name is None or name in EVERYTHING:
        roots = deque(sorted(graph.toolsets))
    elif name in graph.toolsets:
        roots = deque([name])
    else:
        raise ConfigError(str(graph.resolve([name]).problems[0]))
    out, listed = console(), set(roots)
    drawn: set[str] = set()
    while roots:
        tree, left_over = _draw(graph, roots.popleft(), drawn)
        out.print(tree)
        roots += (other for other in left_over if other not in listed)
        listed.update(left_over)


def _draw(graph: ToolsetGraph, root: str, drawn: set[str]) -> tuple[Tree, list[str]]:
    """Adds to `drawn`. Also returns the toolsets that were too deep to draw."""
    top = Tree("", hide_root=True)
    left_over: dict[str, None] = {}
    pending: list[tuple[Tree, str, tuple[str, ...]]] = [(top, root, ())]
    while pending:
        parent, name, path = pending.pop()
        if name not in graph.toolsets:
            parent.add(_label(name, "(unknown)"))
        elif name in path:
            parent.add(_label(name, "(cycle)"))
        elif path and name in drawn:
            parent.add(_label(name, "(above)"))
        elif len(path) == _DEEPEST:
            parent.add(_label(name, "(below)"))
            left_over[name] = None
        else:
            drawn.add(name)
            toolset = graph.toolsets[name]
            branch = parent.add(_label(name, toolset.description))
            for tool in toolset.tools:
                branch.add(plain(tool))
            pending += ((branch, inner, (*path, name)) for inner in reversed(toolset.includes))
    return top.children[0], list(left_over)


def _label(name: str, about: str) -> Text:
    return Text.assemble(plain(name, "bold cyan"), plain(f"  {about}".rstrip(), "dim"))
