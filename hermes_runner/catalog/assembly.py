"""Settles which sandbox has each wanted tool, where several claim a name or none does. No I/O."""

from dataclasses import replace
from typing import NamedTuple

from hermes_runner.catalog import created_toolsets, pins
from hermes_runner.catalog.catalog import Catalog, MissingTool, Tool, needs_session
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.manifest import TOOL_NAME, Registration
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.catalog.toolset_graph import EVERYTHING
from hermes_runner.config.settings import CODE_SANDBOX, CODE_TOOLS, CODE_TOOLSET
from hermes_runner.errors import MAX_EXPLAINED, did_you_mean
from hermes_runner.results.outcome import ErrorType, Failure
from hermes_runner.schemas.digests import DIFFERS


def assemble(catalog: Catalog, thorough: bool = False) -> Catalog:
    """The catalog, with the tools and problems that follow from its sandboxes and toolsets.

    `thorough` also takes in the tools that the chosen toolsets don't list.
    """
    graph = created_toolsets.graph(catalog.defined, catalog.sources, catalog.sandboxes, catalog.settings)
    catalog = replace(catalog, graph=graph)
    resolution = graph.resolve(catalog.chosen)
    assembly = _Assembly(catalog)
    for name in resolution.tools:
        assembly.place(name, resolution.listed.get(name), resolution.owners.get(name, []))
    if thorough:
        for name in assembly.claims.keys() - resolution.tools.keys():
            assembly.settle(name, assembly.claims[name])
    for sandbox in catalog.sandboxes.values():
        for tool in sandbox.unpinned:
            if thorough or tool.name in resolution.tools or tool.toolset in resolution.toolsets:
                assembly.withhold(tool.name, sandbox)
        if sandbox.withheld and (thorough or sandbox.name in resolution.toolsets):
            assembly.problems.append(_not_as_pinned(sandbox))
    kind = Kind.NOTICE if thorough else Kind.CLASH  # a look at the whole project chooses nothing
    clashes = [_clash(kind, *pair, names) for pair, names in assembly.clashes.items()]
    problems = (*resolution.problems, *clashes, *assembly.problems)
    return replace(catalog, tools=assembly.tools, missing=assembly.missing, problems=problems)


class _Claim(NamedTuple):
    sandbox: Sandbox
    registration: Registration | None  # None: its source has the name, but it didn't load

    @property
    def place(self) -> str:
        source, shown = self.sandbox.source, self.sandbox.messages.shown
        if self.registration and self.registration.line and source.shows_lines:
            return f"{shown}:{self.registration.line}"
        return shown

    @property
    def may_override(self) -> bool:
        source = self.sandbox.source
        asked = self.registration.override if self.registration else source.claims.overrides
        return asked and source.may_override


class _Assembly:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.tools: dict[str, Tool] = {}
        self.missing: dict[str, MissingTool] = {}
        self.problems: list[Problem] = []
        self.clashes: dict[tuple[str, str], list[str]] = {}  # the names that each pair of toolsets shares
        self.claims: dict[str, list[_Claim]] = {}  # the claims of files and plugins
        # The claims of `command` and `import` sandboxes rank below those.
        self._configured: dict[str, list[_Claim]] = {}
        self._unpinned = {tool.name for sandbox in catalog.sandboxes.values() for tool in sandbox.unpinned}
        for _, sandbox in sorted(catalog.sandboxes.items()):
            claims = self._configured if sandbox.source.is_toolset else self.claims
            for registration in sandbox.registrations:
                claims.setdefault(registration.name, []).append(_Claim(sandbox, registration))
            if sandbox.fault:
                self.problems.append(Problem(Kind.LOAD_FAILED, *sandbox.messages.load_trouble(sandbox.fault)))
                for name in _known_names(sandbox):
                    claims.setdefault(name, []).append(_Claim(sandbox, None))

    def place(self, name: str, lister: str | None, owners: list[str]) -> None:
        """`lister` is a toolset that has the name from toolsets.py or a file. `owners` have it as their own."""
        in_files = (self.claims.get(name) or self._suspects(name)[:1]) if lister else []
        in_files = self._without_yielding(in_files, self._configured.get(name, []))
        if lister and in_files:
            for owner in owners:
                self.clashes.setdefault((lister, owner), []).append(name)
            self.settle(name, in_files)
            return
        for other in owners[1:]:
            self.clashes.setdefault((owners[0], other), []).append(name)
        configured = [claim for claim in self._configured.get(name, ()) if lister or claim.sandbox.name in owners]
        holder = self._catalog.tools.get(name)  # a server that adds the name later can't take it, or spoil it
        held = [claim for claim in configured if holder and claim.sandbox.name == holder.sandbox.name]
        if configured:
            self.settle(name, held or configured)
        elif lister and name not in self._unpinned and not self._went_with_its_file(name):
            self._explain_missing(name, lister)

    def settle(self, name: str, claims: list[_Claim]) -> None:
        claims = self._without_yielding(claims, [])
        builtin = [claim for claim in claims if claim.sandbox.source.is_builtin]
        rivals = [claim for claim in claims if not claim.sandbox.source.is_builtin]
        if builtin:
            self.problems += (_taken_by_builtin(name, claim) for claim in rivals if not claim.may_override)
            rivals = [claim for claim in rivals if claim.may_override] or builtin
        if len(rivals) > 1:
            places = " and ".join(claim.place for claim in rivals)
            message = f"{places} each claim {name}, so neither gets it"
            last = rivals[-1].sandbox
            fix = _prefix_advice(last.name) + "." if last.source.is_toolset else "Rename one."
            self._rule_out(name, Problem(Kind.DUPLICATE, message, fix))
        else:
            self._accept(name, rivals[0])

    def withhold(self, name: str, sandbox: Sandbox) -> None:
        """A tool that is new in a pinned sandbox."""
        if name in self.tools or name in self.missing or not TOOL_NAME.fullmatch(name):
            return
        reason = f"it is new in {sandbox.messages.shown}, and hermes.lock doesn't have it"
        advice = pins.advice(self._catalog.settings.project)
        self.problems.append(Problem(Kind.HIDDEN, f"{name} is hidden: {reason}", advice))
        self.missing[name] = MissingTool(Failure(ErrorType.UNAVAILABLE, f"{name} is unavailable: {reason}", advice))

    def _without_yielding(self, claims: list[_Claim], others: list[_Claim]) -> list[_Claim]:
        """Many projects have an `execute_code` of their own, and theirs is the one that they mean."""
        catalog, rest = self._catalog, [claim for claim in claims if not claim.sandbox.source.is_notebook]
        rivals = [claim for claim in (*rest, *others) if not claim.sandbox.source.is_notebook]
        if rest == claims or not rivals or catalog.settings.runner.code_mode:
            return claims
        named = catalog.graph.resolve(name for name in catalog.chosen if name not in EVERYTHING).toolsets
        is_theirs = CODE_TOOLSET not in named or all(claim.sandbox.source.may_override for claim in rivals)
        return rest if is_theirs else claims

    def _went_with_its_file(self, name: str) -> bool:
        """A project's own terminal.py or code.py replaces the built-in file, and need not have all its tools."""
        sandbox = {"process": "terminal", **dict.fromkeys(CODE_TOOLS, CODE_SANDBOX)}.get(name)
        source = self._catalog.sources.get(sandbox or "")
        return source is not None and not source.is_builtin

    def _suspects(self, name: str) -> list[_Claim]:
        """A broken file that computes its names may have this one. A plugin may, only if it says so."""
        broken = [each for each in self._catalog.sandboxes.values() if each.fault and each.source.claims.computed]
        suspects = [sandbox for sandbox in broken if name in sandbox.source.claims.words]
        suspects += [each for each in broken if each.source.may_have_any_name]
        return [_Claim(sandbox, None) for sandbox in suspects]

    def _explain_missing(self, name: str, toolset: str) -> None:
        catalog = self._catalog
        broken = [each for each in catalog.sandboxes.values() if each.fault and each.source.is_toolset]
        if suspect := next((each for each in broken if name.startswith(each.config.prefix)), None):
            self._accept(name, _Claim(suspect, None))
            return
        fix = "Register it in a file in tools/, or take it off the list in toolsets.py."
        if name in catalog.graph.toolsets:
            fix = f"{name!r} is a toolset, so it goes under includes."
        elif len(self.missing) < MAX_EXPLAINED:
            known = {*self.claims, *self._configured}
            known.update(tool for source in catalog.sources.values() for tool in source.claims.tools)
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
        if sandbox.config.from_session and registration.unavailable != DIFFERS:
            registration = replace(registration, unavailable=needs_session(sandbox.config.from_session))
        settings = self._catalog.settings
        # Input to a shell is a command, so `process` needs approval as `terminal` does, unless it has its own setting.
        follows_terminal = name == "process" and sandbox.policy.jobs and "approve" not in settings.tools.get(name, {})
        needs_approval = settings.needs_approval(sandbox.name, "terminal" if follows_terminal else name)
        tool = self.tools[name] = Tool(registration, sandbox, limits, needs_approval)
        if tool.hidden:
            self.problems.append(tool.hidden)

    def _rule_out(self, name: str, problem: Problem) -> None:
        self.problems.append(problem)
        failure = Failure(ErrorType.LOAD_FAILED, f"{name} can't be used. {problem.message}", problem.fix)
        self.missing[name] = MissingTool(failure)


def _known_names(broken: Sandbox) -> set[str]:
    """The tool names of a sandbox that didn't load. It keeps them, so that no other sandbox gets their calls."""
    return {*broken.source.known_names(broken.config), *(broken.pin.tools if broken.pin else ())}


def _not_as_pinned(sandbox: Sandbox) -> Problem:
    parts = ", ".join(map(pins.title, sandbox.withheld[:10]))
    message = f"Clients don't get what {sandbox.messages.shown} says that hermes.lock doesn't have: {parts}"
    return Problem(Kind.HIDDEN, message, pins.advice(sandbox.messages.settings.project))


def _clash(kind: Kind, toolset: str, owner: str, names: list[str]) -> Problem:
    shown = ", ".join(name[:64] for name in sorted(names)[:10])
    message = f"The toolsets {toolset!r} and {owner!r} can't be chosen together, because each has its own {shown}"
    return Problem(kind, message, f"{_prefix_advice(owner)}, or choose only one of them.")


def _prefix_advice(sandbox: str) -> str:
    return f'Set prefix = "{sandbox}_" under [sandbox.{sandbox}] in hermes.toml'


def _taken_by_builtin(name: str, claim: _Claim) -> Problem:
    if claim.sandbox.source.may_override:
        fix = "Pass override=True to replace it, or rename yours."
    else:
        fix = "Only the project's own tools/ can replace it."
    return Problem(Kind.DUPLICATE, f"{claim.place} claims {name}, which is built in, so the built-in one is used", fix)
