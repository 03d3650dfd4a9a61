"""Turns refusals into as few grants as will allow them. Every grant comes from the hints, and none from here."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hermes_runner.authoring.learning import tokens
from hermes_runner.authoring.learning.evidence import Evidence
from hermes_runner.errors import ConfigError
from hermes_runner.hints.grant_hints import MASKED_NAME, SuggestedGrant, attempt
from hermes_runner.sources import discovery
from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.masking import MASK
from hermes_sandbox.policy import is_within

_MANY_FILES = 5
_GRANTED_ALREADY = SuggestedGrant({}, "The narrowest grant for that is there already, and no wider one is suggested.")
_AS_SECRET = "As a secret, {} works in HTTP headers and queries to that host, and the tool never sees its value."


class KeyChange(NamedTuple):
    """A change to one key of a sandbox's section. A list gains and loses entries, and anything else takes `value`."""

    key: str
    value: object = None
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    variable: str = ""  # for `secrets`, the variable whose hosts are `added`


class Proposal(NamedTuple):
    attempts: list[str]  # each completes "It tried to"
    changes: tuple[KeyChange, ...]  # These are made together. If there are none, `note` says why.
    note: str


def propose(evidence: Evidence, needed: Sequence[Denial]) -> list[Proposal]:
    """Propose grants in the order to ask in: each comes before those that it would make needless."""
    merged: dict[tuple[tuple[KeyChange, ...], str], dict[str, None]] = defaultdict(dict)
    for words, offer in _offers(evidence, needed):
        changes = _changes(evidence, offer)
        note = _GRANTED_ALREADY.note if offer.grants and not changes else offer.note
        if "cwd" in offer.grants:
            note = f"Its relative paths would then start in {offer.grants['cwd']}, and not in the project's folder."
        merged[changes, note][words] = None
    plain = [Proposal(list(attempts), changes, note) for (changes, note), attempts in merged.items()]
    return [*_secrets(evidence, plain), *plain]


def _secrets(evidence: Evidence, plain: Sequence[Proposal]) -> Iterator[Proposal]:
    """Propose a secret for each token whose host is known. If it is declined, `env` and `network` are still offered."""
    config = evidence.config
    wanted: dict[str, dict[str, list[str]]] = {"env": {}, "network": {}}  # each entry with the attempts that need it
    for proposal in plain:
        for change in proposal.changes:
            if change.key in wanted:
                wanted[change.key] |= dict.fromkeys(change.added, proposal.attempts)
    network = dict.fromkeys([*evidence.network, *wanted["network"]])
    for name, hosts in tokens.hosts_of([*config.env, *wanted["env"]], network, evidence.settings).items():
        attempts = [*wanted["env"].get(name, ()), *(each for host in hosts for each in wanted["network"].get(host, ()))]
        # A tool that stops at a missing token shows its host only on the next run, when env has the token.
        out_of_env = [KeyChange("env", removed=(name,))] if name in config.env else []
        if attempts:
            changes = (KeyChange("secrets", added=hosts, variable=name), *out_of_env)
            yield Proposal(attempts, changes, _AS_SECRET.format(name))


def _offers(evidence: Evidence, needed: Sequence[Denial]) -> Iterator[tuple[str, SuggestedGrant]]:
    hints = evidence.hints
    module = evidence.fault.missing_module.partition(".")[0] if evidence.fault else ""
    own_module = hints.offer_module(module) if module.isidentifier() else None
    if own_module:
        yield f"import {module}", own_module
    for name in evidence.required:
        denial = Denial(Action.VARIABLE, name)
        if hints.is_withheld(name):
            yield attempt(denial), hints.offer(denial)
        elif not evidence.required[name]:
            advice = hints.for_variables([name])
            if not hints.is_granted(name):
                advice += " It must also be set, in the runner's environment or the project's .env."
            yield attempt(denial), SuggestedGrant({}, advice)

    offers = {denial: MASKED_NAME if MASK in denial.target else hints.offer(denial) for denial in needed}
    offers |= _folded(evidence, offers)
    for denial in sorted(offers, key=_widest_first):
        yield attempt(denial), offers[denial]


def _widest_first(denial: Denial) -> tuple[bool, int]:
    return denial.action is Action.READ, denial.target.count("/")


def _folded(evidence: Evidence, offers: Mapping[Denial, SuggestedGrant]) -> dict[Denial, SuggestedGrant]:
    """Suggest one grant of a folder for many files that were read from it."""
    by_folder = defaultdict(list)
    for denial in offers:
        if denial.action is Action.READ:
            by_folder[os.path.dirname(denial.target)].append(denial)
    withheld = [denial.target for denial, offer in offers.items() if not offer.grants]
    folded: dict[Denial, SuggestedGrant] = {}
    for folder, files in by_folder.items():
        if len(files) >= _MANY_FILES and not any(is_within(path, [folder]) for path in withheld):
            offer = evidence.hints.offer(Denial(Action.READ, folder))
            if offer.grants:
                folded |= dict.fromkeys(files, offer)
    return folded


def _changes(evidence: Evidence, offer: SuggestedGrant) -> tuple[KeyChange, ...]:
    changes = []
    for key, value in offer.grants.items():
        old = evidence.hints.current(key)
        if not isinstance(value, list):
            if value != old:
                changes.append(KeyChange(key, value))
        elif set(value) != set(old):
            added = tuple(entry for entry in value if entry not in old)
            changes.append(KeyChange(key, None, added, tuple(entry for entry in old if entry not in value)))
    return tuple(changes)


class Selection:
    """The grants accepted so far, which are always a set that the runner would start with."""

    def __init__(self, evidence: Evidence) -> None:
        self.changes: list[KeyChange] = []
        self.grants: dict[str, Any] = {}  # each key that changes, with its whole new value
        self._evidence = evidence

    def accept(self, proposal: Proposal) -> None:
        self.grants = self._with(proposal)
        self.changes += proposal.changes

    def covers(self, proposal: Proposal) -> bool:
        return bool(proposal.changes) and all(map(self._covers, proposal.changes))

    def objection(self, proposal: Proposal) -> str:
        """Why the runner wouldn't start with this as well, if it wouldn't."""
        sandbox, sources, settings = self._evidence.sandbox, self._evidence.sources, self._evidence.settings
        grants = self._with(proposal)
        for key in ("env", "secrets"):
            for variable in grants.get(key, ()):
                if variable in self._evidence.config.set_env:
                    return f"{variable} is in set_env, so it can't be in {key} too."
        section = {**settings.sandboxes.get(sandbox, {}), **grants}
        settings = replace(settings, sandboxes={**settings.sandboxes, sandbox: section})
        try:
            discovery.checked_guard(settings, self._evidence.state, sources)
        except ConfigError as error:
            return str(error).splitlines()[0].removeprefix(f"{settings.file}: ")
        return ""

    def _covers(self, change: KeyChange) -> bool:
        if change.key in ("env", "network") and change.added:
            as_secrets = {each for made in self.changes if made.variable for each in (made.variable, *made.added)}
            return change in self.changes or as_secrets.issuperset(change.added)
        if change.key not in ("read", "write") or change.removed:
            return change in self.changes
        path = self._evidence.settings.path
        roots = [path(entry) for made in self.changes if made.key in (change.key, "write") for entry in made.added]
        return all(is_within(path(entry), roots) for entry in change.added)

    def _with(self, proposal: Proposal) -> dict[str, Any]:
        grants = dict(self.grants)
        for key, value, added, removed, variable in proposal.changes:
            old = grants.get(key, self._evidence.hints.current(key))
            if variable:
                value = {name: list(hosts) for name, hosts in (*old.items(), (variable, added))}
            elif value is None:
                value = [entry for entry in dict.fromkeys([*old, *added]) if entry not in removed]
            grants[key] = value
        return grants
