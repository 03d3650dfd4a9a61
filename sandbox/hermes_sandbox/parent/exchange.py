"""One request to a worker, from when it is sent until its reply has been read."""

from time import monotonic

from hermes_sandbox.parent.scheduler import Ticket
from hermes_sandbox.policy import Limits
from hermes_sandbox.protocol.replies import FaultReply, Progress, Result


class Exchange:
    """Only its worker changes it, with the worker's lock held."""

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
