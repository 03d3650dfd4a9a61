"""Options that several commands share, and the settings or `Runner` that they come to."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hermes_runner.cli import completion, next_steps
from hermes_runner.config import reader
from hermes_runner.config.settings import Settings
from hermes_runner.text.printable import printable

if TYPE_CHECKING:
    from hermes_runner.runner import Runner

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


def given(ctx: click.Context | None = None) -> dict[str, Any]:
    """The shared options' values, under the names of `Runner`'s keywords. Those that weren't given are left out."""
    values: dict[str, Any] = (ctx or click.get_current_context()).meta.setdefault(completion.GIVEN, {})
    return values


def _shared(*declarations: str, **attributes: Any) -> Callable[[Decorated], Decorated]:
    def keep(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
        if value not in (None, ()):
            given(ctx)[str(parameter.name)] = value

    return click.option(*declarations, callback=keep, expose_value=False, **attributes)


def project_for_all(command: Decorated) -> Decorated:
    folder = click.Path(file_okay=False)
    return _shared("--project", type=folder, metavar="DIR", help="Default: $HERMES_PROJECT, else here.")(command)


def project_options(command: Decorated) -> Decorated:
    """Add the options that `settings` reads."""
    modes = click.Choice(["strict", "best-effort"])
    command = _shared("--confinement", type=modes, help="best-effort runs with whatever the kernel has.")(command)
    command = _shared("--config", type=click.Path(dir_okay=False), help="Use this in place of hermes.toml.")(command)
    return project_for_all(command)


def workspace_option(command: Decorated) -> Decorated:
    folder, help = click.Path(file_okay=False), "The folder that tools work in. Default: workspace under [runner]."
    return _shared("--workspace", type=folder, metavar="DIR", help=help)(command)


def runner_options(command: Decorated) -> Decorated:
    """Add the options that `open_runner` reads."""
    command = workspace_option(project_options(command))
    for option in (
        _shared("--ray", metavar="ADDRESS", help="Run the workers on this Ray cluster."),
        _shared("--memory", metavar="SIZE", help="Memory for each worker, such as 512MB."),
        _shared("--cpu", metavar="TIME", help="CPU time for each call."),
        _shared("--timeout", metavar="TIME", help="Wall-clock time for each call, such as 30s."),
        _shared("--code-mode", is_flag=True, default=None, help="Offer only Python, which can call the chosen tools."),
        _shared("--reload", is_flag=True, default=None, help="Pick up edits to tools and toolsets."),
        _shared("--isolate/--no-isolate", default=None, help="Isolation is the default. Turn it off for a debugger."),
        _shared(
            "--toolset",
            "-t",
            "toolsets",
            multiple=True,
            metavar="NAME",
            shell_complete=completion.toolsets,
            help="Repeats, and takes commas.",
        ),
    ):
        command = option(command)
    return command


def settings() -> Settings:
    chosen = given()
    return reader.load(chosen.get("project"), chosen.get("config"), confinement=chosen.get("confinement"))


def open_runner(patience: float | None = None) -> "Runner":
    """Open the runner, which is closed when the command ends."""
    from hermes_runner.runner import Runner

    if not any(name.strip(", ") for name in given().get("toolsets", ())):
        listing = next_steps.hermes("toolsets", "list")
        raise click.UsageError(f"Choose the tools to offer with --toolset NAME. `{listing}` has the names.")
    if given().get("isolate") is False:
        warn("--no-isolate runs tools inside this process, with no sandbox and no limits.")
    return click.get_current_context().with_resource(Runner(**given(), on_warning=warn, patience=patience))


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)
