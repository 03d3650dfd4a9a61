"""What the parent does for a sandbox with `jobs`, whose processes go on between calls.

Jobs end with their worker, which can't say why. So the parent writes that in a file that the worker made in its home,
where the next worker finds it, after a reload or a restart too.
"""

import contextlib
import json
import os
import stat
from dataclasses import replace

from hermes_sandbox.faults import Fault
from hermes_sandbox.masking import mask
from hermes_sandbox.policy import Policy
from hermes_sandbox.protocol.job_notes import FOLDER, VARIABLE, Dismissal
from hermes_sandbox.storage.scratch import Scratch
from hermes_sandbox.system import native


def announced(policy: Policy, scratch: Scratch) -> Policy:
    """The policy, with the variable that names this worker's note."""
    if not policy.jobs:
        return policy
    note = f"{policy.home}/{FOLDER}/{_name(scratch)}" if policy.home and not policy.fresh else ""
    return replace(policy, env={**policy.env, VARIABLE: note})


def leave_note(policy: Policy, scratch: Scratch, reason: Fault | Dismissal) -> None:
    """The home is the worker's to change, so this creates nothing, follows no link and never waits."""
    if isinstance(reason, Fault):
        note = {"cause": reason.cause.value, "detail": mask(reason.detail, policy.secrets)}
    else:
        note = {"cause": reason.value, "detail": ""}
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        folder = os.open(f"{policy.home}/{FOLDER}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(native.close, folder)
        file = os.open(_name(scratch), os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        stack.callback(native.close, file)
        status = os.fstat(file)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and not status.st_size:
            os.write(file, json.dumps(note).encode())


def _name(scratch: Scratch) -> str:
    return f"{os.path.basename(scratch.root)}.note"
