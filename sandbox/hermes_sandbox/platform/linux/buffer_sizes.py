"""The keeper's answers to F_SETPIPE_SZ and SO_SNDBUF. It sets each size itself, so it knows what has grown.

`buffers` counts pipes and Unix sockets at their usual sizes. What they gain comes out of a small allowance, which also
keeps one sandbox from using up the pages that the kernel gives all of a user's pipes. See pipe(7).
"""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import struct

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.linux import buffers, process_table, sockets
from hermes_sandbox.platform.linux.notification import Notification, proc_field
from hermes_sandbox.platform.linux.syscalls import F_SETPIPE_SZ
from hermes_sandbox.policy import MB

_SHARE_OF_MEMORY = 16  # a sixteenth for pipes, and another for sockets
_LARGEST_ALLOWANCE = 16 * MB
_LARGEST_REQUEST = 4 * MB  # This is per socket. The kernel also caps a request, at wmem_max, and doubles it.
_INT = struct.Struct("I")


class BufferSizes:
    def __init__(self, memory: int) -> None:
        self._allowance = min(memory // _SHARE_OF_MEMORY, _LARGEST_ALLOWANCE)
        self._pipes: dict[tuple[int, int], int] = {}  # what each has gained, by device and inode
        self._sockets = 0  # never given back, since what a socket sent outlasts it

    def resize_pipe(self, call: Notification) -> None:
        with contextlib.ExitStack() as cleanup:
            target = os.open(_descriptor(call), os.O_PATH)
            cleanup.callback(os.close, target)
            call.confirm()
            status = os.fstat(target)
            if not stat.S_ISFIFO(status.st_mode):
                raise OSError(errno.EBADF, "not a pipe")
            size, identity = call.arguments[2] & 0xFFFFFFFF, (status.st_dev, status.st_ino)
            gain = max((1 << (size - 1).bit_length()) - buffers.PIPE_SIZE, 0)  # the kernel rounds up
            if not self._has_room(identity, gain):
                self._forget_closed_pipes()
            if not self._has_room(identity, gain):
                raise OSError(errno.EPERM, "past the allowance")  # The kernel gives this error past its own limit.
            pipe = os.open(f"/proc/self/fd/{target}", os.O_RDONLY | os.O_NONBLOCK)
            cleanup.callback(os.close, pipe)
            size = fcntl.fcntl(pipe, F_SETPIPE_SZ, size)
        self._pipes.pop(identity, None)
        if gain:
            self._pipes[identity] = gain
        call.answer_with_value(size)

    def _has_room(self, pipe: tuple[int, int], gain: int) -> bool:
        return sum(self._pipes.values()) - self._pipes.get(pipe, 0) + gain <= self._allowance

    def _forget_closed_pipes(self) -> None:
        held = buffers.Buffers()
        for pid in processes.descendants(os.getpid()):
            with contextlib.suppress(ProcessLookupError):
                process_table.add_buffers(process_table.sample(pid), held, limit=2**63)
        if not held.has_descriptors_in_flight:  # any of which may be one of these
            self._pipes = {pipe: gain for pipe, gain in self._pipes.items() if pipe in held.seen}

    def resize_socket(self, call: Notification) -> None:
        if call.integer(4) < _INT.size:
            raise OSError(errno.EINVAL, "not an int")
        request = min(_INT.unpack(call.read(call.arguments[3], _INT.size))[0], _LARGEST_REQUEST)
        gain = max(2 * request - buffers.unix_socket_size(), 0)
        copy = sockets.copy(call)
        if copy is None:  # TCP sizes its own buffers, and a smaller one holds no more, so only this could hang a tool
            _descriptor(call)
            if gain and proc_field(f"/proc/{call.thread}/fdinfo/{call.integer(0)}", "scm_fds"):
                raise OSError(errno.ENOBUFS, "the Unix socket is out of reach")
            return call.answer()
        with copy:
            if copy.family == socket.AF_UNIX:  # the monitor sees what a TCP socket holds
                gain *= 1 if copy.type == socket.SOCK_STREAM else 2
                if self._sockets + gain > self._allowance:
                    raise OSError(errno.ENOBUFS, "past the allowance")
                self._sockets += gain
            copy.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, request)
        return call.answer()


def _descriptor(call: Notification) -> str:
    """The path of the call's first argument. Raises OSError if that isn't open."""
    link = f"/proc/{call.thread}/fd/{call.integer(0)}"
    if not os.path.lexists(link):
        raise OSError(errno.EBADF, "not open")
    return link
