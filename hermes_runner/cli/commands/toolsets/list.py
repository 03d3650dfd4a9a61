"""`hermes toolsets list`."""

import click

from hermes_runner.cli import options
from hermes_runner.loading import inspection
from hermes_runner.text import display
from hermes_runner.text.display import plain


@click.command("list")
@options.project_options
def command() -> None:
    """List the toolsets, each with all the tools that it comes to.

    \b
    Example:
      hermes toolsets list
    """
    graph = inspection.read_graph(options.settings())
    table = display.table("Toolset", "Description", "Includes", "Tools")
    tools_of = graph.tools_of_each()
    for name, toolset in sorted(graph.toolsets.items()):
        includes, tools = (", ".join(names) or "-" for names in (toolset.includes, tools_of[name]))
        table.add_row(plain(name, "bold"), plain(toolset.description), plain(includes), plain(tools))
    display.show(table)
    for problem in graph.resolve(["all"]).problems:
        options.warn(str(problem))
