"""Polling for a moment before sleeping. Putting a core to sleep and waking it costs as much as a whole quick call."""

import select
from time import monotonic

_SPIN = 0.00015  # This is a few times what the sleep would cost.
_LONGEST_BACKOFF = 1024


class Spinner:
    """It seldom spins unless that nearly always works, so slow calls and busy machines pay next to nothing."""

    __slots__ = ("_backoff", "_poller", "_sleeps_left")

    def __init__(self, poller: "select.poll") -> None:
        self._poller = poller
        self._sleeps_left = 1  # One that is used only once never spins.
        self._backoff = 1

    def spin(self) -> bool:
        """Returns whether a descriptor has become ready."""
        if self._sleeps_left:
            self._sleeps_left -= 1
            return False
        poll = self._poller.poll
        if poll(0):
            return True
        give_up = monotonic() + _SPIN
        while monotonic() < give_up:
            if poll(0) and monotonic() < give_up:  # If it is later than that, others want the core or the GIL.
                self._backoff = max(self._backoff * 31 // 32, 1)
                return True
        self._sleeps_left = self._backoff
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        return False
