"""Finds the command, and turns whatever ends it into an exit status."""

import importlib
import io
import os
import sys
from types import ModuleType

import click

from hermes_runner import __version__
from hermes_runner.cli import commands, options
from hermes_runner.errors import RunnerError
from hermes_runner.printable import printable


class FolderGroup(click.Group):
    """Its commands are a package's modules, each with a `command`. Only the one that runs is imported."""

    def __init__(self, package: ModuleType) -> None:
        super().__init__(package.__name__.rpartition(".")[2], help=package.__doc__)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = os.listdir(self._package.__path__[0])
        return sorted(stem for name in names if (stem := name.removesuffix(".py")).isalpha())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{self._package.__name__}.{cmd_name}")
        found: click.Command = FolderGroup(module) if hasattr(module, "__path__") else module.command
        return found


def root() -> click.Command:
    group = FolderGroup(commands)
    group.context_settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    return click.version_option(__version__, message="hermes-runner %(version)s")(options.project_for_all(group))


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # JSON is UTF-8 whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return int(root().main(standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except RunnerError as error:
        for line in printable(str(error)).splitlines():
            click.echo(f"error: {line}", err=True)
        return error.exit_status
    except click.Abort:
        return 130
