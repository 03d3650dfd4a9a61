"""Runs the command as another kind of machine would: `as_host.py UID REFUSED_CALLS ARGUMENT...`.

The refusals are a real seccomp filter around the runner, as a container's are.
"""

import errno
import os
import sys

import pyseccomp

uid, refused, *arguments = sys.argv[1:]
if refused:
    around = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in refused.split(","):
        around.add_rule(pyseccomp.ERRNO(errno.ENOSYS if name.startswith("landlock") else errno.EPERM), name)
    around.load()
if int(uid) != os.geteuid():
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
os.execv(arguments[0], arguments)
