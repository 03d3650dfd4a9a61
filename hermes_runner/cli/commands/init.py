"""`hermes init`."""

import click

from hermes_runner.cli import next_steps, options
from hermes_runner.config import reader
from hermes_runner.text.printable import printable


@click.command("init")
@click.argument("folder", required=False, type=click.Path(file_okay=False))
@options.project_for_all
def command(folder: str | None) -> None:
    """Write a small working project, here or in FOLDER. It overwrites nothing.

    \b
    Examples:
      hermes init
      hermes init my-tools
    """
    from hermes_runner import installation
    from hermes_runner.authoring import scaffold

    if folder and "project" in options.given():
        raise click.UsageError("FOLDER and --project both say where the project goes. Give one.")
    project = reader.locate_project(folder or options.given().get("project"))
    changes = scaffold.init(project)
    next_steps.show_changes(changes)
    commands = [next_steps.hermes("tools", "new", "my_tool")]
    if changes.get(f"tools/{scaffold.EXAMPLE_TOOL}.py") is scaffold.FileChange.CREATED:
        commands.insert(0, next_steps.call(scaffold.DEFAULT_TOOLSET, scaffold.EXAMPLE_TOOL, name="world"))
    next_steps.show_commands(project, *commands, installation.pytest_command())
    click.echo("\nThe tests need hermes-runner in pytest's environment. To add pytest to the runner's:")
    click.echo(printable(f"  {installation.install_command('pytest')}"))
