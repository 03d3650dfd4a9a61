"""What programs commonly try, and then do without."""

import functools
import glob
import os
import re
import socket
from collections.abc import Collection

from hermes_sandbox.faults import IPV6_PROBE, Action, Denial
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
# Caches of bytecode and fonts, old names of pseudo-terminals, and how a browser tunes its own processes
_TRIED_ANYWAY = re.compile(
    r"/__pycache__(/|$)|^/var/cache/fontconfig(/|$)|^/dev/pty..$|^/proc/[0-9]+/(oom_score_adj|oom_adj|clear_refs)$"
)
_ASKED_FOR_FACTS = {"ldconfig", "uname", "lsb_release", "lscpu", "getconf"}
_TRIED_AFTER_LDCONFIG = {"gcc", "cc", "ld", "objdump"}  # ctypes.util.find_library tries these.


def is_probe(denial: Denial, programs: Collection[str], project: str) -> bool:
    """`programs` are the names of all that the same call tried to start."""
    action, target = denial
    match action:
        case Action.READ | Action.WRITE if is_within(target, _READ_OR_WRITTEN) or _TRIED_ANYWAY.search(target):
            return True
        case Action.READ:  # a child Python lists its current folder, to import from it
            return target == project or target.endswith("/openssl.cnf") or is_within(target, _resolved(_READ))
        case Action.SOCKET:
            return is_within(target, _resolved(_SOCKETS))
        case Action.NETWORK:
            return target == socket.gethostname().lower()
        case Action.SUBPROCESS:
            program = os.path.basename(target)
            return program in _ASKED_FOR_FACTS or (program in _TRIED_AFTER_LDCONFIG and "ldconfig" in programs)
    return action is Action.SYSTEM_CALL or denial == IPV6_PROBE


@functools.cache
def _resolved(patterns: tuple[str, ...]) -> list[str]:
    """A denial names where a link leads, as /etc/resolv.conf often does to /run."""
    return [*patterns, *(os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern))]
