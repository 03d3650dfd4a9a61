"""`hermes tools learn`."""

import json
import sys
from collections.abc import Callable, Sequence

import click

from hermes_runner.authoring.learning import evidence, proposals, refusals, trial
from hermes_runner.authoring.learning.evidence import Evidence
from hermes_runner.authoring.learning.proposals import KeyChange, Proposal, Selection
from hermes_runner.authoring.learning.trial import Trial
from hermes_runner.calls.caller import Approver
from hermes_runner.cli import adopted, approval_prompt, completion, options, output
from hermes_runner.cli.arguments import read_arguments
from hermes_runner.cli.commands.tools.show import not_found_error
from hermes_runner.cli.questions import ask, say
from hermes_runner.hints.grant_hints import attempt, table
from hermes_runner.results.outcome import ErrorType, dumps
from hermes_runner.text.printable import printable

_MOST_LISTED = 20


@click.command("learn")
@click.argument("name", required=False, shell_complete=completion.tools)
@click.option("--args", "arguments", metavar="JSON", help="Its arguments: JSON, @FILE, or - for standard input.")
@click.option("--sandbox", metavar="NAME", help="Run nothing, and go by the refusals in this sandbox's log.")
@click.option("--json", "as_json", is_flag=True, help="Ask and write nothing. Print the grants and the result.")
@options.project_options
def command(name: str | None, arguments: str | None, sandbox: str | None, as_json: bool) -> None:
    """Run one call confined, show what it was refused, and offer each grant.

    Those that you accept are written into hermes.toml. The call runs again only if you say so.

    \b
    Examples:
      hermes tools learn ticket_search --args '{"query": "printer"}'
      hermes tools learn --sandbox github
    """
    if sandbox is not None:
        if name or arguments:
            raise click.UsageError("--sandbox runs no call, so it takes no tool's name and no --args.")
        _learn_from_log(sandbox, as_json)
    elif name is None:
        raise click.UsageError("Name the tool to call, or give --sandbox NAME to go by that sandbox's log.")
    elif as_json:
        _print_json(name, read_arguments(arguments))
    else:
        _converse(name, read_arguments(arguments))


def _learn_from_log(sandbox: str, as_json: bool) -> None:
    adopted.choose_project(sandbox)
    logged = evidence.from_log(options.settings(), sandbox)
    out = output.reserve_stdout() if as_json else sys.stdout
    say(f"From the log of {table('sandbox', sandbox)} in {logged.settings.file}:")
    selection, has_proposed = _review(logged, (lambda _: True) if as_json else _Questions().wants)
    if not has_proposed:
        say(f"The log shows nothing more that {sandbox} needs. Use the tool that failed, and then try this again.")
    if as_json:
        print(dumps({"sandbox": sandbox, "grants": selection.grants}), file=out, flush=True)
    elif selection.changes:
        _write(logged, selection)
        say("It has them from its next start, so restart it in its client.")


def _print_json(name: str, arguments: str | None) -> None:
    out = output.reserve_stdout()  # The readable report then goes to standard error.
    tried = _run(name, arguments, None)
    selection = _review_call(tried, lambda _: True)
    # The result is JSON already, and parsing it would round its numbers.
    fields = f'"sandbox": {dumps(tried.evidence.sandbox)}, "grants": {dumps(selection.grants)}'
    output.show_outcome(tried.outcome._replace(result=f'{{{fields}, "result": {tried.outcome.text.strip()}}}'), out)


def _converse(name: str, arguments: str | None) -> None:
    questions = _Questions()
    while True:
        tried = _run(name, arguments, approval_prompt.approver())
        output.show_outcome(tried.outcome._replace(result=printable(tried.outcome.text)), sys.stdout)
        selection = _review_call(tried, questions.wants)
        if not selection.changes:
            return
        _write(tried.evidence, selection)
        if not ask("Run the call again, with these grants?"):
            return


def _run(name: str, arguments: str | None, approve: Approver | None) -> Trial:
    try:
        return trial.run(options.settings(), name, arguments, approve)
    except trial.NoSandboxError as error:
        raise not_found_error(name, error.catalog) from None


def _write(learnt: Evidence, selection: Selection) -> None:
    from hermes_runner.authoring.learning import config_edit

    file, sandbox = learnt.settings.file, learnt.sandbox
    config_edit.write(file, sandbox, selection.changes, selection.grants)
    say("", f"Wrote {', '.join(selection.grants)} under {table('sandbox', sandbox)} in {file}.")


def _review_call(tried: Trial, wants: Callable[[Proposal], bool]) -> Selection:
    selection, has_proposed = _review(tried.evidence, wants)
    if tried.outcome.label == ErrorType.NOT_APPROVED:
        say("", "The call didn't run, so nothing was learnt of it. Approve it at a terminal, without --json.")
    elif not has_proposed and tried.outcome.failed:
        say("", "The call failed, but nothing that it likely needed was refused.")
    elif not has_proposed:
        say("", "The call needs no more grants.")
    return selection


def _review(learnt: Evidence, wants: Callable[[Proposal], bool]) -> tuple[Selection, bool]:
    """The grants that are wanted, and whether anything was refused that matters."""
    refused = refusals.separate(learnt)
    if refused.harmless:
        say("", "Harmless probes, which need no grant:", *_listed(list(map(attempt, refused.harmless))))
    selection = Selection(learnt)
    proposed = proposals.propose(learnt, refused.needed)
    for proposal in proposed:
        if any(change.key in ("env", "network") for change in proposal.changes) and selection.covers(proposal):
            continue  # it was listed with the secret that took its place
        say("", "It was refused when it tried to:", *_listed(proposal.attempts))
        if selection.covers(proposal):
            say("A grant above allows that too.")
            continue
        objection = selection.objection(proposal) if proposal.changes else ""
        if objection:
            say(f"No grant is suggested, because the runner wouldn't start with it: {objection}")
            continue
        if proposal.note:
            say(proposal.note)
        if proposal.changes and wants(proposal):
            selection.accept(proposal)
    return selection, bool(proposed)


class _Questions:
    """A grant that was declined isn't asked about again."""

    def __init__(self) -> None:
        self._declined: set[tuple[KeyChange, ...]] = set()

    def wants(self, proposal: Proposal) -> bool:
        grant = " and ".join(map(_in_words, proposal.changes))
        if proposal.changes in self._declined:
            say(f"You declined {grant}.")
            return False
        if ask(f"Grant {grant}?"):
            return True
        self._declined.add(proposal.changes)
        return False


def _in_words(change: KeyChange) -> str:
    if change.variable:
        return f"{change.key} = {{ {change.variable} = {json.dumps(change.added, ensure_ascii=False)} }}"
    if change.removed and not change.added:
        return f"take {', '.join(change.removed)} out of {change.key}"
    value = change.added if change.value is None else change.value
    words = f"{change.key} = {json.dumps(value, ensure_ascii=False)}"
    return f"{words} in place of {', '.join(change.removed)}" if change.removed else words


def _listed(attempts: Sequence[str]) -> list[str]:
    lines = [f"  {words}" for words in attempts[:_MOST_LISTED]]
    if len(attempts) > _MOST_LISTED:
        lines.append(f"  and {len(attempts) - _MOST_LISTED} more")
    return lines
