"""A call that has been sent to a node, as its caller waits on it."""

from collections import deque
from collections.abc import Sequence

from hermes_runner.cluster.messages import Receipt, RemoteAsk, Report
from hermes_sandbox.parent.call import OnProgress
from hermes_sandbox.parent.waiting import Event

FOREVER = 20 * 24 * 3600.0


class PendingReceipt(Event):
    seconds = FOREVER
    receipt: Receipt | None = None
    _reports: Sequence[Report] = ()
    _delivered = 0  # the number of the last report that `on_progress` had

    def __init__(self, has_answerer: bool) -> None:
        self.has_answerer = has_answerer
        self.asks: deque[RemoteAsk] = deque()  # Its answerer has yet to be given these.

    def note_progress(self, latest: Sequence[Report]) -> None:
        """Store the latest reports. Any thread may call this."""
        self._reports = latest
        self.set()

    def deliver_progress(self, on_progress: OnProgress, receipt: Receipt | None) -> None:
        """Pass on new reports. This runs on the caller's thread, as it does with the local back end."""
        for number, message, done, total in receipt.progress if receipt else self._reports:
            if number > self._delivered:
                self._delivered = number
                on_progress(message, done, total)
