"""What a pool is asked, and what it answers. Both are the same on every back end."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from hermes_sandbox.faults import Denial, Fault, FaultError
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Limits

OnProgress = Callable[[str, float | None, float | None], None]
IsCurrent = Callable[[], bool]
StopClock = Callable[[], AbstractContextManager[None]]  # The time inside it doesn't count toward the call's timeout.


class Answerer(Protocol):
    """Deals with what a call's program sends before its reply. That is hostile input."""

    def hear(self, message: bytes) -> None: ...

    def answer(self, ask: bytes, stop_clock: StopClock) -> Steps[bytes]:
        """Several of these may run side by side. Each is closed when the call ends."""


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
    read_only: bool = False
    answerer: Answerer | None = None
    within: tuple[str, ...] = ()  # These sandboxes' calls have led to this one, and are waiting for it.

    def check_current(self) -> None:
        """A call that has waited asks again before it is sent. Raises OutdatedError."""
        if self.is_current and not self.is_current():
            raise OutdatedError


class Reply(NamedTuple):
    body: bytes = b""  # A call that stopped when it was interrupted has both this and a fault.
    fault: Fault | None = None
    output: str = ""  # the end of what the worker printed meanwhile
    denials: tuple[Denial, ...] = ()  # what a server or a notebook was refused meanwhile
    manifest: bytes = b""  # what the program has loaded, if its worker is new or its list has changed

    def result(self) -> bytes:
        """Returns the body, or raises FaultError."""
        if self.fault:
            raise FaultError(self.fault)
        return self.body
