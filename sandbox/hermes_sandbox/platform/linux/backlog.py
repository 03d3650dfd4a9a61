"""Caps the connections that wait on a sandbox's own Unix sockets. Each has a buffer, but no descriptor."""

import errno
import threading
from collections.abc import Container

from hermes_sandbox.platform.linux import buffers

_SHARE_OF_MEMORY = 4  # a quarter


class ListenBacklog:
    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._room = 0  # how many connections may be made before the next count
        self._names: set[bytes] = set()  # the listeners that had connections waiting
        self._lock = threading.Lock()

    def admit(self, listeners: Container[int]) -> None:
        """`listeners` are the inodes of its listening sockets."""
        with self._lock:
            if self._room <= 0:
                most = self._memory // _SHARE_OF_MEMORY // buffers.unix_socket_size()
                self._room = most - self._count(listeners)
            if self._room <= 0:
                raise OSError(errno.ENOMEM, "too many connections wait to be accepted")
            self._room -= 1

    def _count(self, listeners: Container[int]) -> int:
        """Until it is accepted, a connection is listed with its listener's name and no inode. See proc_net(5)."""
        with open("/proc/net/unix", "rb") as table:
            rows = [line.removesuffix(b"\n").split(None, 7) for line in table]
        sockets = [(int(row[6]), b"".join(row[7:])) for row in rows if len(row) > 6 and row[6].isdigit()]
        names = self._names | {name for inode, name in sockets if inode in listeners}
        waiting = [name for inode, name in sockets if not inode and name in names]
        self._names = set(waiting)
        return len(waiting)
