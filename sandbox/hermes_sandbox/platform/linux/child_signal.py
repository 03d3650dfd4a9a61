"""How a worker handles SIGCHLD. If it wants no word of its children's ends, the kernel discards their CPU time too."""

import contextlib
import signal
import struct

from hermes_sandbox.platform.linux.notification import Notification, proc_field

_HANDLER_AND_FLAGS = struct.Struct("QQ")
_FLAGS_OFFSET = 8
_SA_NOCLDWAIT = 2
_SA_RESTART = 0x10000000


def answer(call: Notification) -> bool:
    """Let rt_sigaction(2) go on, and return whether children may be discarded from here on.

    It also gets SA_RESTART. A signal interrupts a held call, shells don't expect EINTR from fork, and a pipeline's
    first command often ends just as the next is forked. libc passes the kernel a copy, which is what changes.
    """
    address, may_discard = call.arguments[1], True
    with contextlib.suppress(OSError, struct.error):
        handler, flags = _HANDLER_AND_FLAGS.unpack(call.read(address, _HANDLER_AND_FLAGS.size))
        may_discard = handler == signal.SIG_IGN or bool(flags & _SA_NOCLDWAIT)
        if not flags & _SA_RESTART:
            call.write(address + _FLAGS_OFFSET, struct.pack("Q", flags | _SA_RESTART))
    call.proceed()
    return may_discard


def is_ignored(thread: int) -> bool:
    """The kernel's own word, which holds even if another thread changed what `answer` read."""
    ignored = int(proc_field(f"/proc/{thread}/status", "SigIgn"), 16)
    return bool(ignored & 1 << (signal.SIGCHLD - 1))
