"""Looks at a project's toolsets and tools outside a runner. User code still runs only in workers."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hermes_runner.backends.backend import NewBackend
from hermes_runner.backends.local import LocalBackend
from hermes_runner.catalog import lint
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError
from hermes_runner.hints.error_messages import unenforceable
from hermes_runner.loading import result_shapes
from hermes_runner.loading.runtime import Runtime
from hermes_sandbox.faults import FaultError
from hermes_sandbox.parent import waiting


def examine(settings: Settings, toolset: str | None = None, entries: Mapping[str, Any] | None = None) -> Catalog:
    """Load every file, since only that is sure to find each duplicate, and check one toolset or the whole project."""
    with _runtime(settings, toolset) as runtime:
        loader = runtime.new_loader(settings)
        if toolset is not None:
            loader.load_all(loader.builder.sources.values())
        catalog = _with_remarks(loader.catalog(thorough=toolset is None, entries=entries), runtime)
        return replace(catalog, problems=(*catalog.problems, *lint.missing_paths(catalog)))


def load_to_pin(settings: Settings, only: Collection[str] | None) -> Catalog:
    """Start every sandbox, or `only` some, and end them again. The catalog has their results' shapes."""
    with _runtime(settings, None) as runtime:
        loader = runtime.new_loader(settings)
        sources = loader.builder.sources
        if only is None:
            catalog = loader.catalog(thorough=True)
        else:
            loader.load_all(sources[name] for name in only)
            catalog = Catalog(settings, (), sources=sources, sandboxes=loader.loaded)
        for name, sandbox in catalog.sandboxes.items():
            if not sandbox.source.is_builtin:
                shapes = waiting.run(result_shapes.ask(sandbox))
                catalog.result_shapes[name] = shapes or {}
        return catalog


def examine_tool(settings: Settings, name: str) -> Catalog:
    """Load only what may register this tool, whether or not a toolset lists it."""
    with open_tool(settings, name) as (runtime, catalog):
        return _with_remarks(catalog, runtime)


@contextlib.contextmanager
def open_tool(
    settings: Settings, name: str, new_backend: NewBackend = LocalBackend
) -> Iterator[tuple[Runtime, Catalog]]:
    """Like `examine_tool`, but keeps the workers. To call the tool, have the runtime adopt the catalog."""
    with _runtime(settings, name, new_backend) as runtime:
        yield runtime, runtime.new_loader(settings).catalog(entries={name: {"tools": [name]}})


def read_graph(settings: Settings, toolset: str | None = None, lazy: bool = False) -> ToolsetGraph:
    """Loads only the sources that may create a wanted toolset, and with `lazy` none that a pin speaks for."""
    with _runtime(settings, toolset) as runtime:
        loader = runtime.new_loader(settings, lazy)
        try:
            return loader.load_toolsets(loader.read_entries())
        except FaultError as error:
            failure = unenforceable("toolsets.py can't be read here", error.fault)
            raise RunnerError(f"{failure.message}. {failure.hint}") from None


def _with_remarks(catalog: Catalog, runtime: Runtime) -> Catalog:
    """What sandboxes asked for that isn't provided."""
    remarks = runtime.recorder.remarks
    notices = (Problem(Kind.NOTICE, f"{name} {text}") for name, said in remarks.items() for text in said)
    return replace(catalog, problems=(*catalog.problems, *notices))


@contextlib.contextmanager
def _runtime(settings: Settings, toolset: str | None, new_backend: NewBackend = LocalBackend) -> Iterator[Runtime]:
    with contextlib.closing(Runtime(settings, [toolset or "all"], lambda _: None, new_backend)) as runtime:
        yield runtime
