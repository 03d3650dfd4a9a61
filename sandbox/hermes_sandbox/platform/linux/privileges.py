"""Resource limits, capabilities, and ties of life between processes."""

import os
import resource
import signal
import struct
import sys

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.linux import libc
from hermes_sandbox.policy import MB, Limits

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
THREAD_STACK = 8 * MB
_ALLOCATOR_RESERVE = 32 * MB if "t" in sys.abiflags else 0  # free-threaded Python maps this for each thread


def data_limit(limits: Limits, threads: int) -> int:
    """RLIMIT_DATA counts each thread's whole stack, used or not, so it grows with them."""
    return limits.memory + threads * THREAD_STACK + _ALLOCATOR_RESERVE * (threads + 1)


def apply_limits(limits: Limits, keeper_counts_threads: bool) -> None:
    most = data_limit(limits, limits.processes + 1)
    _lower(resource.RLIMIT_DATA, data_limit(limits, 1) if keeper_counts_threads else most, most)
    _lower(resource.RLIMIT_FSIZE, limits.disk, limits.disk)
    _lower(resource.RLIMIT_STACK, THREAD_STACK, max(THREAD_STACK, limits.memory))
    _lower(resource.RLIMIT_CORE, 1, 1)  # a dump holds granted keys, and 0 doesn't stop one that is piped to a program


def limit_open_files(limits: Limits) -> None:
    _lower(resource.RLIMIT_NOFILE, limits.open_files, limits.open_files)


def _lower(kind: int, soft: int, hard: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    if ceiling != resource.RLIM_INFINITY:
        soft, hard = min(soft, ceiling), min(hard, ceiling)
    try:
        resource.setrlimit(kind, (soft, hard))
    except ValueError:
        if sys.platform == "linux":  # macOS refuses a limit below present use; the monitor still watches
            raise


def drop() -> None:
    """Give up every capability for good. With no_new_privs, not even root regains one through exec."""
    libc.call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1)


def die_with(parent: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    """From here on, a descendant whose parent dies becomes our child. Neither setsid nor a double fork escapes."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_children(spare: frozenset[int] = frozenset()) -> None:
    """Kill and reap a generation at a time. Until a child is reaped, its pid can't pass to another process."""
    while doomed := [pid for pid in processes.children(os.getpid()) if pid not in spare]:
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
        for pid in doomed:
            os.waitpid(pid, 0)
