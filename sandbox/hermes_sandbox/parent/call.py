"""What a pool is asked, and what it answers. Both are the same on every back end."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hermes_sandbox.faults import Denial, Fault, FaultError
from hermes_sandbox.policy import Limits

OnProgress = Callable[[str, float | None, float | None], None]
IsCurrent = Callable[[], bool]


class OutdatedError(Exception):
    """What allowed a call changed while it waited, so it was never sent."""


class Call(NamedTuple):
    name: str  # Status shows this. It is empty for a call that no caller made.
    request: Any  # Only the worker's program reads it. It must be something that msgpack can hold.
    limits: Limits
    session: str | None = None  # Sessions take turns at a busy sandbox.
    on_progress: OnProgress | None = None
    wants_output: bool = False  # A reply without a fault has output only if this is set.
    is_current: IsCurrent | None = None  # It says whether what allowed the call still holds.

    def check_current(self) -> None:
        """A call that has waited asks again before it is sent. Raises OutdatedError."""
        if self.is_current and not self.is_current():
            raise OutdatedError


class Reply(NamedTuple):
    body: bytes = b""
    fault: Fault | None = None
    output: str = ""  # the end of what the worker printed meanwhile
    denials: tuple[Denial, ...] = ()  # what a server was refused meanwhile, if this was its only call
    manifest: bytes = b""  # what the program has loaded, if its worker is new or its list has changed

    def result(self) -> bytes:
        """Returns the body, or raises FaultError."""
        if self.fault:
            raise FaultError(self.fault)
        return self.body
