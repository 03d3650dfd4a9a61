"""The ways in which a call fails to return."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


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
