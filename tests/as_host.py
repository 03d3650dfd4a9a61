"""Runs the command as another kind of machine would: `as_host.py UID REFUSED_CALLS ARGUMENT...`.

The refusals are a real seccomp filter around the runner, as a container's are.
"""

import errno
import os
import sys
from pathlib import Path

import pyseccomp

uid, refused, *arguments = sys.argv[1:]
if refused:
    around = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in refused.split(","):
        if name == "listener":  # taken, as under WSL2's mirrored networking
            around.add_rule(pyseccomp.NOTIFY, "acct")
        else:
            around.add_rule(pyseccomp.ERRNO(errno.ENOSYS if name.startswith("landlock") else errno.EPERM), name)
    around.load()
    if refused == "listener":
        [listener] = (fd for fd in Path("/proc/self/fd").iterdir() if "seccomp" in os.path.realpath(fd))
        os.set_inheritable(int(listener.name), True)
if int(uid) != os.geteuid():
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
os.execv(arguments[0], arguments)
