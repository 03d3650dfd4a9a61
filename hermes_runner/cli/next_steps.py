"""What `hermes init` and `hermes tools new` print: the files, then commands that can be pasted."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

import click

from hermes_runner.text.printable import printable


def show_changes(changes: Mapping[str, str]) -> None:
    for path, change in changes.items():
        click.echo(f"{change:8} {path}")


def show_commands(project: Path, *commands: str) -> None:
    if project != Path.cwd():
        commands = (f"cd {shlex.quote(os.path.relpath(project))}", *commands)
    click.echo("\nNext:")
    for command in commands:
        click.echo(f"  {printable(command)}")


def hermes(*arguments: str) -> str:
    """A command line under the program name that was typed, since `hermes` may be Hermes Agent's."""
    typed = click.get_current_context().find_root().info_name
    return f"{typed} {shlex.join(arguments)}"


def call(toolset: str, tool: str, **arguments: str) -> str:
    return hermes("run", "--toolset", toolset, "--call", tool, "--args", json.dumps(arguments))
