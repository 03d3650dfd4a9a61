"""The ways in which a call fails to return."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from hermes_sandbox.masking import mask

MAX_DENIALS = 16  # kept for one call
MAX_TARGET = 1024  # characters of a denial's target
REFUSED_REQUEST = "Refused by the sandbox"  # the reason in the gateway's 403

_SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETOOMANYREFS)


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
    SHORTAGE = "shortage"  # it could not just now, for want of descriptors or processes
    UNMEASURABLE = "unmeasurable"  # the monitor could not tell whether the worker kept to its limits
    # Seen by either side.
    MEMORY = "memory"
    DISK = "disk"
    PROCESSES = "processes"
    OUTPUT = "output"
    # Reported by the worker.
    OPEN_FILES = "open_files"
    RAISED = "raised"
    DENIED = "denied"
    REJECTED = "rejected"  # The program itself refused, for the reason in `Fault.rejection`.


class Action(StrEnum):
    READ = "read"
    WRITE = "write"
    NEW_FILE = "new_file"  # It tried to read one that was put beside its code after its worker had started.
    SECRET = "secret"  # The file is in a granted folder, and so is the next.
    PROTECTED = "protected"
    NETWORK = "network"
    LISTEN = "listen"  # on a TCP address and port
    REQUEST = "request"  # an HTTP request that the gateway refused
    PLACEHOLDER = "placeholder"  # The gateway left one as it was. The target is its secret's name, and where it went.
    SUBPROCESS = "subprocess"
    SHARED_MEMORY = "shared_memory"
    SOCKET = "socket"
    VARIABLE = "variable"  # it looked for one that it doesn't have, which the runner may not have either
    OTHER = "other"  # no grant allows it
    SYSTEM_CALL = "system_call"  # No grant allows this. Runtimes try many and cope, so it is logged only when blamed.


class Denial(NamedTuple):
    """Something that the sandbox refused. The target may be the worker's own word, so treat it as text."""

    action: Action
    target: str

    def masked(self, secrets: Sequence[str]) -> "Denial":
        return Denial(self.action, mask(self.target, secrets))


IPV6_PROBE = Denial(Action.LISTEN, "[::1]:0")  # urllib3 tries this as it is imported, and does without.
OPENING_TERMINAL = Denial(Action.OTHER, "open a pseudo-terminal")
RAISING_LIMITS = Denial(Action.OTHER, "raise its own limits")
TOO_MANY_TASKS = Denial(Action.OTHER, "start more processes and threads than its limit")
FORBIDDEN_BY_YAMA = Denial(Action.OTHER, "make a system call that Yama keeps the runner from checking")


@dataclass(frozen=True)
class Fault:
    """A call's failure, with what is known about it."""

    cause: Cause
    detail: str = ""
    trace: str = ""
    output: str = ""  # the end of what the worker printed meanwhile
    signal: str = ""  # the one that ended the worker
    missing_module: str = ""
    rejection: str = ""  # the program's own name for the kind of failure
    home: str = ""  # where the home that is too full is, if not where the policy says
    denials: tuple[Denial, ...] = ()  # all that were seen during the call, oldest first
    culprit: Denial | None = None  # the one that caused the failure
    loading: bool = False  # it struck while the program loaded
    lost_state: bool = False  # the worker ended, and its memory with it
    interrupted: bool = False  # the worker had other calls, and this one can't be blamed

    @property
    def words(self) -> str:
        """All that the error says. A child program's own words are in what it printed."""
        return self.detail + (self.output[-2000:] if self.detail.startswith("CalledProcessError") else "")

    def masked(self, secrets: Sequence[str]) -> "Fault":
        return replace(
            self,
            detail=mask(self.detail, secrets),
            trace=mask(self.trace, secrets),
            missing_module=mask(self.missing_module, secrets),
            denials=tuple(denial.masked(secrets) for denial in self.denials),
            culprit=self.culprit and self.culprit.masked(secrets),
        )


class FaultError(Exception):
    """Carries a fault out of a call."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


def rejected(rejection: str, reason: str) -> FaultError:
    return FaultError(Fault(Cause.REJECTED, reason, rejection=rejection))


def start_failure(error: BaseException) -> Cause:
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        return Cause.SHORTAGE
    return Cause.NO_START


def describe(error: BaseException) -> str:
    """Word an error in trusted code for the operator."""
    return str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
