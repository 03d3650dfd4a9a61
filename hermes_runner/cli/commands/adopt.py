"""`hermes adopt`."""

import os
from pathlib import Path

import click

from hermes_runner.cli import options


@click.command("adopt")
@click.argument("file", required=False, type=click.Path(dir_okay=False))
@click.option(
    "--project",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Where the sandboxes are written. Default: hermes-runner in $XDG_CONFIG_HOME or ~/.config.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be done, and write nothing.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing. An unknown server then gets no public network.")
@click.option("--undo", is_flag=True, help="Put back the entries as they were.")
def command(file: str | None, project: str | None, dry_run: bool, yes: bool, undo: bool) -> int:
    """Confine the MCP servers in a client's configuration.

    With no FILE it finds those of Claude Code, Claude Desktop, Cursor, VS Code, Codex and Hermes Agent, in your home
    and in this folder. Each server is shown with what it will be allowed. Its entry changes only once it has been
    installed and has started in its sandbox.

    \b
    Examples:
      hermes adopt
      hermes adopt .mcp.json --dry-run
      hermes adopt --undo
    """
    from hermes_runner.cli import adopting

    path = Path(os.path.abspath(os.path.expanduser(file))) if file else None
    chosen = project or options.given().get("project")
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "hermes-runner")
    folder = Path(os.path.realpath(os.path.expanduser(chosen or usual)))
    if undo:
        return adopting.undo(path, folder if chosen else None, dry_run)
    return adopting.adopt(path, folder, dry_run, yes)
