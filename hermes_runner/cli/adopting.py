"""What `hermes adopt` shows and asks. All its questions come first, so that nobody waits on an install to answer."""

import contextlib
import os
import sys
from pathlib import Path

import click

from hermes_runner.adopt import clients, record, takeover
from hermes_runner.adopt.clients import ClientFile, Server
from hermes_runner.adopt.plan import Plan
from hermes_runner.adopt.record import Adoption
from hermes_runner.adopt.survey import Adopted, Left, Survey
from hermes_runner.cli import next_steps
from hermes_runner.cli.questions import ask, say
from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.text.printable import printable


def adopt(path: Path | None, project: Path, dry_run: bool, yes: bool) -> int:
    """Returns the exit status."""
    files = [clients.identify(path)] if path else clients.usual_files(Path.cwd())
    if not files:
        raise RunnerError(
            "No client's configuration was found in your home or in this folder. "
            f"Name the file, as in `{next_steps.hermes('adopt', 'mcp.json')}`."
        )
    with contextlib.nullcontext() if dry_run else record.locked():
        run = _Run(project, dry_run, yes)
        for file in files:
            run.review(file)
        if dry_run:
            say(f"It would confine {_count(len(run.accepted), 'server')}, in {_short(project)}. Nothing was written.")
        else:
            run.carry_out()
        return run.status


class _Run:
    def __init__(self, project: Path, dry_run: bool, yes: bool) -> None:
        self._project = project
        self._survey = Survey(project)
        self._asks = not (dry_run or yes)
        self._yes = yes
        self._left: list[Left] = []
        self._declined = 0
        self.accepted: list[Plan] = []
        self.status = 0

    def review(self, file: ClientFile) -> None:
        try:
            findings = self._survey.of(file)
        except ConfigError as error:
            _complain(f"{error} It was left alone.")
            self.status = error.exit_status
            return
        click.secho(printable(f"{file.client.name}: {_short(file.path)}"), bold=True)
        if not findings:
            say("  It has no servers.")
        for finding in findings:
            match finding:
                case Adopted(server, sandbox, warning):
                    say(f"  {_title(server)} is confined already, in the sandbox {sandbox}. {warning}".rstrip())
                case Left(server, reason):
                    say(f"  {_title(server)} stays as it is. {reason}")
                    self._left.append(finding)
                case Plan():
                    self._offer(finding)
        say("")

    def _offer(self, plan: Plan) -> None:
        say(f"  {_title(plan.server)}, in the sandbox {plan.entry.sandbox}:", *(f"    {line}" for line in plan.lines))
        if self._asks and not ask("    Confine it?"):
            self._left.append(Left(plan.server, "You didn't say yes."))
            self._declined += 1
            return
        if plan.proposal.asks_for_network and not self._asks:
            say("    It gets no public network." if self._yes else "    You will be asked about the public network.")
        elif plan.proposal.asks_for_network and ask("    Its hosts aren't known. May it reach the public network?"):
            plan = plan.with_public_network()
        self.accepted.append(plan)

    def carry_out(self) -> None:
        backups, done = takeover.Backups(), []
        for number, plan in enumerate(self.accepted, 1):
            say(f"[{number}/{len(self.accepted)}] {_title(plan.server)}")
            try:
                tools = takeover.adopt(plan, backups, _show_progress)
            except RunnerError as error:
                reason = plan.explain(str(error))
                _complain(f"{_title(plan.server)} stays as it is. {reason}")
                self._left.append(Left(plan.server, f"It failed its check: {reason.splitlines()[0]}"))
                self.status = self.status or 1
            else:
                say(f"  It started confined, and lists {_count(tools, 'tool')}.")
                done.append(plan)
        self._sum_up(done, backups)

    def _sum_up(self, done: list[Plan], backups: takeover.Backups) -> None:
        if self.accepted:
            say("")
        names = ", ".join(plan.entry.sandbox for plan in done)
        say(f"Confined {_count(len(done), 'server')}: {names}." if done else "Nothing was changed.")
        if self.accepted and self._left:
            say("Not confined:")
            say(*(f"  {_title(server)} ({server.file.client.name}): {reason}" for server, reason in self._left))
        if self._declined and not done and not sys.stdin.isatty():
            say("To go on with no questions, add --yes.")
        if done:
            say(f"Their grants are in {_short(self._project / 'hermes.toml')}.")
            _show_backups(backups)
            restart = " and ".join(dict.fromkeys(plan.server.file.client.name for plan in done))
            say(f"Restart {restart} to use them. `{next_steps.hermes('adopt', '--undo')}` puts the entries back.")
        for shared in dict.fromkeys(plan.server.file.path for plan in done if plan.entry.is_shared):
            say(f"{_short(shared)} now names paths on this machine, so don't commit that change.")


def undo(path: Path | None, project: Path | None, dry_run: bool) -> int:
    """Returns the exit status."""
    status, backups, said = 0, takeover.Backups(), []
    with contextlib.nullcontext() if dry_run else record.locked():
        for adoption in record.read():
            try:
                if project is None or str(project) == adoption.project:
                    lines = _undo_one(adoption, path, None if dry_run else backups)
                    say(*lines)
                    said += lines
            except RunnerError as error:
                _complain(f"{adoption.keys[-1]} was not restored. {error}")
                status = max(status, error.exit_status)
    if not (said or status):
        say(f"No server{f' of {_short(path)}' if path else ''} is adopted, so there is nothing to undo.")
    _show_backups(backups)
    return status


def _undo_one(adoption: Adoption, chosen: Path | None, backups: takeover.Backups | None) -> list[str]:
    """Without `backups` nothing is written. Returns what to say."""
    path = chosen or Path(adoption.file)
    title = f"{adoption.keys[-1]} in {_short(path)}"
    if not (chosen or path.exists()):
        advice = f"If it has moved, run `{next_steps.hermes('adopt', '--undo', 'FILE')}`."
        return [] if adoption.is_undone else [f"{title} can't be restored, as that file is gone. {advice}"]
    file = clients.identify(path)
    is_own_file = adoption.is_of(path)
    if takeover.entries_of(adoption, file):
        lines = [f"{'Restored' if backups else 'Would restore'} {title}."]
        if takeover.has_other_command(adoption, file):
            lines.append(
                "  You have changed its command or args since. That doesn't carry over, but the backup has it."
            )
        if backups:
            takeover.restore(adoption, file, backups)
    elif is_own_file and not adoption.is_undone:
        lines = [f"{title} has since been removed or pointed elsewhere, and stays so."]
    else:
        return []
    is_still_used = not is_own_file and os.path.exists(adoption.file)  # What was restored is a copy.
    if backups and not (is_still_used or adoption.is_undone):
        lines += (f"  {note}" for note in takeover.retire(adoption))
    return lines


def _show_backups(backups: takeover.Backups) -> None:
    say(*(f"{_short(path)} is backed up as {_short(backup)}." for path, backup in backups.made.items()))


def _show_progress(line: str) -> None:
    if line.strip():
        click.echo(printable(f"  {line}"), err=True)


def _complain(message: str) -> None:
    first, *rest = printable(message).splitlines()
    click.echo("\n  ".join([f"error: {first}", *rest]), err=True)


def _title(server: Server) -> str:
    return f"{server.name} (for {_short(server.folder)})" if server.folder and not server.file.folder else server.name


def _short(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if Path.home() in path.parents else str(path)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
