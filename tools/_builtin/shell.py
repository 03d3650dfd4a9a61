"""Runs one shell command, in bounded time and memory."""

import contextlib
import errno
import os
import select
import shutil
import signal
import subprocess
from dataclasses import dataclass
from time import monotonic

_KEPT = 32 * 1024  # bytes from each end. JSON can spell a byte in six, and a result may have 1MB
_WHOLE_PIPE = 1024 * 1024
_GLANCE_MS = 20


class UnusableCommandError(Exception):
    """The message is for the model."""


@dataclass(frozen=True)
class Ending:
    exit_code: int
    output: str
    truncated: bool
    timed_out: bool


class _Output:
    """Keeps the start and the end, which is where a build says what failed."""

    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def feed(self, data: bytes) -> None:
        room = _KEPT - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_KEPT:]
        self._size += len(data)

    @property
    def left_out(self) -> int:
        return self._size - len(self._head) - len(self._tail)

    def text(self) -> str:
        gap = f"\n[{self.left_out} bytes left out]\n".encode() if self.left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def run(command: str, timeout: float) -> Ending:
    """Returns when the shell has ended. What it put in the background goes on for as long as the worker lives."""
    output = _Output()
    with _start(command) as shell:
        assert shell.stdout is not None, "a pipe was asked for"
        pipe, finished = shell.stdout.fileno(), False
        os.set_blocking(pipe, False)
        try:
            finished = _follow(shell, pipe, output, monotonic() + timeout)
        finally:
            if not finished:
                os.killpg(shell.pid, signal.SIGKILL)  # The shell isn't reaped yet, so the group is still its own.
        status = shell.wait()
        with contextlib.suppress(BlockingIOError):  # once only, as a background child may never stop writing
            output.feed(os.read(pipe, _WHOLE_PIPE))
    return Ending(status if status >= 0 else 128 - status, output.text(), output.left_out > 0, not finished)


def _start(command: str) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [shutil.which("bash") or "/bin/sh", "-c", "--", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except ValueError:
        raise UnusableCommandError("The command has a null character or broken Unicode, and was not run.") from None
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise UnusableCommandError("The command is too long. Put it in a file, and run the file.") from None
        raise


def _follow(shell: subprocess.Popen[bytes], pipe: int, output: _Output, deadline: float) -> bool:
    """Whether the shell ended in time. End of file proves nothing: a child may hold the pipe, or the shell close it."""
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    while shell.poll() is None and monotonic() < deadline:
        if poller.poll(_GLANCE_MS):
            output.feed(data := os.read(pipe, _WHOLE_PIPE))
            if not data:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    shell.wait(deadline - monotonic())
    return shell.returncode is not None
