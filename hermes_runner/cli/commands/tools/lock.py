"""`hermes tools lock`."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from hermes_runner.cli import adopted, options
from hermes_runner.errors import program
from hermes_runner.project import lock_file
from hermes_runner.text.printable import printable

if TYPE_CHECKING:
    from hermes_runner.authoring.locking import Difference

_COLORS = {"+": "green", "-": "red"}


@click.command("lock")
@options.project_options
@click.option("--check", is_flag=True, help="Write nothing. Show what differs, and exit with 1 if anything does.")
def command(check: bool) -> int:
    """Pin every tool's definition, and every server's instructions and prompts, in hermes.lock.

    What then differs from its pin is not offered, and an unchanged sandbox starts only at its first call.

    \b
    Examples:
      hermes tools lock
      hermes tools lock --check
    """
    from hermes_runner.authoring import locking

    settings = options.settings()
    file = settings.project / lock_file.NAME
    exists = os.path.lexists(file)
    if check and not exists:
        click.echo(printable(f"There is no {file}. `{program()} tools lock` writes it."), err=True)
        return 1
    starts = adopted.starts(settings.project)
    old, new, failures = locking.survey(settings, supplied=starts)
    for name in sorted((starts.keys() & settings.sandboxes.keys()) - {*new, *failures}):
        options.warn(f"{name} {locking.QUOTES_FOLDER}")
    differences = list(locking.differences(old, new)) if exists else []
    show(differences)
    has_changed = not all(difference.is_unrecorded for difference in differences)
    for failure in failures.values():
        click.echo(printable(f"error: {failure}"), err=True)
    count = sum(len(pin.tools) for pin in new.values())
    tools = "1 tool" if count == 1 else f"{count} tools"
    if not check:
        locking.write(file, new)
        click.echo(f"Pinned {tools} in {lock_file.NAME}.")
    elif has_changed:
        click.echo(f"`{program()} tools lock` accepts these changes.")
    elif differences:
        click.echo(f"{tools} as pinned. Version 1 had no place for the above, and `{program()} tools lock` accepts it.")
    elif not failures:
        click.echo(f"OK: {tools} as pinned.")
        if edited := [name for name in new if name in old and old[name].code != new[name].code]:
            advice = f"it starts with the runner until you run `{program()} tools lock`"
            click.echo(printable(f"The code of {', '.join(edited[:10])} has changed, so {advice}."))
    return int(bool(failures or (check and has_changed)))


def show(differences: Iterable["Difference"]) -> None:
    for difference in differences:
        click.secho(printable(difference.title), bold=True)
        for line in difference.diff:
            click.secho(line, fg=_COLORS.get(line[0]))
