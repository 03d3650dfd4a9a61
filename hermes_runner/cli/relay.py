"""Carries this process's streams and signals to a confined command, through pipes.

The command never gets the real descriptors. With a terminal it could read what is typed after its turn, and with a
file it could seek, and so read or overwrite more than it was given.
"""

import contextlib
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

_CHUNK = 64 * 1024
_TAIL = 4000
_FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGTSTP,
    signal.SIGCONT,
)


class StreamRelay:
    def __init__(self) -> None:
        self.last_errors = b""  # the end of what the command wrote to its standard error
        self.write_error: OSError | None = None  # the error that lost some of the command's output
        self._outputs: list[threading.Thread] = []
        stdout, stderr = _descriptor(sys.stdout), _descriptor(sys.stderr)
        far_stderr = self._open_output(stderr, is_errors=True)
        # Two pipes to one place would lose the order of their lines.
        far_stdout = os.dup(far_stderr) if os.path.sameopenfile(stdout, stderr) else self._open_output(stdout)
        far_stdin, self._input = os.pipe()
        far_signals, self._signals = os.pipe()
        os.set_blocking(self._signals, False)
        self.far_ends = (far_stdin, far_stdout, far_stderr, far_signals)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Passes on input and signals meanwhile. Python writes each signal's number to the pipe, as one byte."""
        handlers = {number: _stop_too if number == signal.SIGTSTP else _do_nothing for number in _FORWARDED}
        # An ignored signal stays ignored, as nohup expects.
        wanted = [number for number in handlers if signal.getsignal(number) is not signal.SIG_IGN]
        signal.set_wakeup_fd(self._signals, warn_on_full_buffer=False)
        previous = {number: signal.signal(number, handlers[number]) for number in wanted}
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, a terminal is then an empty input
        threading.Thread(target=self._copy, args=(sys.stdin.fileno(), self._input, self._input), daemon=True).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            for number, handler in previous.items():
                signal.signal(number, handler)

    def finish(self) -> None:
        """Wait until all output has been passed on. Call this once the command and all that it started have ended."""
        for fd in self.far_ends:
            os.close(fd)
        for thread in self._outputs:
            thread.join()

    def _open_output(self, target: int, is_errors: bool = False) -> int:
        near, far = os.pipe()
        self._outputs.append(threading.Thread(target=self._copy, args=(near, target, near, is_errors), daemon=True))
        self._outputs[-1].start()
        return far

    def _copy(self, source: int, target: int, pipe: int, is_errors: bool = False) -> None:
        """Closing the pipe gives the command an end of file, or SIGPIPE, as the real stream would have."""
        try:
            while data := _read(source):
                if is_errors:
                    self.last_errors = (self.last_errors + data)[-_TAIL:]
                _write(target, data)
        except OSError as error:
            if pipe == source and not isinstance(error, ConnectionError):
                self.write_error = error
        os.close(pipe)


def _descriptor(stream: TextIO | None) -> int:
    return stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY)


def _read(fd: int) -> bytes:
    while True:
        try:
            return os.read(fd, _CHUNK)
        except BlockingIOError:  # whoever started us may have made it so, as Node does
            select.select([fd], [], [])


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _do_nothing(*_: object) -> None:
    pass


def _stop_too(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGSTOP)
