"""The limits that the kernel enforces on each process, by setrlimit(2)."""

import resource
import sys

from hermes_sandbox.policy import MB, Limits, Policy

_THREAD_STACK = 8 * MB
_ALLOCATOR_RESERVE = 32 * MB if "t" in sys.abiflags else 0  # free-threaded Python maps this for each thread


def data_limit(policy: Policy, threads: int) -> int:
    """RLIMIT_DATA counts each thread's whole stack, used or not, so it grows with them."""
    return policy.limits.memory + threads * _THREAD_STACK + _ALLOCATOR_RESERVE * (threads + 1)


def limit_memory(policy: Policy, keeper_counts_threads: bool) -> None:
    most = data_limit(policy, policy.max_tasks + 1)
    _lower(resource.RLIMIT_DATA, data_limit(policy, 1) if keeper_counts_threads else most, most)
    _lower(resource.RLIMIT_STACK, _THREAD_STACK, max(_THREAD_STACK, policy.limits.memory))


def limit_file_size(limits: Limits) -> None:
    _lower(resource.RLIMIT_FSIZE, limits.disk, limits.disk)
    _lower(resource.RLIMIT_CORE, 1, 1)  # a dump holds granted keys, and 0 doesn't stop one that is piped to a program


def limit_open_files(limits: Limits) -> None:
    _lower(resource.RLIMIT_NOFILE, limits.open_files, limits.open_files)


def forbid_real_time() -> None:
    """A thread with real-time priority could keep the keeper from running."""
    _lower(resource.RLIMIT_RTPRIO, 0, 0)


def _lower(kind: int, soft: int, hard: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    if ceiling != resource.RLIM_INFINITY:
        soft, hard = min(soft, ceiling), min(hard, ceiling)
    resource.setrlimit(kind, (soft, hard))
