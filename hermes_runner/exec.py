"""`hermes exec`: one command as the only call of an ordinary worker, so that limits, status and the log all apply."""

import contextlib
import os
import re
import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic

from hermes_runner.backends.local import LocalBackend
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError, RunnerError, did_you_mean
from hermes_runner.hints import grant_hints
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.loading.builder import Builder
from hermes_runner.loading.runtime import Runtime
from hermes_runner.project.command import surroundings
from hermes_runner.project.command.installers import CommandError, MissingProgramError
from hermes_runner.project.layout import is_sandbox_name
from hermes_runner.project.scan import Claims
from hermes_runner.protocol import setups
from hermes_runner.results.outcome import Failure, Outcome
from hermes_runner.sources.command import Command, launching
from hermes_runner.sources.source import Source
from hermes_runner.telemetry.call_record import CallRecord
from hermes_sandbox.faults import Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.parent import blame, waiting
from hermes_sandbox.parent.call import Call, Reply
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.platform import processes
from hermes_sandbox.policy import Limits, Program
from hermes_sandbox.system import system_paths

TIMED_OUT, SANDBOX_FAILED, NOT_RUNNABLE = 124, 125, 126  # These are timeout(1)'s statuses.

_NEVER = 100 * 365 * 86400.0  # Neither JSON nor the sums of CPU budgets can hold infinity.
_MOST_DENIALS, _MOST_SHOWN = 500, 5
_SELDOM_IN_PASSING = (Action.NETWORK, Action.SUBPROCESS)  # unlike files, of which programs try many and do without


@dataclass
class CommandExit:
    """How a command ended, and what its keeper saw."""

    program: str
    messages: ErrorMessages
    limits: Limits
    exit_code: int = 0  # negative for a signal
    fault: Fault | None = None
    denials: dict[Denial, None] = field(default_factory=dict)
    refused_process: bool = False

    @property
    def status(self) -> int:
        if self.fault is None:
            return self.exit_code if self.exit_code >= 0 else 128 - self.exit_code
        if self.fault.cause is Cause.TIMEOUT and not self.fault.loading:
            return TIMED_OUT
        return NOT_RUNNABLE if self.fault.cause is Cause.REJECTED else SANDBOX_FAILED

    def explain(self, errors: str = "") -> list[Failure]:
        """What the sandbox had to do with a failure, if there is evidence. `errors` is what the command last said."""
        faults = [self.fault] if self.fault else []
        if self.exit_code:
            faults += self._blamed(errors)
        return [self._failure(fault) for fault in faults[:_MOST_SHOWN]]

    def _blamed(self, errors: str) -> Iterator[Fault]:
        if self.exit_code == -signal.SIGXFSZ:
            yield Fault(Cause.DISK)
        if self.refused_process:
            yield Fault(Cause.PROCESSES)
        for denial in self.denials:
            if denial.action in _SELDOM_IN_PASSING or blame.is_behind(denial, errors):
                yield Fault(Cause.DENIED, culprit=denial)

    def _failure(self, fault: Fault) -> Failure:
        failure = self.messages.failure(replace(fault, lost_state=False), self.program, self.limits)
        if fault.cause in (Cause.TIMEOUT, Cause.CPU) and not fault.loading:
            return replace(failure, hint="")  # it would name a tool's section, and this limit was asked for
        return failure


def run(
    settings: Settings, name: str, command: Sequence[str], lent: tuple[int, ...], warn: Callable[[str], None]
) -> CommandExit:
    """Returns once all that it started has ended. `lent` is the command's three streams, and a pipe of signals."""
    with contextlib.closing(Runtime(settings, [], warn, LocalBackend)) as runtime:
        sandbox = build(runtime, name, command, lent, warn)
        if settings.needs_approval(name):
            section = grant_hints.table("sandbox", name)
            warn(f"approve in {section} is for tools. Nothing that this command does is asked about.")
        runtime.current.adopt(Catalog(settings, [], sandboxes={name: sandbox}))
        runtime.warn_of_missing_paths(runtime.catalog)
        ending = CommandExit(os.path.basename(command[0]), sandbox.messages, _limits(settings, name))
        record = CallRecord(ending.program)
        record.sandbox = sandbox
        record.arguments = shlex.join(command[1:]) if settings.runner.log_arguments else ""
        assert isinstance(runtime.backend, LocalBackend)
        try:
            waiting.run(sandbox.pool.load())
            unenforced = sandbox.pool.confinement.missing if sandbox.pool.confinement else ()
            if unenforced:
                warn(f"Confinement is best-effort, and here goes without {', '.join(unenforced)}.")
            ending.exit_code = _exit_code(waiting.run(_call(sandbox, ending, runtime.backend.supervisor)).result())
        except FaultError as error:
            ending.fault = error.fault
        runtime.recorder.called(record, _outcome(ending))
    return ending


def _limits(settings: Settings, name: str) -> Limits:
    """The usual limits on time are meant for one call, and a server would soon reach them."""
    given = {**settings.sandboxes.get(name, {}), **settings.overrides}
    return replace(settings.limits_for(name), timeout=given.get("timeout", _NEVER), cpu=given.get("cpu", _NEVER))


def _call(sandbox: Sandbox, ending: CommandExit, supervisor: Supervisor) -> waiting.Steps[Reply]:
    """A call's denials are usually logged when it is over, but this one may run for days."""
    began, workers = monotonic(), supervisor.workers()
    with contextlib.closing(sandbox.pool.call(Call(ending.program, None, ending.limits))) as steps:
        try:
            while True:
                wait = next(steps)
                workers = supervisor.workers() or workers
                _take_denials(workers, began, ending)
                yield wait
        except StopIteration as finished:
            reply: Reply = finished.value
            return reply
        finally:
            _take_denials(workers, began, ending)


def _take_denials(workers: list[Worker], began: float, ending: CommandExit) -> None:
    for worker in workers:
        worker.link.read()
        ending.refused_process = worker.link.refused_process_at > began
        for denial, time in worker.link.take_denials().items():
            masked = denial.masked(worker.policy.secrets)
            if time >= began and masked not in ending.denials:
                ending.denials[masked] = None
                worker.listener.denied(denial)
    for oldest in list(ending.denials)[:-_MOST_DENIALS]:
        del ending.denials[oldest]


def _exit_code(body: bytes) -> int:
    if not re.fullmatch(rb"-?[0-9]{1,3}", body) or not -signal.NSIG < int(body) < 256:
        raise FaultError(Fault(Cause.PROTOCOL, "its reply is not an exit status"))
    return int(body)


def _outcome(ending: CommandExit) -> Outcome:
    if ending.fault:
        return ending.explain()[0].outcome(ending.program)
    return Outcome("", None, f"it {processes.ending(ending.exit_code)}" if ending.exit_code else None)


_ENTRY = "hermes_runner.in_worker.foreground:load"
_TERMINAL_VARIABLES = ("TERM", "COLORTERM")
_TERMINAL_FILES = ("/etc/terminfo", "/etc/inputrc")


class NotRunnableError(RunnerError):
    exit_status = 126  # A shell exits with this too.


class NotFoundError(RunnerError):
    exit_status = 127


def build(
    runtime: Runtime, name: str, command: Sequence[str], lent: tuple[int, ...], warn: Callable[[str], None]
) -> Sandbox:
    """Raises RunnerError."""
    settings = runtime.catalog.settings
    builder = runtime.new_builder(settings)
    usual = builder.build(builder.sources.get(name) or _bare_section(builder, name))
    try:
        setup, readable = launching(name, command, usual.config, builder.site, by_hand=True)
    except CommandError as error:
        kind = NotFoundError if isinstance(error, MissingProgramError) else NotRunnableError
        raise kind(f"The command can't be run: {error}.") from None

    variables, at_terminal = dict(usual.policy.env), os.isatty(lent[0])
    if at_terminal:
        variables = {key: os.environ[key] for key in _TERMINAL_VARIABLES if key in os.environ} | variables
        readable += [path for path in _TERMINAL_FILES if os.path.exists(path) and not os.path.islink(path)]
    if "PATH" not in variables:
        reach = (*usual.policy.read, *usual.policy.write, *readable)
        if usual.policy.has_shell:
            reach += tuple({os.path.dirname(path) for path in system_paths.commands_beside_python()})
        setup = setup._replace(bin_folders=surroundings.search_path(setup.bin_folders, reach))
        if at_terminal and usual.policy.subprocess:
            for users, found in surroundings.replaced_programs(setup.bin_folders, reach):
                advice = f"To keep yours, add where it is installed to read in {grant_hints.table('sandbox', name)}."
                warn(f"The sandbox can't read {users}, and finds {found}. {advice}")
    may_run_git = usual.policy.subprocess or os.path.basename(command[0]) == "git"
    identity = surroundings.git_identity(usual.policy.cwd or "/") if may_run_git else {}

    program = Program(_ENTRY, setups.of(setup, setups.ExecSetup(identity)), lent)
    policy = replace(
        usual.policy,
        read=(*usual.policy.read, *readable),
        env=variables,
        one_program=True,
        watch=True,  # only the keeper can see what another program is refused
        workers=1,
        concurrency=1,
        fresh=False,  # its home is still a temporary one
        server=False,  # A server's calls run in threads, and only the main one can pass signals on.
        exclusive=False,
    )
    pool = runtime.backend.prepare(settings, [])(name, policy, program, runtime.recorder.listener(usual.messages))
    spec = replace(usual.spec, policy=policy, program=program)
    return replace(usual, spec=spec, pool=pool, manifest_pool=pool, pin=None)


def _bare_section(builder: Builder, name: str) -> Source:
    """It has no tools, so nothing has checked its grants yet."""
    settings = builder.settings
    if name not in settings.sandboxes:
        advice = f"Add {grant_hints.table('sandbox', name)} to {settings.file}, with any grants under it."
        advice = did_you_mean(name, {*builder.sources, *settings.sandboxes}, otherwise=advice)
        raise ConfigError(f"There is no sandbox {name!r}. {advice}")
    if not is_sandbox_name(name):
        raise ConfigError(f"{settings.file}: {name!r} can't name a sandbox. Use letters, digits, _ and -.")
    source = Command(name, settings.file, Claims())
    builder.guard.check({**builder.configs, name: source.config(settings)})
    return source
