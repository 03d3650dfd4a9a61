"""The messages between the parent and a keeper, which trust each other.

The parent sends an `Order`, and later perhaps `BecomeTemplate`, `ReleaseFiles`, `Nudge` or `Stop`, which end of file
means too.

The keeper sends `KeeperStarted`, `WorkerStarted`, and then `Confinement` or `KeeperFailed`. `Denied`, `ProcessRefused`
and `StartedUnwaited` may follow, and `Ended` comes last.
"""

import signal
from typing import NamedTuple, get_args

from hermes_sandbox.policy import Confinement
from hermes_sandbox.protocol import frames
from hermes_sandbox.protocol.order import Order

STACK_SIGNAL = signal.SIGVTALRM  # A worker prints where it is, and dies. It is seldom used, and dumps no core.


class BecomeTemplate(NamedTuple):
    """From now on the worker forks a process for each call."""


class ReleaseFiles(NamedTuple):
    """The keeper holds a deleted file that the worker no longer maps."""


class Nudge(NamedTuple):
    """Signal the worker, and go on answering its system calls, so that it can stop or end in its own way."""

    signal: int


class Stop(NamedTuple):
    wait: bool  # a moment, for the worker to finish dying by itself
    with_stack: bool  # have it print where it is first


class KeeperStarted(NamedTuple):
    pid: int


class WorkerStarted(NamedTuple):
    pid: int


class KeeperFailed(NamedTuple):
    cause: str
    detail: str


class Denied(NamedTuple):
    action: str
    target: str
    time: float  # on the monotonic clock


class ProcessRefused(NamedTuple):
    """A fork or a thread would have passed the limit."""

    time: float


class StartedUnwaited(NamedTuple):
    """A process or a thread was started whose CPU time the kernel may discard when it ends."""

    so_far: int


class Ended(NamedTuple):
    """The worker and all its family are dead."""

    status: int | None  # None if the keeper killed it
    exit_reason: int


ToKeeper = Order | BecomeTemplate | ReleaseFiles | Nudge | Stop
FromKeeper = (
    KeeperStarted | WorkerStarted | Confinement | KeeperFailed | Denied | ProcessRefused | StartedUnwaited | Ended
)

_KINDS = {kind.__name__: kind for kind in get_args(ToKeeper | FromKeeper)}


def encode(message: ToKeeper | FromKeeper) -> bytes:
    fields = message.to_wire() if isinstance(message, Order) else message
    return frames.frame((type(message).__name__, *fields))


def take(buffer: bytearray) -> list[ToKeeper | FromKeeper]:
    """Remove and decode the whole messages at the start of `buffer`."""
    messages = []
    for name, *fields in frames.take_trusted(buffer):
        kind = _KINDS[name]
        messages.append(Order.from_wire(*fields) if kind is Order else kind(*fields))
    return messages
