"""`hermes tools sync`."""

import click

from hermes_runner.cli import adopted, options
from hermes_runner.cli.commands.tools import lock
from hermes_runner.config.settings import Settings
from hermes_runner.errors import RunnerError, program
from hermes_runner.project import lock_file, state
from hermes_runner.text.printable import printable


@click.command("sync")
@options.project_options
@click.option("--upgrade", is_flag=True, help="Take the newest versions allowed, even where no header has changed.")
def command(upgrade: bool) -> int:
    """Install the packages in each PEP 723 header, or uvx or npx command, for its sandbox alone.

    No package's code runs unconfined: a header gets only wheels, and a server that must be built is built in a
    sandbox. The settings of uv, pip and npm say from where: the project's, such as .npmrc, and your own.

    Each server that hermes.lock doesn't have is then started, confined, and pinned there. A pin is never changed.

    \b
    Example:
      hermes tools sync
    """
    from hermes_runner.authoring import packages

    settings = options.settings()
    own_state, trouble = state.writable()
    if trouble:
        options.warn(trouble)
    results = {}
    for synced in packages.sync(settings, own_state, upgrade, _say):
        results[synced.sandbox] = synced.result
        if synced.result is packages.InstallResult.FAILED:
            stop = "" if synced.detail.endswith("?") else "."
            _say(f"error: {synced.detail}{stop} The sandbox keeps the packages that it had.")
        else:
            click.echo(printable(f"{synced.sandbox}: {synced.result} ({synced.detail})"))
    servers = [name for name, section in settings.sandboxes.items() if section.get("command")]
    ready = [name for name in servers if results.get(name) is not packages.InstallResult.FAILED]
    try:
        _pin(settings, ready, [name for name in ready if results.get(name) is packages.InstallResult.INSTALLED])
    except RunnerError as error:  # The packages are there, which is all that an image's build may be able to do.
        options.warn(f"No server was pinned: {error}")
    if not results and not servers:
        click.echo(
            'No tool file declares packages. A header that does:\n\n# /// script\n# dependencies = ["requests"]\n# ///'
        )
    return int(packages.InstallResult.FAILED in results.values())


def _pin(settings: Settings, servers: list[str], installed: list[str]) -> None:
    """Pin the servers that have no pin, and show how those that were just installed differ from theirs."""
    pinned = lock_file.read(settings.project) if servers else {}
    supplied = adopted.starts(settings.project) if servers else {}
    # Adoption leaves a server unpinned only where its tools may depend on what its client alone knows.
    due = [name for name in servers if (name in installed if name in pinned else name not in supplied)]
    if not due:
        return
    from hermes_runner.authoring import locking

    old, new, failures = locking.survey(settings, due, supplied)
    for name, failure in failures.items():
        options.warn(f"{name} is {'not checked against its pin' if name in old else 'not pinned'}. {failure}")
    if first := {name: pin for name, pin in new.items() if name not in old}:
        locking.update(settings.project, first)
    for name, pin in sorted(first.items()):
        count = len(pin.tools)
        click.echo(printable(f"{name}: pinned ({count} {'tool' if count == 1 else 'tools'})"))
        config = settings.config_for(name, builtin=False)
        if unset := [each for each in (*config.env, *config.secrets) if not settings.variable(each)]:
            advice = f"If it offers more with them, set them and run `{program()} tools lock`."
            options.warn(f"{name} was pinned without these variables: {', '.join(unset)}. {advice}")
    if differences := list(locking.differences(old, {name: new[name] for name in old if name in new})):
        lock.show(differences)
        options.warn(f"What differs from {lock_file.NAME} is withheld until `{program()} tools lock` accepts it.")


def _say(line: str) -> None:
    click.echo(printable(line), err=True)
