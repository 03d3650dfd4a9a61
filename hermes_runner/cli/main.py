"""Finds the command, and turns whatever ends it into an exit status."""

import errno
import importlib
import io
import os
import re
import sys
from types import ModuleType

import click

from hermes_runner import __version__
from hermes_runner.cli import commands, options
from hermes_runner.errors import RunnerError, did_you_mean, program
from hermes_runner.text.printable import printable


class FolderGroup(click.Group):
    """Its commands are a package's modules, each with a `command`. Only the one that runs is imported."""

    def __init__(self, package: ModuleType) -> None:
        super().__init__(package.__name__.rpartition(".")[2], help=_with_our_name(package.__doc__))
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        stems = (name.removesuffix(".py") for name in os.listdir(self._package.__path__[0]))
        return sorted(stem for stem in stems if stem.isalpha())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{self._package.__name__}.{cmd_name}")
        found: click.Command = FolderGroup(module) if hasattr(module, "__path__") else module.command
        found.help = _with_our_name(found.help)
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """click suggests only among commands that are already imported."""
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            advice = did_you_mean(args[0], names)
            if advice:
                ctx.fail(f"No such command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)


def _with_our_name(help_text: str | None) -> str:
    """An example must run as it is shown."""
    return re.sub(r"(?m)^( +)hermes ", rf"\1{program()} ", help_text or "")


def root() -> click.Command:
    group = FolderGroup(commands)
    group.context_settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    group.epilog = _completion_help(program())
    return click.version_option(__version__, message="hermes-runner %(version)s")(options.project_for_all(group))


def _completion_help(name: str) -> str:
    variable = f"_{name.upper().replace('-', '_')}_COMPLETE"
    return (
        "\b\nFor completion, put one of these in the shell's start-up file:\n"
        f'  eval "$({variable}=bash_source {name})"\n'
        f'  eval "$({variable}=zsh_source {name})"\n'
        f"  {variable}=fish_source {name} | source"
    )


def _restart_in_utf8() -> None:
    """Workers and hermes.toml spell paths in UTF-8, so this process must too. Python settles that as it starts."""
    typed = [os.fsencode(word) for word in sys.orig_argv[1:]]
    # Otherwise the terminal really isn't UTF-8.
    if all(word.decode(errors="ignore").encode() == word for word in typed):
        from hermes_sandbox.parent import launcher

        while launcher.head_start:
            launcher.head_start.pop().close()
        os.execv(sys.executable, [sys.executable, "-Xutf8", *sys.orig_argv[1:]])


def main() -> int:
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        _restart_in_utf8()
    if sys.stdin is None:  # it was closed, so descriptor 0 is by now something of our own
        sys.stdin = open(os.devnull)  # noqa: SIM115 - for the life of the process
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # JSON is UTF-8 whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    name = program() if os.path.basename(sys.argv[0]) == "hermes" else None
    try:
        return int(root().main(prog_name=name, standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except RunnerError as error:
        for line in printable(str(error)).splitlines():
            click.echo(f"error: {line}", err=True)
        return error.exit_status
    except click.Abort:
        return 130
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        click.echo(f"error: {error.filename or 'The output'} can't be written: {error.strerror}.", err=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python would otherwise flush it again as it exits.
        return 1
