"""`hermes tools sync`."""

import click

from hermes_runner.cli import options
from hermes_runner.project import state
from hermes_runner.text.printable import printable


@click.command("sync")
@options.project_options
@click.option("--upgrade", is_flag=True, help="Take the newest versions allowed, even where no header has changed.")
def command(upgrade: bool) -> int:
    """Install the packages in each PEP 723 header, or uvx or npx command, for its sandbox alone.

    No package's code runs unconfined: a header gets only wheels, and a server that must be built is built in a
    sandbox. The settings of uv, pip and npm say from where: the project's, such as .npmrc, and your own.

    \b
    Example:
      hermes tools sync
    """
    from hermes_runner.authoring import packages

    settings = options.settings()
    own_state, trouble = state.writable()
    if trouble:
        options.warn(trouble)
    results = []
    for synced in packages.sync(settings, own_state, upgrade, _say):
        results.append(synced.result)
        if synced.result is packages.InstallResult.FAILED:
            stop = "" if synced.detail.endswith("?") else "."
            _say(f"error: {synced.detail}{stop} The sandbox keeps the packages that it had.")
        else:
            click.echo(printable(f"{synced.sandbox}: {synced.result} ({synced.detail})"))
    if not results:
        click.echo(
            'No tool file declares packages. A header that does:\n\n# /// script\n# dependencies = ["requests"]\n# ///'
        )
    return int(packages.InstallResult.FAILED in results)


def _say(line: str) -> None:
    click.echo(printable(line), err=True)
