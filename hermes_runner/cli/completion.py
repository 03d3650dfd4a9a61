"""Shell completion of names. It prints no error, since the shell would take that for a name."""

import contextlib
import re

import click

from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config import reader
from hermes_runner.errors import RunnerError

GIVEN = "hermes_runner.options"  # where in a context's `meta` the shared options are kept


def toolsets(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    earlier = "".join(start.rpartition(",")[:2])
    return _matching([earlier + name for name in (*_graph(ctx).toolsets, "all")], start)


def tools(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    chosen = [name.strip() for item in ctx.meta.get(GIVEN, {}).get("toolsets", ["all"]) for name in item.split(",")]
    return _matching(list(_graph(ctx).resolve(chosen).tools), start)


def _matching(names: list[str], start: str) -> list[str]:
    """bash puts a name on the command line unquoted, and a plugin may have chosen it."""
    return sorted(name for name in names if name.startswith(start) and re.fullmatch(r"[\w.,+@-]+", name))


def _graph(ctx: click.Context) -> ToolsetGraph:
    from hermes_runner.loading import inspection

    given = ctx.meta.get(GIVEN, {})
    with contextlib.suppress(RunnerError, OSError):
        settings = reader.load(given.get("project"), given.get("config"), confinement=given.get("confinement"))
        return inspection.read_graph(settings)
    return ToolsetGraph({})
