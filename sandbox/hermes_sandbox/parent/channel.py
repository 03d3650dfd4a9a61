"""The parent's ends of one worker's pipes: requests out, replies in. Nothing here waits."""

import contextlib
import os

from hermes_sandbox.policy import KB, MB
from hermes_sandbox.protocol import frames
from hermes_sandbox.system import descriptors

_PIPE_SIZE = 64 * KB


class Channel:
    """Holds both ends of the request pipe. That means no SIGPIPE, and shows whether a request was ever read."""

    def __init__(self, requests: int, far_requests: int, replies: int) -> None:
        self.requests = requests
        self.replies = replies
        self._far_requests = far_requests
        self._received: bytes | memoryview = b""
        self._room: memoryview | None = None  # for a reply that comes in pieces, once its size is known
        self._widened = False
        self._closed = False

    def send(self, unsent: frames.Pieces) -> int:
        """Move what the pipe has room for out of `unsent`, and return how many bytes that was."""
        if len(unsent) > 1:
            self._widen()
        sent = 0
        try:
            while unsent:
                sent += (count := os.write(self.requests, unsent[0]))
                if count < len(unsent[0]):
                    unsent[0] = memoryview(unsent[0])[count:]
                    break
                del unsent[0]
        except BlockingIOError:
            pass
        return sent

    def read(self) -> int | None:
        """How many more bytes of the reply have come: 0 at end of file, and None if there are none yet."""
        try:
            if self._room is None:
                count = len(data := os.read(self.replies, _PIPE_SIZE))
                self._received = bytes(self._received) + data if self._received else data
            else:
                count = os.readv(self.replies, [self._room[len(self._received) :]])
                self._received = self._room[: len(self._received) + count]
        except BlockingIOError:
            return None
        return count

    def take_reply(self, call_id: int, max_body: int) -> frames.Reply | None:
        """None until it has been read whole. Raises ProtocolError."""
        if reply := frames.decode_reply(self._received, call_id, max_body):
            self._received, self._room = b"", None
        elif self._room is None and (size := frames.reply_size(self._received, call_id, max_body)):
            if size > _PIPE_SIZE:
                self._widen()
            self._room = memoryview(bytearray(size + 1))  # so that a byte too many shows
            self._room[: len(self._received)] = self._received
        return reply

    def unread_request_bytes(self) -> int:
        return self._unread(self._far_requests)

    def unread_reply_bytes(self) -> int:
        return self._unread(self.replies)

    def close(self) -> None:
        if not self._closed:
            self._closed, self._received, self._room = True, b"", None
            descriptors.close(self.requests, self._far_requests, self.replies)

    def _unread(self, pipe: int) -> int:
        with contextlib.suppress(OSError):  # the monitor asks too, and the lease's holder may close it meanwhile
            return 0 if self._closed else descriptors.unread(pipe)
        return 0

    def _widen(self) -> None:
        if not self._widened:
            self._widened = True
            descriptors.widen(self.requests, MB)
            descriptors.widen(self.replies, MB)
