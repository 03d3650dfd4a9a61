"""Looks at a project's toolsets and tools without serving calls. User code still runs only in workers."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.error_messages import unenforceable
from hermes_runner.catalog.sandboxes import Sandboxes
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.runtime import loading
from hermes_runner.runtime.dispatcher import Engine
from hermes_sandbox.faults import Fault


@dataclass(frozen=True)
class Findings:
    catalog: Catalog
    sandboxes: Sandboxes
    remarks: Mapping[str, Mapping[str, None]]  # by sandbox: what it asked for that isn't provided

    @property
    def problems(self) -> list[Problem]:
        notices = (Problem(Kind.NOTICE, f"{name} {text}") for name, said in self.remarks.items() for text in said)
        return [*self.catalog.problems, *notices]


def examine(settings: Settings, toolset: str | None = None, entries: Mapping[str, Any] | None = None) -> Findings:
    """Load every file, since only that is sure to find each duplicate, and judge one toolset or the whole project."""
    with _engine(settings, toolset) as engine:
        sandboxes = engine.find_sandboxes(settings)
        if toolset is None:
            catalog = engine.survey(sandboxes, thorough=True, entries=entries)
        else:
            loading.load(sandboxes, sandboxes.sources.values())
            catalog = engine.survey(sandboxes, entries=entries)
        return Findings(catalog, sandboxes, engine.recorder.remarks)


def examine_tool(settings: Settings, name: str) -> Findings:
    """Load only what may register this tool, whether or not a toolset lists it."""
    with _engine(settings, name) as engine:
        sandboxes = engine.find_sandboxes(settings)
        catalog = engine.survey(sandboxes, entries={name: {"tools": [name]}})
        return Findings(catalog, sandboxes, engine.recorder.remarks)


def read_graph(settings: Settings, toolset: str | None = None) -> ToolsetGraph:
    """Loads no tool file, and only the plugins that may create a wanted toolset."""
    with _engine(settings, toolset) as engine:
        sandboxes = engine.find_sandboxes(settings)
        try:
            return loading.load_toolsets(sandboxes, loading.read_entries(sandboxes), engine.chosen)
        except Fault as fault:
            failure = unenforceable("toolsets.py can't be read here", fault)
            raise RunnerError(f"{failure.message}. {failure.hint}") from None


@contextlib.contextmanager
def _engine(settings: Settings, toolset: str | None) -> Iterator[Engine]:
    with contextlib.closing(Engine(settings, [toolset or "all"], warn=lambda _: None)) as engine:
        yield engine
