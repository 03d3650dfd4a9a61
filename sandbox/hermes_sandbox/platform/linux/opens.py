"""Held calls that name a file. No guard depends on these: the kernel runs each, and Landlock still has its say.

Landlock's rules are made before a child exists, so they can't name its folder in /proc. The keeper opens those files
for it. And where the policy asks to watch, the keeper reports the paths that Landlock is about to refuse.
"""

import contextlib
import os
import re
from collections.abc import Callable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import Ward
from hermes_sandbox.platform.linux.notification import AT_FDCWD, Notification, proc_field
from hermes_sandbox.platform.linux.syscalls import PATH_CALLS
from hermes_sandbox.policy import is_within
from hermes_sandbox.system.system_paths import OWN_PROC_FILES

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_OWN_PROC_FILE = re.compile(
    rf"/proc/(?P<process>self|thread-self|[0-9]+)/(?P<file>(task/[0-9]+/)?({'|'.join(OWN_PROC_FILES)})|task)/?"
)


class Opens:
    def __init__(self, ward: Ward, deny: Callable[[Denial], None]) -> None:
        self._ward = ward
        self._deny = deny

    def answer(self, call: Notification, name: str) -> None:
        with contextlib.suppress(OSError):  # the kernel will find the same fault, or the caller has gone
            for folder, position in PATH_CALLS[name]:
                path = os.fsdecode(call.read_path(call.arguments[position]))
                flags = call.integer(position + 1) if name in ("open", "openat") else _WRITING
                if not flags & _WRITING and path.startswith("/proc/") and _give_own_proc_file(call, path, flags):
                    return
                if self._ward.policy.watch and not flags & os.O_PATH:
                    self._watch(call, name, AT_FDCWD if folder is None else call.integer(folder), path, flags)
        call.proceed()

    def _watch(self, call: Notification, name: str, folder: int, path: str, flags: int) -> None:
        reach = self._ward.reach
        start = os.readlink(f"/proc/{call.thread}/{'cwd' if folder == AT_FDCWD else f'fd/{folder}'}")
        whole = re.sub(r"^/proc/(thread-)?self(?=/)", f"/proc/{call.thread}", os.path.join(start, path))
        if name in ("open", "openat", "creat", "execve"):
            target = os.path.realpath(whole)
        else:  # these act on a link itself
            above, last = os.path.split(whole.rstrip("/"))
            target = os.path.join(os.path.realpath(above), last)
        exists = os.path.lexists(target)
        if is_within(target, reach.write) or target.startswith(f"/proc/{call.thread}/fd/"):
            return
        if name == "execve" or not flags & _WRITING:
            if exists and not is_within(target, reach.read):
                self._deny(Denial(Action.READ, target))
        elif os.path.isdir(os.path.dirname(target)) and _would_write(name, flags, exists):
            self._deny(Denial(Action.WRITE, target))


def _would_write(name: str, flags: int, exists: bool) -> bool:
    """Otherwise the call fails before Landlock is asked."""
    if name.startswith(("mkdir", "symlink")):
        return not exists
    if name.startswith(("unlink", "rmdir")):
        return exists
    return exists or bool(flags & os.O_CREAT)


def _give_own_proc_file(call: Notification, path: str, flags: int) -> bool:
    """False unless it is one of the harmless files of a process in this sandbox."""
    found = _OWN_PROC_FILE.fullmatch("/proc/self/mounts" if path == "/proc/mounts" else path)  # a link to it
    if not found:
        return False
    if found["process"] == "self":
        pid = int(proc_field(f"/proc/{call.thread}/status", "Tgid"))
    elif found["process"] == "thread-self":
        pid = call.thread
    else:
        pid = int(found["process"])
    fd = os.open(f"/proc/{pid}/{found['file']}", os.O_RDONLY | (flags & os.O_DIRECTORY))
    try:
        # Checked with the file open, so that the pid can't have passed to another process in between.
        if found["process"].isdigit() and pid not in processes.descendants(os.getpid()):
            return False
        call.answer_with_descriptor(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(fd)
    return True
