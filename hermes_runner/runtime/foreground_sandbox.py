"""A project's sandbox, changed as little as it takes to run the command of `hermes exec`."""

from collections.abc import Sequence
from dataclasses import replace

from hermes_runner.catalog import grant_hints
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.errors import ConfigError, RunnerError, did_you_mean
from hermes_runner.project import grants, python_path
from hermes_runner.project.command import launch
from hermes_runner.project.command.installers import CommandError, MissingProgramError
from hermes_runner.project.discovery import Origin, Source, is_sandbox_name
from hermes_runner.project.scan import Claims
from hermes_runner.runtime import command_setup
from hermes_runner.runtime.builder import Builder
from hermes_runner.runtime.dispatcher import Dispatcher
from hermes_sandbox.policy import Program

_ENTRY = "hermes_runner.in_worker.foreground:load"


class NotRunnableError(RunnerError):
    exit_status = 126  # as a shell has it


class NotFoundError(RunnerError):
    exit_status = 127


def build(dispatcher: Dispatcher, name: str, command: Sequence[str], lent: tuple[int, ...]) -> Sandbox:
    """Raises RunnerError."""
    settings = dispatcher.catalog.settings
    builder = Builder(settings, dispatcher.state, dispatcher.backend, dispatcher.recorder.listener)
    usual = builder.build(builder.sources.get(name) or _bare_section(builder, name))
    synced = dispatcher.state.packages(settings.project, name)
    try:
        found = launch.resolve(command, usual.granted, settings, builder.guard, synced, by_hand=True)
    except CommandError as error:
        kind = NotFoundError if isinstance(error, MissingProgramError) else NotRunnableError
        raise kind(f"The command can't be run: {error}.") from None

    own_code = python_path.resolve(settings, usual.granted.python_path)
    program = Program(_ENTRY, command_setup.launching(found, own_code, usual.granted), lent)
    policy = replace(
        usual.policy,
        read=(*usual.policy.read, *own_code.code, *found.readable),
        one_program=True,
        watch=True,  # only the keeper can see what another program is refused
        workers=1,
        concurrency=1,
        fresh=False,  # its home is still a temporary one
    )
    pool = dispatcher.backend.prepare(settings, [])(name, policy, program, dispatcher.recorder.listener(usual.messages))
    return replace(usual, policy=policy, program=program, pool=pool, manifest_pool=pool, pin=None)


def _bare_section(builder: Builder, name: str) -> Source:
    """It has no tools, so nothing has checked its grants yet."""
    settings = builder.settings
    if name not in settings.sandboxes:
        advice = f"Add {grant_hints.table('sandbox', name)} to {settings.file}, with any grants under it."
        advice = did_you_mean(name, {*builder.sources, *settings.sandboxes}, otherwise=advice)
        raise ConfigError(f"There is no sandbox {name!r}. {advice}")
    if not is_sandbox_name(name):
        raise ConfigError(f"{settings.file}: {name!r} can't name a sandbox. Use letters, digits, _ and -.")
    source = Source(name, Origin.COMMAND, settings.file, Claims())
    builder.guard.check({**builder.granted, name: grants.granted_to(source, settings)})
    return source
