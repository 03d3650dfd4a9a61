"""One call, from the moment that it is made until it has its answer."""

from collections.abc import Callable, Sequence
from typing import Any

from hermes_sandbox.faults import Cause, Denial, Fault, FaultError
from hermes_sandbox.parent.waiting import Event
from hermes_sandbox.policy import Limits
from hermes_sandbox.protocol.replies import Failure, Progress, Result

OnProgress = Callable[[str, float | None, float | None], None]


class Call(Event):
    """Its caller waits on it, as an event, whenever there is no descriptor to wait on.

    The defaults are the class's, since setting them all would cost a quick call several percent.
    """

    # Set by the scheduler.
    worker: Any = None
    number = 0  # in order of arrival
    queued_at = 0.0  # 0 if it never had to wait

    report = b""  # what its worker's program has loaded, if the worker was started for it or says that anew

    # Set by its worker.
    id = 0
    sent_at = 0.0  # 0 until it is sent
    deadline = 0.0
    span = (0, 0)  # where its request starts and ends, in bytes of all that the worker was sent
    reply: Result | Failure | None = None
    progress: Progress | None = None  # the latest
    pending_progress: tuple[Progress, ...] = ()  # what `on_progress` hasn't had yet
    progress_due = 0.0
    output = ""  # the end of what its worker printed meanwhile
    denials: Sequence[Denial] = ()  # what a server was refused meanwhile, if this was its only call
    stop_by = 0.0  # once its caller has left

    # Set by its caller.
    on_progress: OnProgress | None = None
    wants_output = False  # even if it succeeds
    party: str | None = None  # whose it is. Parties take turns at a busy sandbox.
    is_current: Callable[[], bool] | None = None  # whether what allowed it still holds

    def __init__(self, name: str, arguments: Any, context: Any, limits: Limits) -> None:
        self.name = name
        self.arguments = arguments
        self.context = context
        self.limits = limits

    def check_current(self) -> None:
        """A call that has waited asks again before it is sent. Raises FaultError."""
        if self.is_current and not self.is_current():
            raise FaultError(Fault(Cause.OUTDATED))
