"""`hermes runner logs`."""

import json

import click

from hermes_runner.cli import adopted, completion, log_view, options
from hermes_runner.config import reader
from hermes_runner.project import state
from hermes_runner.telemetry import log_file


@click.command("logs")
@click.argument("name", required=False, shell_complete=completion.tools)
@options.project_for_all
@click.option("--follow", "-f", is_flag=True, help="Go on printing records as they come.")
@click.option(
    "--lines", "-n", "count", type=click.IntRange(0), default=200, show_default=True, help="How many records."
)
@click.option("--json", "as_json", is_flag=True, help="Print the records as they are stored.")
def command(name: str | None, follow: bool, count: int, as_json: bool) -> None:
    """Show this project's calls, what tools printed, tracebacks and denials. NAME is a sandbox or a tool.

    Adopted servers are found from any folder.

    \b
    Example:
      hermes runner logs word_count --follow
    """
    adopted.choose_project(name)
    project = reader.find_project(options.given().get("project"))
    paths = [folder.log(project) for folder in state.readable()]
    # What a tool prints is recorded under its sandbox.
    homes = (
        {call["sandbox"] for call in log_file.latest(paths, 1, lambda record: record.get("tool") == name)}
        if name
        else ()
    )

    def wanted(record: log_file.Record) -> bool:
        sandbox = record.get("sandbox")
        tool = record.get("tool")
        return name is None or name in (sandbox, tool) or (tool is None and sandbox in homes)

    records = log_file.follow(paths, count, wanted) if follow else log_file.latest(paths, count, wanted)
    for record in records:
        click.echo(json.dumps(record) if as_json else log_view.describe(record))
    if not records:
        click.echo(f"Nothing is logged for {name + ' in ' if name else ''}{project}.", err=True)
