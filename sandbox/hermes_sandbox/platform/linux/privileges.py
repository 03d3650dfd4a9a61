"""Capabilities, and ties of life between processes, by capabilities(7) and prctl(2)."""

import os
import signal
import struct

from hermes_sandbox.platform.linux import libc

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def drop() -> None:
    """Give up every capability for good. With no_new_privs, not even root regains one through exec."""
    libc.call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1)


def die_with(parent: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def wake_when_orphaned() -> None:
    """A stopped process would never see its parent end. SIGKILL won't do, since the end of a thread sends it too."""
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)


def adopt_orphans() -> None:
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
