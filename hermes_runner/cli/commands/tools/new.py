"""`hermes tools new`."""

import click

from hermes_runner.cli import completion, next_steps, options


@click.command("new")
@click.argument("name")
@click.option(
    "--toolset",
    "-t",
    metavar="NAME",
    shell_complete=completion.toolsets,
    help="Its toolset, made if need be. Default: my_tools.",
)
@options.project_options
def command(name: str, toolset: str | None) -> None:
    """Write a typed function as a tool, and its test.

    If toolsets.py or a built-in defines the toolset, the tool is listed in toolsets.py too.

    \b
    Example:
      hermes tools new ticket_search --toolset support
    """
    from hermes_runner import installation
    from hermes_runner.authoring import scaffold

    settings = options.settings()
    if toolset is None:
        toolset = scaffold.DEFAULT_TOOLSET
    made = scaffold.new_tool(settings, name, toolset)
    next_steps.show_changes(made.changes)
    if made.replaces_builtin:
        click.echo(f"\nIn this project, tools/{name}.py replaces the built-in {name}, and has none of its grants.")
    next_steps.show_commands(
        settings.project, next_steps.call(toolset, name, text="hello"), installation.pytest_command()
    )
