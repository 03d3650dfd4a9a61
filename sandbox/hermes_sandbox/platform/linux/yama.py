"""Yama's ptrace_scope, which can keep the keeper from reading the paths and addresses in a worker's system calls.

At 2 that takes a capability, which the keeper has only over a user namespace that its user made. At 3 nobody may.
"""

import os

from hermes_sandbox.platform.linux import syscalls

# The keeper can't answer these calls from their registers alone.
CALLS_THAT_NEED_MEMORY = {"connect", "bind", *syscalls.METADATA_CALLS.split()} - {"fchmod", "fchown"}
_NEEDS_CAPABILITY = 2


def needs_user_namespace() -> bool:
    return _scope() == _NEEDS_CAPABILITY


def forbids_reading(pid: int) -> bool:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError) and _scope() >= _NEEDS_CAPABILITY
    return False


def _scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as setting:
            return int(setting.read())
    except OSError:
        return 0
