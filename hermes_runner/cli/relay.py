"""Carries this process's streams and signals to a confined command, through pipes or a terminal of its own.

The command never gets the real descriptors. With a terminal it could read what is typed after its turn, and with a
file it could seek, and so read or overwrite more than it was given.
"""

import contextlib
import errno
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

from hermes_runner.cli import lent_terminal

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
        is_one_place = os.path.sameopenfile(stdout, stderr)  # Two ways to it would lose the order of their lines.
        self._terminal = lent_terminal.LentTerminal() if lent_terminal.is_wanted() else None
        if self._terminal:
            output = self._terminal.near, self._terminal.far
            far_stdin, self._input = os.dup(self._terminal.far), os.dup(self._terminal.near)
        else:
            output = os.pipe()
            far_stdin, self._input = os.pipe()
        far_stdout = self._open_output(*output, stdout, is_errors=is_one_place)
        far_stderr = os.dup(far_stdout) if is_one_place else self._open_output(*os.pipe(), stderr, is_errors=True)
        far_signals, self._signals = os.pipe()
        os.set_blocking(self._signals, False)
        self.far_ends = (far_stdin, far_stdout, far_stderr, far_signals)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Passes on input and signals meanwhile. Python writes each signal's number to the pipe, as one byte."""
        handlers = dict.fromkeys(_FORWARDED, self._act_on)
        # An ignored signal stays ignored, as nohup expects.
        wanted = [number for number in handlers if signal.getsignal(number) is not signal.SIG_IGN]
        signal.set_wakeup_fd(self._signals, warn_on_full_buffer=False)
        previous = {number: signal.signal(number, handlers[number]) for number in wanted}
        if self._terminal:
            previous[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, self._act_on)
            self._terminal.take_keyboard()
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, a terminal is then an empty input
        threading.Thread(target=self._copy, args=(sys.stdin.fileno(), self._input, self._input), daemon=True).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            for number, handler in previous.items():
                signal.signal(number, handler)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Lets this process print a line of its own meanwhile."""
        return self._terminal.paused() if self._terminal else contextlib.nullcontext()

    def finish(self) -> None:
        """Wait until all output has been passed on. Call this once the command and all that it started have ended."""
        try:
            for fd in self.far_ends:
                os.close(fd)
            for thread in self._outputs:
                thread.join()
        finally:
            if self._terminal:
                self._terminal.return_keyboard()

    def _act_on(self, number: int, _: object) -> None:
        if number == signal.SIGTSTP:
            with self.paused():
                os.kill(os.getpid(), signal.SIGSTOP)
        elif self._terminal and number == signal.SIGCONT:
            self._terminal.take_keyboard()
        elif self._terminal and number == signal.SIGWINCH:
            self._terminal.resize()

    def _open_output(self, near: int, far: int, target: int, is_errors: bool) -> int:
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
        except OSError as error:
            if error.errno != errno.EIO:  # This is how a terminal ends.
                raise
            return b""


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])
