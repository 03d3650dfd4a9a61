"""Tells what a call likely needed from the probes that programs make and then do without."""

import os
import re
from typing import NamedTuple

from hermes_runner.authoring.learning.evidence import Evidence
from hermes_runner.hints.probes import is_probe
from hermes_sandbox.faults import Action, Denial


class Refusals(NamedTuple):
    needed: list[Denial]
    harmless: list[Denial]


def separate(evidence: Evidence) -> Refusals:
    denials = _distinct(evidence)
    programs = {os.path.basename(denial.target) for denial in denials if denial.action is Action.SUBPROCESS}
    refusals = Refusals([], [])
    for denial in denials:
        if is_probe(denial, programs, str(evidence.settings.project)) and not _is_blamed(denial, evidence):
            refusals.harmless.append(denial)
        else:
            refusals.needed.append(denial)
    return refusals


def _distinct(evidence: Evidence) -> list[Denial]:
    """The worker and the keeper may each report one refusal, in more or less detail."""
    vaguer = {Denial(action, "") for action in (Action.NETWORK, Action.OTHER, Action.SYSTEM_CALL)}
    for action, target in evidence.denials:
        if action is Action.NETWORK:  # a look-up comes before a connection, and names no port
            vaguer.add(Denial(action, target.rpartition(":")[0]))
        elif action is Action.SUBPROCESS and target:
            vaguer.add(Denial(action, ""))
        elif action is Action.OTHER:
            vaguer.add(Denial(Action.SYSTEM_CALL, target))
        elif action is Action.VARIABLE and not evidence.hints.is_withheld(target):
            vaguer.add(Denial(action, target))  # the runner doesn't have it either, so nothing was refused
    return [denial for denial in evidence.denials if denial not in vaguer]


def _is_blamed(denial: Denial, evidence: Evidence) -> bool:
    """What is a probe for most programs is the very thing that some tool is after."""
    culprit = evidence.fault.culprit if evidence.fault else None
    if culprit == Denial(Action.SUBPROCESS, ""):
        return denial.action is Action.SUBPROCESS
    if denial == culprit:
        return True
    named = re.search(rf"(?<![\w/.-]){re.escape(denial.target)}(?![\w/.-])", evidence.own_error)
    return denial.action in (Action.READ, Action.WRITE) and bool(named)
