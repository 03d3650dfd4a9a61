"""One request to a worker, from when it is sent until its reply has been read."""

import math
from collections.abc import Callable
from time import monotonic

from hermes_sandbox.faults import Fault
from hermes_sandbox.masking import mask
from hermes_sandbox.parent.scheduler import Ticket
from hermes_sandbox.policy import Limits
from hermes_sandbox.protocol import rate_limit
from hermes_sandbox.protocol.frames import ProtocolError
from hermes_sandbox.protocol.replies import MAX_OPEN_ASKS, Ask, FaultReply, Progress, Result

_MOST_UNHEARD = 2000  # A call keeps this many messages for a caller that is blocked, and drops the rest.


class Exchange:
    """Only its worker changes it, with the worker's lock held."""

    # Few calls use these.
    on_ask: Callable[[Ask], None] | None = None
    asks: tuple[Ask, ...] = ()  # those that `on_ask` has yet to be given
    unheard_size = 0  # their size
    open_asks = 0  # how many have yet to be answered
    answer_ends: tuple[int, ...] = ()  # where the answers end that may still be unwritten, as in `span`
    interrupted_for: Fault | None = None
    is_reminded = False  # It has been interrupted a second time.
    _clock_stops = 0
    _time_left = 0.0  # while the clock is stopped

    def __init__(self, id: int, name: str, limits: Limits, ticket: Ticket) -> None:
        self.id = id
        self.name = name
        self.limits = limits
        self.ticket = ticket  # Setting this wakes the caller.
        self.sent_at = monotonic()
        self.deadline = self.sent_at + limits.timeout
        self.span = (0, 0)  # where the request starts and ends, in bytes of all that the worker was sent
        self.answer: Result | FaultReply | None = None
        self.manifest = b""
        self.output = ""
        self.progress: Progress | None = None  # the latest
        self.undelivered: tuple[Progress, ...] = ()  # the progress that the caller has yet to be told of
        self.progress_due = 0.0
        self.stop_by = 0.0  # Once the call is cancelled or timed out, the worker must stop it by this time.

    def note_progress(self, report: Progress, secrets: tuple[str, ...]) -> None:
        message = report.message.encode(errors="replace").decode()  # A JSON escape can make a lone surrogate.
        self.progress = report._replace(message=mask(message, secrets))
        allowed, self.progress_due = rate_limit.spend(self.progress_due, slack=2)
        if allowed and self.ticket.call.on_progress and not self.stop_by:
            self.undelivered = (*self.undelivered[-2 * rate_limit.BURST :], self.progress)
            self.ticket.set()

    def note_ask(self, ask: Ask, written: int, most_bytes: int) -> None:
        """`written` is how much has gone to the worker, as in `span`. Raises ProtocolError."""
        if ask.number:
            # An ask is open until its answer has been written, so a worker that doesn't read can't pile them up.
            self.answer_ends = tuple(end for end in self.answer_ends if end > written)
            self.open_asks += 1
            if self.open_asks + len(self.answer_ends) > MAX_OPEN_ASKS:
                raise ProtocolError(f"it made over {MAX_OPEN_ASKS} requests at once")
        elif len(self.asks) >= _MOST_UNHEARD or self.unheard_size > most_bytes:
            return
        if self.on_ask and not self.stop_by:
            self.asks += (ask,)
            self.unheard_size += len(ask.body)
            self.ticket.set()

    def take_undelivered(self) -> tuple[tuple[Progress, ...], tuple[Ask, ...]]:
        taken = self.undelivered, self.asks
        self.undelivered, self.asks, self.unheard_size = (), (), 0
        return taken

    @property
    def time_left(self) -> float:
        return self._time_left if self._clock_stops else self.deadline - monotonic()

    def stop_clock(self) -> None:
        self._time_left, self.deadline = self.time_left, math.inf
        self._clock_stops += 1

    def start_clock(self) -> None:
        if self.interrupted_for:
            return
        self._clock_stops -= 1
        if not self._clock_stops:
            self.deadline = monotonic() + self._time_left

    def interrupt(self, reason: Fault, seconds: float) -> None:
        """It has that long to stop, whatever it is waiting for."""
        self.interrupted_for, self._clock_stops = reason, 0
        self.deadline = monotonic() + seconds
