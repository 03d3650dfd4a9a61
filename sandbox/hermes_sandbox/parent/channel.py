"""The parent's ends of one worker's pipes: requests out, replies in. For one thread at a time. Nothing here waits."""

import os
from collections import deque

from hermes_sandbox.policy import KB, MB
from hermes_sandbox.protocol import frames
from hermes_sandbox.protocol.replies import Decoder, Reply
from hermes_sandbox.system import descriptors

_PIPE_SIZE = 64 * KB
_READS_AT_ONCE = 32  # so that a flood holds up neither a deadline nor the caller's event loop


class Channel:
    """Holds both ends of the request pipe. That means no SIGPIPE, and shows whether a request was ever read."""

    def __init__(self, requests: int, far_requests: int, replies: int) -> None:
        self.requests = requests
        self.replies = replies
        self.decoder = Decoder()
        self.queued = 0  # bytes of requests so far
        self.written = 0  # and how many of them have gone into the pipe
        self.at_end = False  # no more replies can come
        self._far_requests = far_requests
        self._framer = frames.Framer()
        self._unwritten: deque[bytes | memoryview] = deque()
        self._widened = False
        self._closed = False

    def send(self, message: object) -> None:
        """What the pipe has no room for waits for `flush`."""
        pieces = self._framer.pieces(message)
        if len(pieces) > 1:
            self._widen()
        for piece in pieces:
            self.queued += len(piece)
        self._unwritten += pieces
        self.flush()

    def flush(self) -> None:
        unwritten = self._unwritten
        try:
            while unwritten and not self._closed:
                count = os.write(self.requests, unwritten[0])
                self.written += count
                if count < len(unwritten[0]):
                    unwritten[0] = memoryview(unwritten[0])[count:]
                    break
                unwritten.popleft()
        except BlockingIOError:
            pass

    def receive(self) -> list[Reply]:
        """The replies that have come whole since the last time. Raises ProtocolError."""
        decoder = self.decoder
        replies: list[Reply] = []
        try:
            for _ in range(0 if self.at_end else _READS_AT_ONCE):
                if decoder.space is None:
                    data = os.read(self.replies, _PIPE_SIZE)
                    count, asked = len(data), _PIPE_SIZE
                    replies += decoder.feed(data)
                else:
                    self._widen()
                    count, asked = os.readv(self.replies, [decoder.space]), len(decoder.space)
                    replies += decoder.fill(count)
                if count < asked:
                    self.at_end = not count
                    break
        except BlockingIOError:
            pass
        return replies

    def taken(self) -> int:
        """How many bytes of requests the worker has read."""
        return self.written if self._closed else self.written - descriptors.unread(self._far_requests)

    def close(self) -> None:
        if not self._closed:
            self._closed = self.at_end = True
            self.decoder = Decoder()
            self._unwritten.clear()
            descriptors.close(self.requests, self._far_requests, self.replies)

    def _widen(self) -> None:
        if not self._widened and not self._closed:
            self._widened = True
            descriptors.widen(self.requests, MB)
            descriptors.widen(self.replies, MB)
