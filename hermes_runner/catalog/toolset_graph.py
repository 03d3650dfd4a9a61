"""Toolsets, and what each comes to through its includes. No I/O."""

from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping
from dataclasses import dataclass
from typing import Any

from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.errors import MAX_EXPLAINED, ConfigError, did_you_mean, nearest

EVERYTHING = ("all", "*")
_KEYS = ("description", "tools", "includes")

# Made at run time, by project folder. Those under None belong to every project.
custom_toolsets: dict[str | None, dict[str, dict[str, Any]]] = {}


@dataclass(frozen=True)
class Toolset:
    name: str
    description: str = ""
    tools: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    flaw: str = ""  # what is wrong with the entry as written

    @classmethod
    def parse(cls, name: str, entry: Any) -> "Toolset":
        if name in EVERYTHING:
            return cls(name, flaw="has the name that means every toolset")
        if not isinstance(entry, Mapping):
            return cls(name, flaw=f"is a {type(entry).__name__}, not a dict")
        lists = [entry.get(key) or () for key in ("tools", "includes")]
        lists = [[value] if isinstance(value, str) else value for value in lists]
        if not all(isinstance(v, list | tuple | set | frozenset) and all(isinstance(n, str) for n in v) for v in lists):
            return cls(name, flaw="has something other than a list of names under tools or includes")
        typos = [(key, match) for key in entry if key not in _KEYS for match in nearest(str(key), _KEYS)]
        flaw = next((f"has the key {key!r} in place of {match!r}" for key, match in typos if match not in entry), "")
        tools, includes = (tuple(dict.fromkeys(names)) for names in lists)
        return cls(name, str(entry.get("description") or ""), tools, includes, flaw)


@dataclass(frozen=True)
class Resolution:
    toolsets: list[str]  # all that were reached
    tools: dict[str, str]  # each with a toolset that lists it
    unknown: set[str]
    problems: list[Problem]
    listed: dict[str, str]  # the same, less those that are only in a source's own toolset
    owners: dict[str, list[str]]  # for a tool in such toolsets, their names


class ToolsetGraph:
    def __init__(self, entries: Mapping[str, Any], own: Collection[str] = ()) -> None:
        """Each of `own` stands for the tools of the sandbox with its name, whoever else has tools so named."""
        self.own = own
        self.toolsets = {name: Toolset.parse(name, entry) for name, entry in entries.items()}

    def resolve(self, chosen: Iterable[str]) -> Resolution:
        found = Resolution([], {}, set(), [], {}, {})
        finished: set[str] = set()
        faults = 0
        for root in dict.fromkeys(n for name in chosen for n in (self.toolsets if name in EVERYTHING else [name])):
            # Depth first with a stack of our own, as a generated chain can be longer than Python's.
            path: dict[str, Iterator[str]] = {}
            name: str | None = root
            while name is not None or path:
                if name is None:
                    finished.add(path.popitem()[0])
                elif name in path:
                    faults += 1
                    if faults <= MAX_EXPLAINED:
                        found.problems.append(_cycle([*path, name]))
                elif name not in self.toolsets:
                    found.unknown.add(name)
                    faults += 1
                    if faults <= MAX_EXPLAINED:
                        found.problems.append(self._unknown(name, next(reversed(path), None)))
                elif name not in finished:
                    path[name] = iter(self._visit(self.toolsets[name], found).includes)
                name = next(path[next(reversed(path))], None) if path else None
        if faults > MAX_EXPLAINED:
            message = f"There are {faults - MAX_EXPLAINED} more cycles or unknown toolsets"
            found.problems.append(Problem(Kind.BAD_TOOLSET, message, "Mend those above to see them."))
        return found

    def _visit(self, toolset: Toolset, found: Resolution) -> Toolset:
        found.toolsets.append(toolset.name)
        for tool in toolset.tools:
            found.tools.setdefault(tool, toolset.name)
            if toolset.name in self.own:
                found.owners.setdefault(tool, []).append(toolset.name)
            else:
                found.listed.setdefault(tool, toolset.name)
        if toolset.flaw:
            fix = 'In toolsets.py, write TOOLSETS["name"] = {"description": "…", "tools": […], "includes": […]}.'
            found.problems.append(Problem(Kind.BAD_TOOLSET, f"The toolset {toolset.name!r} {toolset.flaw}", fix))
        return toolset

    def _unknown(self, name: str, includer: str | None) -> Problem:
        listed = next((toolset.name for toolset in self.toolsets.values() if name in toolset.tools), None)
        choices = (
            "Add it to toolsets.py, choose another project's folder with --project, "
            f"or use one of: {', '.join(sorted(self.toolsets)[:30])}."
        )
        fix = f"That is a tool, in the toolset {listed!r}." if listed else did_you_mean(name, self.toolsets, choices)
        if includer is None:
            return Problem(Kind.UNKNOWN_TOOLSET, f"There is no toolset {name!r}", fix)
        return Problem(Kind.UNKNOWN_TOOLSET, f"The toolset {includer!r} includes {name!r}, which is no toolset", fix)

    def tools_of(self, chosen: Iterable[str]) -> list[str]:
        """The toolsets' tools, sorted. Raises ConfigError for an unknown name or a cycle."""
        resolution = self.resolve(chosen)
        if resolution.problems:
            raise ConfigError("\n".join(map(str, resolution.problems)))
        return sorted(resolution.tools)

    def tools_of_each(self) -> dict[str, list[str]]:
        """What every toolset comes to, sorted. Cycles and unknown includes are passed over."""
        includers: dict[str, list[str]] = {}
        listers: dict[str, list[str]] = {}
        for toolset in self.toolsets.values():
            for name in toolset.includes:
                includers.setdefault(name, []).append(toolset.name)
            for tool in toolset.tools:
                listers.setdefault(tool, []).append(toolset.name)
        # Each tool is carried up to the toolsets that reach it. Going down from each would walk a chain once a link.
        tools: dict[str, list[str]] = {name: [] for name in self.toolsets}
        for tool, pending in sorted(listers.items()):
            reached = set()
            while pending:
                name = pending.pop()
                if name not in reached:
                    reached.add(name)
                    tools[name].append(tool)
                    pending += includers.get(name, ())
        return tools

    def info(self, name: str) -> dict[str, Any] | None:
        """Describe a toolset, in the form that Hermes Agent uses."""
        if name not in self.toolsets:
            return None
        toolset = self.toolsets[name]
        tools = self.tools_of([name])
        return {
            "name": name,
            "description": toolset.description,
            "direct_tools": list(toolset.tools),
            "includes": list(toolset.includes),
            "resolved_tools": tools,
            "tool_count": len(tools),
            "is_composite": bool(toolset.includes),
        }


def define(project: str | None, name: str, description: str, tools: Any, includes: Any) -> dict[str, Any]:
    """Add a toolset at run time, and return its entry."""
    tools, includes = (list(names) if isinstance(names, Iterator | KeysView) else names for names in (tools, includes))
    toolset = Toolset.parse(name, {"description": description, "tools": tools, "includes": includes})
    if toolset.flaw:
        raise ConfigError(f"The toolset {name!r} {toolset.flaw}.")
    entry = {"description": toolset.description, "tools": list(toolset.tools), "includes": list(toolset.includes)}
    custom_toolsets.setdefault(project, {})[name] = entry
    return entry


def _cycle(path: list[str]) -> Problem:
    loop = path[path.index(path[-1]) :]
    fix = f"Remove {loop[-1]!r} from the includes of {loop[-2]!r}."
    shown = loop if len(loop) <= 50 else [*loop[:10], "…", *loop[-10:]]
    return Problem(Kind.CYCLE, f"Toolsets include each other in a cycle: {' -> '.join(shown)}", fix)
