"""Settles which sandbox has each wanted tool, where several claim a name or none does. No I/O."""

from dataclasses import replace
from typing import NamedTuple

from hermes_runner.catalog.catalog import Catalog, MissingTool, Tool
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.manifest import Registration
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.errors import MAX_EXPLAINED, did_you_mean
from hermes_runner.project.discovery import Origin
from hermes_runner.results import ErrorType, Failure


def assemble(catalog: Catalog, thorough: bool = False) -> Catalog:
    """The catalog, with the tools and problems that follow from its sandboxes and toolsets.

    `thorough` also takes in the tools that the chosen toolsets don't list.
    """
    resolution = catalog.graph.resolve(catalog.chosen)
    assembly = _Assembly(catalog)
    for name, toolset in resolution.tools.items():
        if name in assembly.claims:
            assembly.settle(name, assembly.claims[name])
        else:
            assembly.explain_missing(name, toolset)
    if thorough:
        for name in assembly.claims.keys() - resolution.tools.keys():
            assembly.settle(name, assembly.claims[name])
    problems = (*resolution.problems, *assembly.problems)
    return replace(catalog, tools=assembly.tools, missing=assembly.missing, problems=problems)


class _Claim(NamedTuple):
    sandbox: Sandbox
    registration: Registration | None  # None: its source has the name, but it didn't load

    @property
    def place(self) -> str:
        source, shown = self.sandbox.source, self.sandbox.messages.shown
        if self.registration and source.is_tool_file and not source.is_package:
            return f"{shown}:{self.registration.line}"
        return shown

    @property
    def may_override(self) -> bool:
        source = self.sandbox.source
        asked = self.registration.override if self.registration else source.claims.overrides
        return asked and source.origin is Origin.PROJECT


class _Assembly:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.tools: dict[str, Tool] = {}
        self.missing: dict[str, MissingTool] = {}
        self.problems: list[Problem] = []
        self.claims: dict[str, list[_Claim]] = {}
        for _, sandbox in sorted(catalog.sandboxes.items()):
            for registration in sandbox.registrations:
                self.claims.setdefault(registration.name, []).append(_Claim(sandbox, registration))
            if sandbox.fault:
                self.problems.append(Problem(Kind.LOAD_FAILED, *sandbox.messages.load_trouble(sandbox.fault)))
                for name in sandbox.source.claims.tools:
                    self.claims.setdefault(name, []).append(_Claim(sandbox, None))

    def settle(self, name: str, claims: list[_Claim]) -> None:
        builtin = [claim for claim in claims if claim.sandbox.source.origin is Origin.BUILTIN]
        rivals = [claim for claim in claims if claim.sandbox.source.origin is not Origin.BUILTIN]
        if builtin:
            self.problems += (_taken_by_builtin(name, claim) for claim in rivals if not claim.may_override)
            rivals = [claim for claim in rivals if claim.may_override] or builtin
        if len(rivals) > 1:
            places = " and ".join(claim.place for claim in rivals)
            message = f"{places} each claim {name}, so neither gets it"
            self._rule_out(name, Problem(Kind.DUPLICATE, message, "Rename one."))
        else:
            self._accept(name, rivals[0])

    def explain_missing(self, name: str, toolset: str) -> None:
        catalog = self._catalog
        # A file that computes its names may have this one. A plugin is no more likely to than not, unless it says so.
        broken = [sandbox for sandbox in catalog.sandboxes.values() if sandbox.fault and sandbox.source.claims.computed]
        suspects = [sandbox for sandbox in broken if name in sandbox.source.claims.words]
        suspects += [each for each in broken if not each.source.is_plugin and not each.source.claims.looks_complete]
        if suspects:
            self._accept(name, _Claim(suspects[0], None))
            return
        fix = "Register it in a file in tools/, or take it off the list in toolsets.py."
        if name in catalog.graph.toolsets:
            fix = f"{name!r} is a toolset, so it goes under includes."
        elif len(self.missing) < MAX_EXPLAINED:
            known = {*self.claims, *(tool for source in catalog.sources.values() for tool in source.claims.tools)}
            fix = did_you_mean(name, known - {name}, fix)
        message = f"The toolset {toolset!r} lists {name!r}, which no file registers"
        self._rule_out(name, Problem(Kind.MISSING_TOOL, message, fix))

    def _accept(self, name: str, claim: _Claim) -> None:
        sandbox, registration = claim
        limits = self._catalog.settings.limits_for(sandbox.name, name)
        if sandbox.fault:
            self.missing[name] = MissingTool(sandbox.messages.failure(sandbox.fault, name, limits), sandbox)
            return
        assert registration is not None, "only a sandbox that didn't load claims a name without one"
        problem = registration.problem(claim.place)
        if problem:
            self._rule_out(name, problem)
            return
        tool = self.tools[name] = Tool(registration, sandbox, limits)
        if tool.hidden:
            self.problems.append(tool.hidden)

    def _rule_out(self, name: str, problem: Problem) -> None:
        self.problems.append(problem)
        failure = Failure(ErrorType.LOAD_FAILED, f"{name} can't be used. {problem.message}", problem.fix)
        self.missing[name] = MissingTool(failure)


def _taken_by_builtin(name: str, claim: _Claim) -> Problem:
    if claim.sandbox.source.origin is Origin.PROJECT:
        fix = "Pass override=True to replace it, or rename yours."
    else:
        fix = "Only the project's own tools/ can replace it."
    return Problem(Kind.DUPLICATE, f"{claim.place} claims {name}, which is built in, so the built-in one is used", fix)
