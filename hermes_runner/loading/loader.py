"""Loads the files that the chosen toolsets need, and makes a catalog of them."""

import contextlib
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar

from hermes_runner.catalog import assembly, created_toolsets, lint, manifest, pins
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.catalog.toolset_graph import EVERYTHING, ToolsetGraph, custom_toolsets
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.hints.error_messages import unenforceable
from hermes_runner.loading.builder import Builder
from hermes_runner.sources.source import Source
from hermes_runner.telemetry.recorder import Recorder
from hermes_sandbox.faults import Cause, FaultError, rejected
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import IsCurrent

STILL_STARTING = rejected("unavailable", "it is still starting, and its tools will be offered when it has").fault

_SIDE_BY_SIDE = min(4 * (os.cpu_count() or 1), 32)
_CHECKPOINT_PERIOD = 0.25

_HEAD_START = 0.1  # By then a server's worker needs nothing more of this thread.

idle_work: list[
    Callable[[], object]
] = []  # A command's own preparations can use the time that a server takes to start.

T = TypeVar("T")


def load(sandbox: Sandbox, is_current: IsCurrent | None = None) -> waiting.Steps[Sandbox]:
    """Load the sandbox, and return it with its tools or with the reason that it has none."""
    try:
        return as_reported(sandbox, (yield from sandbox.manifest_pool.load(is_current)))
    except FaultError as error:
        return replace(sandbox, fault=error.fault)


def as_reported(sandbox: Sandbox, report: bytes) -> Sandbox:
    """The sandbox with the tools that a worker reports, as far as its pin allows. Raises FaultError."""
    tools, servers = manifest.read(report)
    if not sandbox.source.is_toolset:  # No other kind of source is trusted to speak MCP to a client.
        tools, servers = [replace(tool, definition=None) if tool.definition else tool for tool in tools], []
    tools, new = pins.hold(sandbox.pin, tools) if sandbox.pin else (tools, [])
    servers, withheld = (
        pins.hold_servers(sandbox.pin, servers, sandbox.policy.secrets) if sandbox.pin else (servers, [])
    )
    sandbox = replace(sandbox, unpinned=tuple(new), withheld=tuple(withheld), fault=None)
    return replace(sandbox, registrations=tuple(tools), servers=tuple(servers))


def if_changed(sandbox: Sandbox, report: bytes) -> Sandbox | None:
    """The sandbox anew, if a later report changes it.

    A pinned sandbox may not have run before, and a server's list may differ.
    """
    is_followed = sandbox.pin is not None or sandbox.source.tools_can_change or sandbox.servers
    if not is_followed:
        return None
    try:
        latest = as_reported(sandbox, report)
    except FaultError:
        return None
    return latest if _offer(latest) != _offer(sandbox) else None


def _offer(sandbox: Sandbox) -> object:
    tools = {tool.name: replace(tool, line=0) for tool in (*sandbox.registrations, *sandbox.unpinned)}
    return tools, sandbox.servers, sandbox.withheld


class Loader:
    """Loads a project once, at the start or for a reload."""

    def __init__(self, builder: Builder, chosen: Collection[str], recorder: Recorder, lazy: bool) -> None:
        """With `lazy`, a sandbox that hermes.lock can speak for isn't started."""
        self._lazy = lazy
        self.builder = builder
        self.loaded: dict[str, Sandbox] = {}  # includes those that failed to load
        self._chosen = chosen
        self._recorder = recorder
        self.previous: Mapping[str, Sandbox] = {}  # the sandboxes from before a reload whose code is unchanged
        self.checkpoint: Callable[[], None] = lambda: None  # It is called during long waits, and may raise to end them.
        self.patience = math.inf  # how long servers are waited for, once no other has finished loading
        self.starting: dict[str, waiting.Steps[Sandbox]] = {}  # the rest of each load that wasn't waited for
        self._latest_news = 0.0
        self._entries: Mapping[str, Any] = {}

    def catalog(self, thorough: bool = False, entries: Mapping[str, Any] | None = None) -> Catalog:
        """Load what the chosen toolsets need, or with `thorough` every file. Mistakes in tools are not raised."""
        builder = self.builder
        empty = Catalog(builder.settings, self._chosen, sources=builder.sources, guard=builder.guard)
        try:
            entries = self.read_entries() if entries is None else entries
        except FaultError as error:
            reason = unenforceable("No tool can run here", error.fault)
            problem = Problem(Kind.LOAD_FAILED, reason.message, reason.hint)
            return replace(empty, problems=[problem], unavailable_reason=reason)
        self._entries = entries
        if thorough:
            self.load_all(builder.sources.values())
        self._load_tools(set(self.load_toolsets(entries).resolve(self._chosen).listed))
        catalog = assembly.assemble(replace(empty, defined=entries, sandboxes=dict(self.loaded)), thorough)
        return replace(catalog, problems=(*catalog.problems, *lint.find(catalog, thorough)))

    def regranted(self, old: Catalog) -> Catalog:
        """The old catalog's tools, under this project's settings. It starts no worker."""
        sources, sandboxes = self.builder.sources, {}
        for name in old.sandboxes.keys() & sources.keys():
            before = old.sandboxes[name]
            sandbox = self._build(sources[name], _all_async(before.registrations), before)
            if sandbox.pool is not before.pool:
                sandbox = replace(_with_tools_of(before, sandbox), fault=before.fault, is_presumed=True)
            sandboxes[name] = sandbox
        catalog = replace(
            old, settings=self.builder.settings, sources=sources, guard=self.builder.guard, sandboxes=sandboxes
        )
        return replace(assembly.assemble(catalog), problems=old.problems)

    def read_entries(self) -> dict[str, Any]:
        """TOOLSETS, with those made at run time. Raises FaultError where the kernel can't confine a worker."""
        pool, messages = self.builder.toolsets_reader()
        try:
            entries = manifest.read_object(waiting.run(self._with_checkpoints(pool.load())))
        except FaultError as error:
            fault = error.fault
            if fault.cause is Cause.UNENFORCEABLE:
                raise
            if fault.cause is Cause.NO_START:
                raise RunnerError(f"No worker could start: {fault.detail}") from None
            reason, hint = messages.load_trouble(fault)
            hint = hint.replace('[sandbox."toolsets.py"]', "[limits]")
            if fault.denials:
                hint = "It runs confined, with no grants."
            raise ConfigError(f"{reason.rstrip('.')}. {hint}".strip()) from None
        project = str(self.builder.settings.project)
        entries = {**entries, **custom_toolsets.get(None, {}), **custom_toolsets.get(project, {})}
        created_toolsets.check_own_names(entries, self.builder.sources, self.builder.settings)
        return entries

    def load_toolsets(self, entries: Mapping[str, Any]) -> ToolsetGraph:
        """Load the sources that may create a wanted toolset."""
        sources = self.builder.sources.values()
        unknown = ToolsetGraph(entries).resolve(self._chosen).unknown
        everything = any(name in EVERYTHING for name in self._chosen)
        self.load_all(source for source in sources if source.may_create(None if everything else unknown))
        for source in (source for source in sources if source.may_create_any_toolset):
            if not self._graph(entries).resolve(self._chosen).unknown:
                break
            self.load_all([source])
        return self._graph(entries)

    def load_all(self, sources: Iterable[Source]) -> None:
        due = [source for source in sources if source.name not in self.loaded]

        def load_each(queue: Iterator[Source]) -> waiting.Steps[None]:
            for source in queue:
                sandbox = self.loaded[source.name] = yield from self._load(source)
                if sandbox.fault and sandbox.fault is not STILL_STARTING:  # Later failures are logged with their calls.
                    self._recorder.load_failed(sandbox.messages, sandbox.fault)

        if due:
            queue = iter(due)
            waiting.run_together(self._with_checkpoints(load_each(queue)) for _ in due[:_SIDE_BY_SIDE])

    def _load(self, source: Source) -> waiting.Steps[Sandbox]:
        before = self.previous.get(source.name)
        if before:
            sandbox = self._build(source, _all_async(before.registrations), before)
            if sandbox.pool is before.pool and not before.is_presumed:
                return sandbox
        if self._lazy and (pin := self.builder.sufficient_pin(source)):
            tools = pins.registrations(pin)
            sandbox = self._build(source, _all_async(tools), before)
            return replace(_without_tools(sandbox), registrations=tools, servers=pins.servers(pin))
        sandbox = _without_tools(sandbox if before else self.builder.build(source))
        steps = self.start(sandbox, is_new=not before)
        return (yield from self._within_patience(sandbox, steps) if source.is_toolset else steps)

    def start(self, unloaded: Sandbox, is_new: bool = False) -> waiting.Steps[Sandbox]:
        """Load it, with the workers that its tools call for."""
        source = unloaded.source
        sandbox = yield from load(unloaded)
        # Only loading shows what its concurrency should be, and a worker's is fixed when it starts.
        all_async = _all_async(sandbox.registrations)
        if sandbox.fault or (all_async == source.claims.all_async and is_new):
            return sandbox
        rebuilt = self._build(source, all_async, sandbox)
        if rebuilt.pool is not sandbox.pool:
            sandbox.pool.drain()
        return _with_tools_of(sandbox, rebuilt)

    def _within_patience(self, sandbox: Sandbox, steps: waiting.Steps[Sandbox]) -> waiting.Steps[Sandbox]:
        """Leave a server's load in `starting` if it lags far behind the others."""
        began = self._latest_news = monotonic()
        try:
            while monotonic() < self._latest_news + self.patience or not self._can_begin():
                yield next(steps)
                while idle_work and monotonic() > began + _HEAD_START:
                    idle_work.pop()()
        except StopIteration as finished:
            self._latest_news = monotonic()
            loaded: Sandbox = finished.value
            return loaded
        except BaseException:
            steps.close()
            raise
        self.starting[sandbox.name] = steps
        return replace(sandbox, fault=STILL_STARTING)

    def _can_begin(self) -> bool:
        """Whether there is something to offer already, and no `approve` that may turn out to be misspelt."""
        settings, sources = self.builder.settings, self.builder.sources
        so_far = Catalog(settings, self._chosen, self._entries, sources=sources, sandboxes=dict(self.loaded))
        so_far = assembly.assemble(so_far)
        in_files = {name for source in sources.values() for name in source.claims.tools}
        known = in_files.union(*map(_accounted_for, self.loaded.values()))
        if any(section.get("approve") and name not in known for name, section in settings.tools.items()):
            return False
        return bool(so_far.tools or so_far.servers or in_files & so_far.graph.resolve(self._chosen).listed.keys())

    def _build(self, source: Source, all_async: bool, before: Sandbox | None) -> Sandbox:
        """It keeps the workers that it had `before`, and so their state, if new ones would be no different."""
        new = self.builder.build(source, all_async)
        if before and before.spec == new.spec:
            return replace(before, source=source, messages=new.messages, pin=new.pin)
        return new

    def _with_checkpoints(self, steps: waiting.Steps[T]) -> waiting.Steps[T]:
        with contextlib.closing(steps):
            while True:
                try:
                    wait = next(steps)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                wait.seconds = min(wait.seconds, _CHECKPOINT_PERIOD)
                yield wait
                self.checkpoint()

    def _graph(self, entries: Mapping[str, Any]) -> ToolsetGraph:
        return created_toolsets.graph(entries, self.builder.sources, self.loaded, self.builder.settings)

    def _load_tools(self, wanted: set[str]) -> None:
        """Load the files that name a wanted tool. Those with computed names are tried only while one is missing."""

        def is_named(source: Source) -> bool:
            claims = source.claims
            return bool(wanted & claims.tools or (claims.overrides and wanted & claims.words))

        sources = self.builder.sources.values()
        self.load_all(filter(is_named, sources))
        missing = wanted - {name for sandbox in self.loaded.values() for name in _accounted_for(sandbox)}
        computed = [source for source in sources if source.claims.computed]
        for source in sorted(computed, key=lambda source: not missing & source.claims.words):
            if not missing:
                break
            self.load_all([source])
            missing.difference_update(_accounted_for(self.loaded[source.name]))
        # All that may have one are loaded, or the first would get a name that two of them claim.
        prefixes = {source: self.builder.configs[source.name].prefix for source in sources if source.is_toolset}
        self.load_all(source for source, prefix in prefixes.items() if any(name.startswith(prefix) for name in missing))


def _with_tools_of(loaded: Sandbox, sandbox: Sandbox) -> Sandbox:
    sandbox = replace(sandbox, unpinned=loaded.unpinned, withheld=loaded.withheld)
    return replace(sandbox, registrations=loaded.registrations, servers=loaded.servers)


def _without_tools(sandbox: Sandbox) -> Sandbox:
    return replace(sandbox, registrations=(), servers=(), unpinned=(), withheld=(), is_presumed=False)


def _all_async(tools: Collection[manifest.Registration]) -> bool:
    return bool(tools) and all(tool.declared and tool.is_async for tool in tools)


def _accounted_for(sandbox: Sandbox) -> Iterable[str]:
    if sandbox.fault:
        return sandbox.source.claims.tools
    return (tool.name for tool in (*sandbox.registrations, *sandbox.unpinned))
