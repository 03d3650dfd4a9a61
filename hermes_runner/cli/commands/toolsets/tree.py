"""`hermes toolsets tree`."""

import click

from hermes_runner.catalog import toolset_tree
from hermes_runner.cli import completion, options
from hermes_runner.loading import inspection


@click.command("tree")
@click.argument("name", required=False, shell_complete=completion.toolsets)
@options.project_options
def command(name: str | None) -> None:
    """Draw a toolset with its includes and tools, or every toolset.

    \b
    Example:
      hermes toolsets tree text_processing
    """
    toolset_tree.print_tree(inspection.read_graph(options.settings(), name), name)
