"""Keeps a worker's freed memory while large calls follow one another, and gives it back when they stop.

glibc hands large freed blocks back to the kernel at once, and faulting them in again is a third of a large call's time.
"""

import contextlib
import select

from hermes_sandbox.platform.linux import libc
from hermes_sandbox.policy import KB, MB

LARGE = 128 * KB

_COPIES = 4  # about how many of a payload are alive at once
_LARGEST_THRESHOLD = 31 * MB  # a block over 32 MB leaves glibc's thresholds as they are
_IDLE_MS = 200


class Heap:
    def __init__(self, requests: int) -> None:
        self._poller = select.poll()
        self._poller.register(requests, select.POLLIN)
        self._threshold = 0

    def keep_until_idle(self, size: int) -> None:
        """Keep the memory of a call that moved `size` bytes for a while. Returns as soon as another call comes."""
        if (wanted := min(_COPIES * size, _LARGEST_THRESHOLD)) > self._threshold:
            self._threshold = wanted
            with contextlib.suppress(MemoryError):
                bytes(wanted)  # This is never touched. Freeing it raises glibc's thresholds to match: see mallopt(3).
        if not self._poller.poll(_IDLE_MS):
            with contextlib.suppress(AttributeError):  # Only glibc has this function.
                libc.call("malloc_trim", 0)
