"""What the parent has sent to a worker that may be sent more than requests."""

from collections import deque
from os import read  # bound now, since tools patch `os`

from hermes_sandbox.policy import MB
from hermes_sandbox.protocol import frames, requests
from hermes_sandbox.protocol.requests import Answer, Cancel, Request
from hermes_sandbox.worker import interrupts

_READ_SIZE = MB // 16


class Inbox:
    """Only one thread may use it at a time."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.unread = bytearray()  # the start of a frame
        self.requests: deque[Request | Cancel] = deque()
        self.answers: list[Answer] = []

    def read(self) -> None:
        with interrupts.deferred:
            data = read(self.pipe, _READ_SIZE)
            if not data:
                raise EOFError
            self.unread += data
            for message in map(requests.decode, frames.take_trusted(self.unread)):
                if isinstance(message, Answer):
                    self.answers.append(message)
                else:
                    self.requests.append(message)

    def next_request(self) -> Request:
        """This is for between calls, in a worker that runs one at a time."""
        while not self.requests:
            self.read()
            self.answers.clear()  # They came too late.
        request = self.requests.popleft()
        assert isinstance(request, Request), "such a worker's calls are never cancelled"
        return request
