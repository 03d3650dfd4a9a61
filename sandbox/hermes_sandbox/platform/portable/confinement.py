"""`interface.Confiner` where there is only setrlimit. Every layer is missing, so only best effort runs."""

import contextlib
import errno
from collections.abc import Collection
from typing import NoReturn

from hermes_sandbox.platform import rlimits
from hermes_sandbox.platform.interface import Missing
from hermes_sandbox.policy import Layer, Policy, Reach

_REASON = "only Linux has this"


def _unsupported(*_: object, **__: object) -> NoReturn:
    raise OSError(errno.ENOSYS, _REASON)


adopt_orphans = drop_privileges = die_with = wake_when_orphaned = new_broker = _unsupported


def prepare(abi_ceiling: int) -> int:
    return 0


def try_private_shared_memory(folder: str) -> bool:
    return False


def needs_user_namespace() -> bool:
    return False


def confine(policy: Policy, reach: Reach, granted: Collection[str], abi: int, missing: Missing) -> int | None:
    missing.update({layer: f"{layer} ({_REASON})" for layer in Layer})
    with contextlib.suppress(ValueError):  # macOS refuses a limit below present use; the monitor still watches
        rlimits.limit_memory(policy, keeper_counts_threads=False)
    rlimits.limit_file_size(policy.limits)
    return None
