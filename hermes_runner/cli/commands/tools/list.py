"""`hermes tools list`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.cli import options
from hermes_runner.loading import inspection
from hermes_runner.text import display
from hermes_runner.text.display import plain


@click.command("list")
@options.project_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """List every tool, and why any is hidden.

    \b
    Example:
      hermes tools list
    """
    catalog = inspection.examine(options.settings())
    rows = _rows(catalog)
    for problem in _not_in_rows(catalog):
        options.warn(str(problem))
    if as_json:
        click.echo(json.dumps({"tools": rows}, indent=2))
        return
    table = display.table("Tool", "Toolsets", "Sandbox", "Description")
    for row in rows:
        summary = row["description"].strip().partition("\n")[0].partition(". ")[0][:100]
        about = plain(summary) if row["available"] else plain(row["reason"], "yellow")
        table.add_row(
            plain(row["name"], "bold"), plain(", ".join(row["toolsets"]) or "-"), plain(row["sandbox"] or "-"), about
        )
    display.show(table)


def _not_in_rows(catalog: Catalog) -> Iterator[Problem]:
    messages = [absence.failure.message for absence in catalog.missing.values()]
    # A problem that rules a tool out is all that follows the first sentence. A file's failure to load is reworded.
    ruled_out = {message.partition(" can't be used. ")[2] for message in messages}
    everything = "\n".join(messages)
    for problem in catalog.problems:
        if problem.kind in (Kind.HIDDEN, Kind.UNLISTED_TOOL) or problem.message in ruled_out:
            continue
        if problem.kind is not Kind.LOAD_FAILED or problem.message not in everything:
            yield problem


def _rows(catalog: Catalog) -> list[dict[str, Any]]:
    rows = []
    listings: dict[str, list[str]] = {}
    for toolset in catalog.graph.toolsets.values():
        for name in toolset.tools:
            listings.setdefault(name, []).append(toolset.name)
    for name in sorted({*catalog.tools, *catalog.missing}):
        tool = catalog.tools.get(name)
        if tool:
            unlisted = (
                "" if name in listings else f"{name} is hidden: no toolset lists it. Add it to one in toolsets.py."
            )
            sandbox = tool.sandbox.name
            description = tool.registration.description
            reason = str(tool.hidden or unlisted)
        else:
            failure, retry = catalog.missing[name]
            sandbox = retry.name if retry else ""
            description = ""
            reason = f"{failure.message.rstrip('.')}. {failure.hint}".strip()
        facts = {"toolsets": listings.get(name, []), "sandbox": sandbox, "description": description}
        rows.append({"name": name, **facts, "available": not reason, "reason": reason})
    return rows
