"""The kernel's memory behind a family's descriptors: the buffers of pipes and sockets, and epoll's lists.

/proc doesn't show how full a pipe or a Unix socket is, so each counts as full. `buffer_sizes` bounds their growth.
"""

import contextlib
import functools
import mmap
import os
import socket
import stat
import time

from hermes_sandbox.policy import KB

PIPE_SIZE = 16 * mmap.PAGESIZE
_EPOLL_ENTRY = 200
_TCP_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_TCP_READS_PER_SECOND = 4  # Each read takes milliseconds.
_LARGEST_TCP_BUFFERS = 40 * KB * KB  # the most that Linux lets send and receive buffers grow to by default


class Buffers:
    def __init__(self) -> None:
        self.has_descriptors_in_flight = False
        self.seen: set[tuple[int, int]] = set()  # devices and inodes
        self._size = 0
        self._tcp: list[int] = []

    def add(self, process: str, limit: int) -> None:
        """`process` is its folder in /proc. Reading stops once the total is past `limit`."""
        for fd in os.listdir(f"{process}/fd"):
            if self._size > limit:
                return
            try:
                self._add(f"{process}/fd/{fd}", f"{process}/fdinfo/{fd}")
            except FileNotFoundError:  # closed meanwhile
                continue

    def total(self, limit: int) -> int:
        if len(self._tcp) * _LARGEST_TCP_BUFFERS <= limit // 4:
            return self._size
        queued = _tcp_queues(int(time.monotonic() * _TCP_READS_PER_SECOND))
        return self._size + sum(queued.get(inode, 0) for inode in self._tcp)

    def _add(self, link: str, details: str) -> None:
        status = os.stat(link)
        kind, identity = stat.S_IFMT(status.st_mode), (status.st_dev, status.st_ino)
        if not kind:  # epoll and the like, which all have one inode
            self._size += _read(details).count(b"\ntfd:") * _EPOLL_ENTRY
        elif kind == stat.S_IFIFO and identity not in self.seen:
            self._size += PIPE_SIZE
        elif kind == stat.S_IFSOCK and identity not in self.seen:
            _, is_unix, rest = _read(details).partition(b"\nscm_fds:")
            if is_unix:
                in_flight = int(rest.split()[0])  # each of which may be a full socket
                self._size += unix_socket_size() if _is_stream(link) else _largest_unix_socket()
                self._size += in_flight * _largest_unix_socket()
                self.has_descriptors_in_flight |= in_flight > 0
            else:
                self._tcp.append(status.st_ino)
        self.seen.add(identity)


@functools.cache
def unix_socket_size() -> int:
    """How much one can have waiting for it, which is its peer's room to send."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)


def _largest_unix_socket() -> int:
    """One that keeps messages whole takes another, of any size, while it has any room at all."""
    return 2 * unix_socket_size()


def _is_stream(link: str) -> bool:
    """False if the kernel doesn't say, as before Linux 5.15, or if the descriptor is no longer that socket."""
    try:
        return os.getxattr(link, "system.sockprotoname").startswith(b"UNIX-STREAM")
    except OSError:
        return False


def collect_garbage() -> None:
    """A socket that was sent over itself, and then closed, keeps what is in it until some Unix socket is closed."""
    socket.socket(socket.AF_UNIX).close()


@functools.lru_cache(maxsize=1)
def _tcp_queues(_period: int) -> dict[int, int]:
    """By inode, the bytes that wait to be sent or read. See proc_net(5)."""
    queued = {}
    for table in _TCP_TABLES:
        with contextlib.suppress(FileNotFoundError):  # no IPv6
            for line in _read(table).splitlines()[1:]:
                fields = line.split()
                queued[int(fields[9])] = sum(int(size, 16) for size in fields[4].split(b":"))
    return queued


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
