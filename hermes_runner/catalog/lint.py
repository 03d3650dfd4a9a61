"""Mistakes that cost no listed tool, and so would otherwise pass in silence."""

import os
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config.settings import CODE_SANDBOX, CODE_TOOLS, CODE_TOOLSET
from hermes_runner.errors import ConfigError, did_you_mean, program
from hermes_runner.hints import grant_hints
from hermes_runner.project import indexes, layout, python_path, requirements
from hermes_runner.protocol import setups
from hermes_sandbox.policy import is_within

_OLDEST_PYTHON = (3, 11)


def find(catalog: Catalog, thorough: bool) -> Iterator[Problem]:
    graph = catalog.graph
    chosen = catalog.chosen
    listed = {tool for toolset in graph.toolsets.values() for tool in toolset.tools}
    resolution = graph.resolve(chosen)
    yield from _unlisted_tools(
        catalog, graph, listed, None if thorough else {*resolution.toolsets, *resolution.unknown}
    )
    yield from _unmatched_sections(catalog, listed)
    yield from _unreachable_calls(catalog, None if thorough else set(resolution.toolsets))
    yield from _code_mode_without_code(catalog)
    yield from _foreign_environment(catalog.settings.project)
    yield from _unsynced_packages(catalog)
    confinements = (sandbox.pool.confinement for sandbox in catalog.sandboxes.values())
    missing = sorted({layer for confinement in confinements if confinement for layer in confinement.missing})
    if missing:
        message = f"Confinement is best-effort, and here goes without {', '.join(missing)}"
        yield Problem(Kind.NOTICE, message, f"`{program()} runner doctor` shows what still holds.")


def _unlisted_tools(
    catalog: Catalog, graph: ToolsetGraph, listed: set[str], reached: set[str] | None
) -> Iterator[Problem]:
    """Report unlisted tools: all of them, or those that claim a toolset in `reached`."""
    for source in catalog.sources.values():
        sandbox = catalog.sandboxes.get(source.name)
        claims = source.claims
        if source.is_builtin:
            continue
        if sandbox and not sandbox.fault:
            homes = {tool.name: tool.toolset for tool in sandbox.registrations}
        else:
            homes = dict.fromkeys(sorted(claims.tools), min(claims.toolsets)) if len(claims.toolsets) == 1 else {}
        for name, toolset in homes.items():
            if name in listed or (reached is not None and toolset not in reached):
                continue
            if toolset in graph.toolsets:
                fix = f"Add {name!r} to the tools of {toolset!r} in toolsets.py."
            else:
                fix = f'In toolsets.py, write TOOLSETS["{toolset}"] = {{"description": "…", "tools": ["{name}"]}}.'
            # Someone else's folder or plugin may well hold more than is wanted.
            kind = Kind.UNLISTED_TOOL if source.may_override else Kind.NOTICE
            shown = source.shown(catalog.settings.project)
            yield Problem(kind, f"{shown} registers {name}, but no toolset lists it", fix)


def _unmatched_sections(catalog: Catalog, listed: set[str]) -> Iterator[Problem]:
    settings = catalog.settings
    sources = catalog.sources
    owners = {tool: source.name for source in sources.values() for tool in source.claims.tools}
    owners |= {tool.name: sandbox.name for sandbox in catalog.sandboxes.values() for tool in sandbox.registrations}
    unpinned = {tool.name for sandbox in catalog.sandboxes.values() for tool in sandbox.unpinned}
    for name in sorted(settings.sandboxes.keys() - sources.keys()):
        fix = did_you_mean(name, sources, "A sandbox is named after its file in tools/, or its plugin's folder.")
        if name in owners:
            fix = f"Grants go by file, so write {grant_hints.table('sandbox', owners[name])}."
        message = f"{settings.file}: {grant_hints.table('sandbox', name)} matches no sandbox"
        yield _unmatched(message, fix, settings.sandboxes[name])
    untried = [source for source in sources.values() if source.name not in catalog.sandboxes]
    unread = [*untried, *(sandbox.source for sandbox in catalog.sandboxes.values() if sandbox.fault)]
    all_are_known = not any(source.is_toolset or source.claims.computed for source in unread)
    for name in sorted(settings.tools.keys() - owners.keys() - listed - unpinned):
        if not any(name in source.claims.words for source in untried):
            message = f"{settings.file}: {grant_hints.table('tool', name)} matches no tool"
            fix = did_you_mean(name, owners, "Correct its name, with any prefix, or remove it.")
            yield _unmatched(message, fix, settings.tools[name] if all_are_known else {})


def _unmatched(message: str, fix: str, section: Mapping[str, object]) -> Problem:
    """A grant that goes astray leaves a sandbox closed. These keys would leave it open, so they stop the run."""
    for key in ("approve", "per_session"):
        if section.get(key):
            return Problem(Kind.UNPROTECTED, f"{message}, so its {key} = true would protect nothing", fix)
    return Problem(Kind.NOTICE, message, fix)


def _unreachable_calls(catalog: Catalog, reached: set[str] | None) -> Iterator[Problem]:
    """Code can call only what its caller has, so a grant of any other toolset does nothing."""
    graph, used = catalog.graph, {tool.sandbox.name: tool.sandbox for tool in catalog.tools.values()}
    for name, sandbox in (catalog.sandboxes if reached is None else used).items():
        granted = sandbox.config.calls
        for toolset in () if isinstance(granted, bool) else granted:
            message = f"calls in {grant_hints.table('sandbox', name)} names {toolset!r}"
            resolution = graph.resolve([toolset])
            if toolset in resolution.unknown and toolset not in catalog.sources:
                fix = did_you_mean(toolset, graph.toolsets, "It takes toolsets, and not tools.")
                yield Problem(Kind.NOTICE, f"{message}, which is no loaded toolset", fix)
            elif reached is not None and toolset not in reached and not resolution.tools.keys() & catalog.tools.keys():
                yield Problem(Kind.NOTICE, f"{message}, which was not chosen", "Add it to --toolset.")


def _code_mode_without_code(catalog: Catalog) -> Iterator[Problem]:
    source = catalog.sources.get(CODE_SANDBOX)
    has_lost_toolset = set(CODE_TOOLS) - catalog.graph.resolve([CODE_TOOLSET]).tools.keys()
    if catalog.settings.runner.code_mode and (has_lost_toolset or not (source and source.is_notebook)):
        message = f"Code mode needs the built-in sandbox {CODE_SANDBOX!r} and toolset {CODE_TOOLSET!r}"
        yield Problem(Kind.BAD_TOOLSET, message, "The project has its own of that name, so rename that.")


def missing_paths(catalog: Catalog, sandboxes: Container[str] | None = None) -> Iterator[Problem]:
    """Report granted paths that this machine lacks, for these sandboxes or for all."""
    settings = catalog.settings
    made = [os.path.realpath(settings.path(written)) for written in python_path.written_to(settings)]
    for name, section in settings.sandboxes.items():
        if sandboxes is not None and name not in sandboxes:
            continue
        listed = [(key, written) for key in ("read", "python_path", "sockets") for written in section.get(key, ())]
        for key, written in [*listed, *([("cwd", section["cwd"])] if "cwd" in section else [])]:
            path = os.path.realpath(settings.path(written))
            if os.path.exists(path) or any(is_within(folder, [path]) for folder in made):
                continue
            may_come = key == "sockets" or is_within(path, made)  # a server or a tool makes it
            table = grant_hints.table("sandbox", name)
            message = f"{settings.file}: {key} = {written!r} in {table} names {path}, which doesn't exist"
            yield Problem(Kind.NOTICE if may_come else Kind.MISSING_PATH, message, _path_advice(Path(path)))


def _path_advice(path: Path) -> str:
    first_missing = next(part for part in (*reversed(path.parents), path) if not os.path.exists(part))
    try:
        neighbours = os.listdir(first_missing.parent)
    except OSError:
        neighbours = []
    return did_you_mean(first_missing.name, neighbours, "Correct it or create it. Paths start from the project folder.")


def _foreign_environment(project: Path) -> Iterator[Problem]:
    if layout.project_packages(project) or project == layout.BUILTIN_PROJECT:
        return
    folders = (os.path.realpath(folder) for folder in project.glob(".venv/lib/python*"))  # conda links 3.1 to 3.12
    versions = (re.search(r"python(\d+)\.(\d+)t?$", path) for path in folders)
    made_for = next(filter(None, versions), None)
    if not made_for:
        return
    theirs = made_for[0].removeprefix("python")
    ours = layout.PYTHON_VERSION
    if tuple(map(int, made_for.groups())) >= _OLDEST_PYTHON:
        fix = f"Install the runner again on Python {theirs}, in an environment of its own."
    else:
        fix = f"The runner can't run on {theirs}, so make the .venv again: uv venv --clear --python {ours}"
    message = f"Tools can't use the project's .venv: it was made for Python {theirs}, and the runner is on {ours}"
    yield Problem(Kind.NOTICE, message, fix)


def _unsynced_packages(catalog: Catalog) -> Iterator[Problem]:
    """Report packages that aren't synced. The file may still load, with whatever versions happen to be installed."""
    for sandbox in catalog.sandboxes.values():
        shown = sandbox.messages.shown
        try:
            declared = sandbox.source.requirements().dependencies
        except requirements.HeaderError as error:
            yield Problem(Kind.NOTICE, f"{sandbox.source.requirements_place} of {shown} {error}")
            continue
        folders = map(Path, setups.read(setups.SearchPath, sandbox.spec.program.setup).packages)
        if declared and not any(_is_synced(folder, declared, catalog.settings.project) for folder in folders):
            advice = f"Run `{program()} tools sync`."
            yield Problem(Kind.NOTICE, f"{shown} declares packages that aren't synced", advice)


def _is_synced(folder: Path, declared: tuple[str, ...], project: Path) -> bool:
    if requirements.synced(folder) != declared:
        return False
    try:
        return requirements.synced_from(folder) == indexes.of_project(project).fingerprint(folder)
    except ConfigError:  # sync says what is wrong
        return False
