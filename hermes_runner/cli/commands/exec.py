"""`hermes exec`."""

import contextlib

import click

from hermes_runner.cli import options
from hermes_runner.config import reader
from hermes_runner.text.printable import printable


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--sandbox", required=True, metavar="NAME", help="A sandbox of the project, or any [sandbox.NAME].")
@click.option("--timeout", metavar="TIME", help="Wall-clock time, such as 30s. Default: no limit.")
@click.option("--cpu", metavar="TIME", help="CPU time. Default: no limit.")
@click.option("--memory", metavar="SIZE", help="Memory, such as 512MB. Default: the sandbox's.")
@options.workspace_option
@options.project_options
@click.argument("words", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
def command(sandbox: str, words: tuple[str, ...], **limits: str | None) -> int:
    """Run any command under a sandbox's grants and limits.

    Its streams, signals and exit status pass through, and at a terminal it gets one of its own. The status is 124
    after a timeout, 125 if the sandbox failed or ended it for another limit, 126 if it can't be run, and 127 if it
    isn't found.

    \b
    Example:
      hermes exec --sandbox terminal --workspace . -- bash
    """
    from hermes_runner import exec
    from hermes_runner.cli.relay import StreamRelay

    given = options.given()
    overrides = {"confinement": given.get("confinement"), "workspace": reader.chosen_folder(given.get("workspace"))}
    settings = reader.load(given.get("project"), given.get("config"), **overrides, **limits)
    relay = StreamRelay()

    def warn(message: str) -> None:
        with relay.paused():
            options.warn(message)

    try:
        with relay.running():
            ending = exec.run(settings, sandbox, words, relay.far_ends, warn)
    finally:
        relay.finish()
    for failure in ending.explain(relay.last_errors.decode(errors="replace")):
        click.echo(printable(f"error: {failure.message}"), err=True)
        if failure.hint:
            click.echo(printable(f"hint: {failure.hint}"), err=True)
    if relay.write_error:
        with contextlib.suppress(OSError):  # it may be standard error that failed
            click.echo(f"error: The command's output can't be written: {relay.write_error.strerror}.", err=True)
        return ending.status or 1
    return ending.status
