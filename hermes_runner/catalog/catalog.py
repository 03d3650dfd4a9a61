"""Settles which sandbox has each wanted tool, and why the others can't be had. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.manifest import Registration
from hermes_runner.catalog.sandboxes import Sandbox, Sandboxes
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.errors import MAX_EXPLAINED, did_you_mean, nearest
from hermes_runner.project.discovery import Origin
from hermes_runner.registry import ToolEntry
from hermes_runner.results import ErrorType, Failure
from hermes_sandbox.masking import mask
from hermes_sandbox.policy import Limits


@dataclass(frozen=True)
class Tool:
    registration: Registration
    sandbox: Sandbox
    limits: Limits

    @property
    def hidden(self) -> Problem | None:
        """Why a model isn't offered it. Its worker checks again at each call."""
        if not (reason := self.registration.unavailable):
            return None
        message = f"{self.registration.name} is hidden: {mask(reason, self.sandbox.policy.secrets)}"
        return Problem(Kind.HIDDEN, message, self.variables_hint, expected=self.sandbox.source.origin is Origin.BUILTIN)

    @property
    def variables_hint(self) -> str:
        unset = [name for name in self.registration.requires_env if not self.sandbox.policy.env.get(name)]
        return self.sandbox.judge.grant_hints.for_variables(unset) if unset else ""

    def entry(self) -> ToolEntry:
        """For the parent's registry: no code."""
        tool = self.registration
        schema: dict[str, Any] = (
            {"parameters": {"type": "object", "properties": {}}} if "parameters" not in tool.schema else {}
        )
        return ToolEntry(
            name=tool.name,
            toolset=tool.toolset,
            schema={**tool.schema, **schema},
            check_fn=(lambda: False) if tool.unavailable else None,
            requires_env=tool.requires_env,
            is_async=tool.is_async,
            description=tool.description,
            emoji=tool.emoji,
            max_result_size_chars=tool.max_result_size_chars or None,
            override=tool.override,
        )


class MissingTool(NamedTuple):
    """A listed tool that can't be had."""

    failure: Failure
    retry: Sandbox | None = None  # whose file may load next time


@dataclass
class Catalog:
    graph: ToolsetGraph
    tools: dict[str, Tool] = field(default_factory=dict)
    absent: dict[str, MissingTool] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    unavailable_reason: Failure | None = None  # nothing can run here

    def unknown(self, name: str) -> Failure:
        offered = [known for known, tool in self.tools.items() if not tool.registration.unavailable]
        if similar := nearest(name, offered, 3):
            choices = f"The nearest: {', '.join(similar)}."
        else:
            choices = f"The tools are: {', '.join(sorted(offered)[:20])}." if offered else "There are no tools."
        home = next((toolset.name for toolset in self.graph.toolsets.values() if name in toolset.tools), None)
        hint = f"It is in the toolset {home!r}, which was not chosen." if home else ""
        return self.unavailable_reason or Failure(
            ErrorType.UNKNOWN_TOOL, f"There is no tool {name[:100]!r}. {choices}", hint
        )


class _Claim(NamedTuple):
    sandbox: Sandbox
    registration: Registration | None  # None: its source has the name, but it didn't load

    @property
    def place(self) -> str:
        sandbox = self.sandbox
        in_own_file = self.registration and not (sandbox.source.is_plugin or sandbox.source.is_package)
        return sandbox.judge.shown + (f":{self.registration.line}" if self.registration and in_own_file else "")

    @property
    def may_override(self) -> bool:
        source = self.sandbox.source
        asked = self.registration.override if self.registration else source.claims.overrides
        return asked and source.origin is Origin.PROJECT


def assemble(sandboxes: Sandboxes, graph: ToolsetGraph, chosen: Collection[str], thorough: bool) -> Catalog:
    """`thorough` also judges tools that the chosen toolsets don't list."""
    resolution = graph.resolve(chosen)
    catalog = Catalog(graph, problems=list(resolution.problems))
    claims: dict[str, list[_Claim]] = {}
    for sandbox in (sandboxes.loaded[name] for name in sorted(sandboxes.loaded)):
        for registration in sandbox.registrations:
            claims.setdefault(registration.name, []).append(_Claim(sandbox, registration))
        if sandbox.fault:
            catalog.problems.append(Problem(Kind.LOAD_FAILED, *sandbox.judge.load_trouble(sandbox.fault)))
            for name in sandbox.source.claims.tools:
                claims.setdefault(name, []).append(_Claim(sandbox, None))
    for name, toolset in resolution.tools.items():
        if name in claims:
            _settle(name, claims[name], sandboxes, catalog)
        else:
            _explain_missing(name, toolset, claims, sandboxes, catalog)
    for name in claims.keys() - resolution.tools.keys() if thorough else ():
        _settle(name, claims[name], sandboxes, catalog)
    return catalog


def _settle(name: str, claims: list[_Claim], sandboxes: Sandboxes, catalog: Catalog) -> None:
    builtin = [claim for claim in claims if claim.sandbox.source.origin is Origin.BUILTIN]
    rivals = [claim for claim in claims if claim.sandbox.source.origin is not Origin.BUILTIN]
    if builtin:
        catalog.problems += (_usurper(name, claim) for claim in rivals if not claim.may_override)
        rivals = [claim for claim in rivals if claim.may_override] or builtin
    (sandbox, registration), limits = rivals[0], sandboxes.settings.limits_for(rivals[0].sandbox.name, name)
    if len(rivals) > 1:
        places = " and ".join(claim.place for claim in rivals)
        _rule_out(
            name, Problem(Kind.DUPLICATE, f"{places} each claim {name}, so neither gets it", "Rename one."), catalog
        )
    elif sandbox.fault:
        catalog.absent[name] = MissingTool(sandbox.judge.failure(sandbox.fault, name, limits), sandbox)
    elif registration and (problem := registration.problem(rivals[0].place)):
        _rule_out(name, problem, catalog)
    elif registration:
        tool = catalog.tools[name] = Tool(registration, sandbox, limits)
        catalog.problems += filter(None, [tool.hidden])


def _usurper(name: str, claim: _Claim) -> Problem:
    own = claim.sandbox.source.origin is Origin.PROJECT
    fix = (
        "Pass override=True to replace it, or rename yours." if own else "Only the project's own tools/ can replace it."
    )
    return Problem(Kind.DUPLICATE, f"{claim.place} claims {name}, which is built in, so the built-in one is used", fix)


def _rule_out(name: str, problem: Problem, catalog: Catalog) -> None:
    catalog.problems.append(problem)
    failure = Failure(ErrorType.LOAD_FAILED, f"{name} can't be used. {problem.message}", problem.fix)
    catalog.absent[name] = MissingTool(failure)


def _explain_missing(name: str, toolset: str, claimed: Iterable[str], sandboxes: Sandboxes, catalog: Catalog) -> None:
    broken = (sandbox for sandbox in sandboxes.loaded.values() if sandbox.fault)
    if suspect := next((sandbox for sandbox in broken if name in sandbox.source.claims.words), None):
        return _settle(name, [_Claim(suspect, None)], sandboxes, catalog)
    fix = "Register it in a file in tools/, or take it off the list in toolsets.py."
    if len(catalog.absent) < MAX_EXPLAINED:
        known = {*claimed, *(tool for source in sandboxes.sources.values() for tool in source.claims.tools)} - {name}
        fix = did_you_mean(name, known, fix)
    if name in catalog.graph.toolsets:
        fix = f"{name!r} is a toolset, so it goes under includes."
    problem = Problem(Kind.MISSING_TOOL, f"The toolset {toolset!r} lists {name!r}, which no file registers", fix)
    return _rule_out(name, problem, catalog)
