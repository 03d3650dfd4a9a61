"""Tells what a call likely needed from the probes that programs make and then do without."""

import functools
import glob
import os
import re
import socket
from collections.abc import Collection
from typing import NamedTuple

from hermes_runner.authoring.learning.trial import Trial
from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.policy import is_within
from hermes_sandbox.system.system_paths import RESOLVER_FILES, SHARED_MEMORY

_READ = (
    # Looking up names, which the keeper answers
    *RESOLVER_FILES,
    *("/etc/host.conf", "/etc/gai.conf", "/etc/networks", "/etc/netsvc.conf", "/run/systemd/userdb"),
    # Locales and terminals
    *("/etc/locale.*", "/etc/default/locale", "/etc/terminfo", "/etc/inputrc"),
    # Facts about the machine
    *("/proc", "/sys", "/etc/machine-id", "/etc/hostname", "/etc/*-release", "/etc/selinux", "/run/utmp"),
    # System-wide settings of linkers, shells and libraries, which all have defaults
    *("/etc/ld.so.*", "/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/gitconfig", "/etc/gitattributes"),
    *("/etc/gnutls", "/etc/gcrypt", "/etc/gss", "/etc/krb5.conf", "/etc/ldap", "/etc/pkcs11", "/etc/python3*"),
    *("/etc/perl", "/etc/wgetrc"),
)
_READ_OR_WRITTEN = ("/dev/tty", "/dev/console", "/dev/ptmx", "/dev/pts", SHARED_MEMORY)
_SOCKETS = ("/run/nscd", "/var/run/nscd", "/run/systemd/userdb", "/run/systemd/resolve", "/var/lib/sss", "/dev/log")
_BYTECODE = re.compile(r"/__pycache__(/|$)")
_ASKED_FOR_FACTS = {"ldconfig", "uname", "lsb_release", "lscpu", "getconf"}
_TRIED_AFTER_LDCONFIG = {"gcc", "cc", "ld", "objdump"}  # by ctypes.util.find_library


class Refusals(NamedTuple):
    needed: list[Denial]
    harmless: list[Denial]


def separate(trial: Trial) -> Refusals:
    denials = _distinct(trial)
    programs = {os.path.basename(denial.target) for denial in denials if denial.action is Action.SUBPROCESS}
    refusals = Refusals([], [])
    for denial in denials:
        if _is_probe(denial, programs, str(trial.catalog.settings.project)) and not _is_blamed(denial, trial):
            refusals.harmless.append(denial)
        else:
            refusals.needed.append(denial)
    return refusals


def _distinct(trial: Trial) -> list[Denial]:
    """The worker and the keeper may each report one refusal, in more or less detail."""
    vaguer = {Denial(action, "") for action in (Action.NETWORK, Action.OTHER, Action.SYSTEM_CALL)}
    for action, target in trial.denials:
        if action is Action.NETWORK:  # a look-up comes before a connection, and names no port
            vaguer.add(Denial(action, target.rpartition(":")[0]))
        elif action is Action.SUBPROCESS and target:
            vaguer.add(Denial(action, ""))
        elif action is Action.OTHER:
            vaguer.add(Denial(Action.SYSTEM_CALL, target))
        elif action is Action.VARIABLE and not trial.sandbox.messages.grant_hints.is_withheld(target):
            vaguer.add(Denial(action, target))  # the runner doesn't have it either, so nothing was refused
    return [denial for denial in trial.denials if denial not in vaguer]


def _is_probe(denial: Denial, programs: Collection[str], project: str) -> bool:
    action, target = denial
    match action:
        case Action.READ | Action.WRITE if is_within(target, _READ_OR_WRITTEN) or _BYTECODE.search(target):
            return True
        case Action.READ:  # a child Python lists its current folder, to import from it
            return target == project or is_within(target, _resolved(_READ))
        case Action.SOCKET:
            return is_within(target, _resolved(_SOCKETS))
        case Action.NETWORK:
            return target == socket.gethostname().lower()
        case Action.SUBPROCESS:
            program = os.path.basename(target)
            return program in _ASKED_FOR_FACTS or (program in _TRIED_AFTER_LDCONFIG and "ldconfig" in programs)
    return action is Action.SYSTEM_CALL


def _is_blamed(denial: Denial, trial: Trial) -> bool:
    """What is a probe for most programs is the very thing that some tool is after."""
    culprit = trial.fault.culprit if trial.fault else None
    if culprit == Denial(Action.SUBPROCESS, ""):
        return denial.action is Action.SUBPROCESS
    if denial == culprit:
        return True
    named = re.search(rf"(?<![\w/.-]){re.escape(denial.target)}(?![\w/.-])", trial.outcome.own_error or "")
    return denial.action in (Action.READ, Action.WRITE) and bool(named)


@functools.cache
def _resolved(patterns: tuple[str, ...]) -> list[str]:
    """A denial names where a link leads, as /etc/resolv.conf often does to /run."""
    return [*patterns, *(os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern))]
