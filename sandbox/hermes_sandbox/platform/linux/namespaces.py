"""A private /dev/shm, which `multiprocessing` needs. No guard depends on namespaces, as many hosts refuse them."""

import os

from hermes_sandbox.platform.linux import libc
from hermes_sandbox.system.system_paths import SHARED_MEMORY

_CLONE_NEWNS, _CLONE_NEWUSER = 0x00020000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 1 << 12, 1 << 14, 1 << 18


def try_private_shared_memory(folder: str) -> bool:
    """Show `folder` to this process as /dev/shm, if the host allows it."""
    # Ubuntu grants the namespace and then refuses the id map, and there is no way back out. So rehearse first.
    if (rehearsal := os.fork()) == 0:
        try:
            _enter(folder)
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(rehearsal, 0)[1] != 0:
        return False
    _enter(folder)
    return True


def _enter(folder: str) -> None:
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    libc.call("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
    libc.call("mount", os.fsencode(folder), SHARED_MEMORY.encode(), None, _MS_BIND, None)
