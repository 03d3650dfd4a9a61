"""The parent's ends of one worker's pipes: requests out, replies in. For one thread at a time. Nothing here waits."""

import os
from collections import deque
from select import PIPE_BUF

from hermes_sandbox.policy import KB, MB
from hermes_sandbox.protocol import frames
from hermes_sandbox.protocol.replies import Decoder, Message
from hermes_sandbox.system import descriptors

_PIPE_SIZE = 64 * KB
READS_AT_ONCE = 32  # This keeps a flood from delaying a deadline or the caller's event loop.


class Channel:
    """Holds both ends of the request pipe. That means no SIGPIPE, and shows whether a request was ever read."""

    def __init__(self, requests: int, far_requests: int, replies: int, max_ask: int = 0) -> None:
        self.requests = requests
        self.replies = replies
        self.decoder = Decoder(max_ask)
        self.queued = 0  # bytes of requests so far
        self.written = 0  # how many of the queued bytes have gone into the pipe
        self.at_end = False  # no more replies can come
        self._far_requests = far_requests
        self._framer = frames.Framer()
        self._unwritten: deque[bytes | memoryview] = deque()
        self._widened = False
        self._closed = False

    def send(self, message: object) -> tuple[int, int]:
        """Returns where it starts and ends, in bytes of all requests. What finds no room waits for `flush`."""
        start = self.queued
        pieces = self._framer.pieces(message)
        if len(pieces) > 1:
            self._widen()
        elif self.written == start and len(pieces[0]) <= PIPE_BUF and not self._closed:
            try:  # A write this small is atomic.
                self.written = self.queued = start + os.write(self.requests, pieces[0])
                return start, self.queued
            except BlockingIOError:
                pass
        self.queued += sum(map(len, pieces))
        self._unwritten += pieces
        self.flush()
        return start, self.queued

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

    def receive(self, reads: int) -> list[Message]:
        """The replies that have come whole since the last time. Raises ProtocolError."""
        if self.at_end:
            return []
        decoder = self.decoder
        try:
            if decoder.space is None:
                data = os.read(self.replies, _PIPE_SIZE)
                count, asked, replies = len(data), _PIPE_SIZE, decoder.feed(data)
            else:
                self._widen()
                count, asked = os.readv(self.replies, [decoder.space]), len(decoder.space)
                replies = decoder.fill(count)
        except BlockingIOError:
            return []
        if not count:
            self.at_end = True
        elif count == asked and reads > 1:
            replies += self.receive(reads - 1)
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
