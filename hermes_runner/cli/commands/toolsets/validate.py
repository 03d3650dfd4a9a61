"""`hermes toolsets validate`."""

import json

import click

from hermes_runner.catalog.diagnostics import Kind, Problem
from hermes_runner.cli import completion, options
from hermes_runner.errors import ConfigError
from hermes_runner.loading import inspection
from hermes_runner.text.printable import printable


@click.command("validate")
@click.argument("name", required=False, shell_complete=completion.toolsets)
@options.project_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for CI.")
def command(name: str | None, as_json: bool) -> int:
    """Load every tool file, and report each mistake with its fix. Exits with 1 if there is one.

    \b
    Examples:
      hermes toolsets validate
      hermes toolsets validate text_processing --json
    """
    try:
        catalog = inspection.examine(options.settings(), name)
        # A built-in tool that lacks its extra is no fault of the project, and matters only to a toolset that has it.
        problems = [problem for problem in catalog.problems if name or not problem.expected]
        tools = sorted(catalog.tools)
        status = 0
    except ConfigError as error:
        if not as_json:
            raise
        problems = [Problem(Kind.CONFIGURATION, line) for line in str(error).splitlines()]
        tools = []
        status = error.exit_status
    errors = sum(problem.is_error for problem in problems)
    if as_json:
        listed = [
            {"severity": _severity(problem), "kind": problem.kind, "message": problem.message, "fix": problem.fix}
            for problem in problems
        ]
        click.echo(json.dumps({"ok": not errors, "tools": tools, "problems": listed}, indent=2))
    else:
        for problem in problems:
            label = click.style(_severity(problem), fg="red" if problem.is_error else "yellow")
            click.echo(f"{label}: {printable(str(problem))}")
        click.echo(f"{_count(errors, 'error')}." if errors else f"OK: {_count(len(tools), 'tool')}.")
    return status or int(errors > 0)


def _severity(problem: Problem) -> str:
    return "error" if problem.is_error else "warning"


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
