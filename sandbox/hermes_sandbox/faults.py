"""The ways in which a call fails to return."""

import errno
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from hermes_sandbox.masking import mask

MAX_TARGET = 1024  # characters of a denial's target


class Cause(StrEnum):
    # Seen by the parent.
    CRASHED = "crashed"
    PROTOCOL = "protocol"
    TIMEOUT = "timeout"
    CPU = "cpu"
    BUSY = "busy"
    CANCELLED = "cancelled"
    UNENFORCEABLE = "unenforceable"  # the kernel lacks a layer that the policy requires
    NO_START = "no_start"  # the machine could not start a worker
    SHORTAGE = "shortage"  # nor could it now, for want of descriptors or processes
    UNMEASURABLE = "unmeasurable"  # the monitor could not tell whether it kept to its limits
    # Seen by either side.
    MEMORY = "memory"
    DISK = "disk"
    PROCESSES = "processes"
    OUTPUT = "output"
    # Reported by the worker.
    OPEN_FILES = "open_files"
    RAISED = "raised"
    DENIED = "denied"
    REJECTED = "rejected"  # the program's own verdict, named by `Fault.label`


_SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETOOMANYREFS)


def start_failure(error: BaseException) -> Cause:
    return Cause.SHORTAGE if isinstance(error, OSError) and error.errno in _SHORTAGES else Cause.NO_START


def describe(error: BaseException) -> str:
    """An error of the trusted side's, for the operator."""
    return str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"


class Action(StrEnum):
    READ = "read"
    WRITE = "write"
    NETWORK = "network"
    SUBPROCESS = "subprocess"
    SHARED_MEMORY = "shared_memory"
    OTHER = "other"  # no grant allows it


class Denial(NamedTuple):
    """Something that the sandbox refused. The target may be the worker's own word, so treat it as text."""

    action: Action
    target: str

    def masked(self, secrets: Sequence[str]) -> "Denial":
        return Denial(self.action, mask(self.target, secrets))


class Fault(Exception):
    """A call's failure, with what is known about it."""

    def __init__(self, cause: Cause, detail: str = "", *, label: str = "", trace: str = "") -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail
        self.label = label
        self.trace = trace
        self.output = ""
        self.denials: Sequence[Denial] = ()
        self.loading = False
        self.lost_state = False
