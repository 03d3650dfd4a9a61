"""How much progress a call may report. The worker keeps to it, and the parent enforces it."""

from time import monotonic

BURST = 20
_INTERVAL = 0.05


def spend(due: float, slack: int = 1) -> tuple[bool, float]:
    """Whether one more report may go now, and the `due` to pass the next time. The first is 0.

    Reports bunch up in a pipe, so the parent allows a burst `slack` times as long.
    """
    now = monotonic()
    due = max(due, now)
    if due - now >= slack * BURST * _INTERVAL:
        return False, due
    return True, due + _INTERVAL
