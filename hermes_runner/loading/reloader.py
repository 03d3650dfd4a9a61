"""`--reload`: after an edit, makes the runner what a restart would make it, and keeps the workers that it can.

A reload has three steps, and calls follow each as soon as it is done. So taking a right back never waits for a tool.

1. The new settings apply to the tools that there are. This needs no worker.
2. What toolsets.py no longer lists is taken away. Its worker needs no place under `max_workers`.
3. The sandboxes that changed are loaded. This can take long, so a later edit interrupts it.
"""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from hermes_runner.catalog import assembly, lint
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.loading.loader import STILL_STARTING, Loader
from hermes_runner.loading.runtime import Runtime
from hermes_runner.sources import changes
from hermes_runner.sources.source import Source
from hermes_sandbox.faults import Cause, FaultError, describe
from hermes_sandbox.system import native

_PERIOD = 0.25  # A few hundred stats cost less than a millisecond, and work on every file system.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0  # pauses between tries at the same reload
_PASSING = (Cause.BUSY, Cause.NO_START, Cause.UNMEASURABLE)  # The machine is to blame for these, and not the code.
_PROTECTIONS = ("approve", "per_session")

Sections = Mapping[str, Mapping[str, Any]]


class _EditedAgain(Exception):
    """The files have changed since this reload read them."""


class _Mistake(ConfigError):
    """Everything has loaded, so only another edit can put it right."""


class Reloader:
    def __init__(self, runtime: Runtime, read_settings: Callable[[], Settings]) -> None:
        self._runtime = runtime
        self._read_settings = read_settings
        self._applied = self._stamps()
        self._sources: Mapping[str, Source] = {}  # as they were then, since a deleted file's owner is among them
        self._is_stopped = False
        self._retry_at = math.inf
        self._pause = _FIRST_PAUSE
        self._checked_at = 0.0
        self._complaint = ""  # the latest, which a retry doesn't repeat

    def start(self) -> None:
        self._sources = self._sources or self._runtime.catalog.sources
        if not self._is_stopped:
            native.Thread(self._watch)

    def reset_after_fork(self) -> None:
        self.start()

    def close(self) -> None:
        self._is_stopped = True

    def _watch(self) -> None:
        seen = tried = self._applied
        while True:
            native.sleep(_PERIOD)
            if self._is_stopped:
                return
            try:
                previous, seen = seen, self._stamps()
                if seen != previous:  # An editor may be half-way through saving.
                    continue
                if seen != tried:
                    tried, self._pause, self._complaint = seen, _FIRST_PAUSE, ""
                elif monotonic() < self._retry_at:
                    continue
                self._retry_at = math.inf
                self._reload(seen)
            except _EditedAgain:
                self._retry_at = 0.0
            except Exception as error:  # A right that is taken back later must still take effect.
                self._complain(str(error) if isinstance(error, RunnerError) else describe(error))
                if not isinstance(error, _Mistake):
                    self._retry_later()

    def _reload(self, stamps: changes.Stamps) -> None:
        runtime = self._runtime
        old, settings = runtime.catalog, self._read_settings()
        loader = self._apply_settings(settings)
        if self._stamps() != stamps:  # The new settings may also name files that weren't being watched.
            raise _EditedAgain
        changed = {path for path, _ in stamps.items() ^ self._applied.items()}
        loader.checkpoint = lambda: self._check_unedited(stamps)
        catalog = self._load(loader, self._apply_toolsets(loader), changed)
        self._applied, self._sources = stamps, catalog.sources
        has_passing_fault = any(each.fault and each.fault.cause in _PASSING for each in catalog.sandboxes.values())
        if has_passing_fault:
            self._retry_later()
        if changed:
            self._warn(f"Reloaded after a change to {changes.describe(changed, settings, runtime.state)}.")
        for problem in catalog.problems:
            if (changed and problem.is_error) or problem not in old.problems:
                self._warn(str(problem))
        if settings.file in changed:
            with contextlib.suppress(Exception):  # It calls the host's code.
                runtime.warn_of_missing_paths(catalog)

    def _apply_settings(self, settings: Settings) -> Loader:
        """Returns a loader for the new settings."""
        runtime = self._runtime
        cautious = _without_losing_protections(runtime.catalog.settings, settings)
        try:
            loader = runtime.new_loader(cautious, lazy=True)
            runtime.current.update(loader.regranted)
        except Exception:  # Clients depend on no grant and no tool file, so no mistake in those keeps one in.
            runtime.current.update(lambda old: replace(old, settings=replace(old.settings, clients=settings.clients)))
            raise
        return loader if cautious == settings else runtime.new_loader(settings, lazy=True)

    def _apply_toolsets(self, loader: Loader) -> Mapping[str, Any] | None:
        """Returns the entries of toolsets.py, if a worker can be confined to read them."""
        try:
            entries = loader.read_entries()
        except FaultError:
            return None

        def with_entries(old: Catalog) -> Catalog:
            new = assembly.assemble(replace(old, defined=entries))
            new = replace(new, problems=(*new.problems, *lint.find(new, thorough=False)))
            if _mistakes(old, new):
                return old
            added = {*new.tools, *new.missing}.difference(old.tools, old.missing)  # They wait for the last step.
            new = assembly.assemble(replace(old, defined=_without_tools(entries, sorted(added))))
            return replace(new, problems=old.problems)

        if entries != self._runtime.catalog.defined:
            self._runtime.current.update(with_entries)
        return entries

    def _load(self, loader: Loader, entries: Mapping[str, Any] | None, changed: set[Path]) -> Catalog:
        runtime = self._runtime
        old = runtime.catalog
        sources = [*old.sources.values(), *self._sources.values()]
        stale = changes.stale_sandboxes(changed, old.settings, sources, runtime.state)
        kept = {name: each for name, each in old.sandboxes.items() if not each.fault or _is_a_hung_server(each)}
        loader.previous = {name: each for name, each in kept.items() if name not in stale}
        try:
            catalog = loader.catalog(entries=entries)
            if mistakes := _mistakes(old, catalog):
                has_fault = any(sandbox.fault for sandbox in catalog.sandboxes.values())
                raise (ConfigError if has_fault else _Mistake)(mistakes)
        except Exception:
            in_use = {sandbox.pool for sandbox in old.sandboxes.values()}
            for pool in {sandbox.pool for sandbox in loader.loaded.values()} - in_use:
                pool.drain()
            raise
        runtime.current.adopt(catalog)
        return catalog

    def _check_unedited(self, stamps: changes.Stamps) -> None:
        if monotonic() >= self._checked_at + _PERIOD:
            self._checked_at = monotonic()
            if self._is_stopped or self._stamps() != stamps:
                raise _EditedAgain

    def _stamps(self) -> changes.Stamps:
        return changes.stamps(self._runtime.catalog.settings, self._runtime.state)

    def _retry_later(self) -> None:
        self._retry_at = monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _complain(self, reason: str) -> None:
        if reason != self._complaint:
            self._complaint = reason
            self._warn(f"Not reloaded, so the tools stay as they were. {reason}")

    def _warn(self, message: str) -> None:
        if not self._is_stopped:
            with contextlib.suppress(Exception):  # It calls the host's code.
                self._runtime.warn(message)


def _is_a_hung_server(sandbox: Sandbox) -> bool:
    """It is being tried again already, and mustn't hold up the reload."""
    fault = sandbox.fault
    return sandbox.source.is_toolset and fault is not None and (fault is STILL_STARTING or fault.cause is Cause.TIMEOUT)


def _without_losing_protections(old: Settings, new: Settings) -> Settings:
    """A protection may have gone only because its name is now misspelt, and that shows only when tools have loaded."""

    def merged(before: Sections, after: Sections) -> Sections:
        sections = dict(after)
        for name, section in before.items():
            if kept := {key: True for key in _PROTECTIONS if section.get(key)}:
                sections[name] = {**kept, **after.get(name, {})}
        return sections

    runner = replace(new.runner, cgroup=old.runner.cgroup)  # The next step refuses a change to this.
    return replace(
        new, runner=runner, sandboxes=merged(old.sandboxes, new.sandboxes), tools=merged(old.tools, new.tools)
    )


def _without_tools(entries: Mapping[str, Any], names: list[str]) -> Mapping[str, Any]:
    narrowed = dict(entries)
    for toolset, entry in entries.items():
        if isinstance(entry, dict) and isinstance(entry.get("tools"), list):
            narrowed[toolset] = {**entry, "tools": [tool for tool in entry["tools"] if tool not in names]}
    return narrowed


def _mistakes(old: Catalog, new: Catalog) -> str:
    """What would stop a restart. A protection that matches nothing is let pass if its tool was merely deleted."""

    def protections(catalog: Catalog) -> set[tuple[str, bool, bool]]:
        return {
            (name, tool.needs_approval, bool(tool.sandbox.config.per_session)) for name, tool in catalog.tools.items()
        }

    excused = Kind.UNPROTECTED if protections(new) <= protections(old) else None
    return " ".join(str(problem) for problem in new.problems if problem.stops_run and problem.kind is not excused)
