"""Starts a shell command, and runs one to its end in bounded time and memory."""

import contextlib
import errno
import os
import select
import shutil
import signal
import subprocess
import sys
import termios
from dataclasses import dataclass
from time import monotonic

from tools._builtin.excerpt import Excerpt

_WHOLE_PIPE = 1024 * 1024
_GLANCE_MS = 20
_ROWS, _COLUMNS = 40, 120
_TERMINAL_VARIABLES = {"TERM": "xterm", "PAGER": "cat", "GIT_PAGER": "cat"}  # A pager would wait for a key.

# A session's leader must claim its controlling terminal, and `preexec_fn` isn't safe beside threads.
_ON_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""


class UnusableCommandError(Exception):
    """The message is for the model."""


@dataclass(frozen=True)
class Ending:
    exit_code: int
    output: str
    truncated: bool
    timed_out: bool


class Shell:
    """A running command, which leads a process group of its own. Neither of its descriptors blocks."""

    def __init__(self, command: str, workdir: str | None, pty: bool, takes_input: bool) -> None:
        """Raises UnusableCommandError."""
        if workdir and not os.path.isdir(workdir):
            raise UnusableCommandError(f"The workdir {workdir[:200]!r} is not a folder. Paths start at the workspace.")
        self.is_terminal = pty
        words = [shutil.which("bash") or "/bin/sh", "-c", "--", command]
        with contextlib.ExitStack() as far_ends, contextlib.ExitStack() as near_ends:
            self.output, far_output = os.openpty() if pty else os.pipe()
            near_ends.callback(os.close, self.output)
            far_ends.callback(os.close, far_output)
            far_input, self.input = (os.dup(far_output), os.dup(self.output)) if pty else os.pipe()
            near_ends.callback(os.close, self.input)
            far_ends.callback(os.close, far_input)
            if pty:
                termios.tcsetwinsize(far_output, (_ROWS, _COLUMNS))
                words = [sys.executable, "-I", "-S", "-c", _ON_TERMINAL, *words]
            variables = {**_TERMINAL_VARIABLES, **os.environ} if pty else None
            self.process = _start(words, workdir, variables, far_input, far_output)
            near_ends.pop_all()
        os.set_blocking(self.output, False)
        os.set_blocking(self.input, False)
        if not takes_input:
            self.end_input()

    @property
    def exit_code(self) -> int | None:
        status = self.process.poll()
        return status if status is None or status >= 0 else 128 - status

    def read(self) -> bytes | None:
        """Returns None if there is nothing just now, and nothing at the end of the output."""
        try:
            return os.read(self.output, _WHOLE_PIPE)
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno != errno.EIO:  # This is how a terminal's output ends.
                raise
            return b""

    def read_rest(self) -> bytes:
        """What an ended shell left. It is bounded, as a background child may never stop writing."""
        rest = b""
        while len(rest) < _WHOLE_PIPE and (data := self.read()):
            rest += data
        return rest

    def end_input(self) -> None:
        if self.is_terminal:
            with contextlib.suppress(OSError):
                os.write(self.input, b"\x04")
        elif self.input >= 0:
            os.close(self.input)
            self.input = -1

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        os.close(self.output)
        if self.input >= 0:
            os.close(self.input)


def run(command: str, timeout: float, workdir: str | None = None, pty: bool = False) -> Ending:
    """Returns when the shell has ended. What it put in the background goes on for as long as the worker lives."""
    output, finished, deadline = Excerpt(), False, monotonic() + timeout
    with contextlib.closing(Shell(command, workdir, pty, takes_input=False)) as shell:
        try:
            finished = _follow(shell, output, deadline)
        finally:
            if not finished:
                shell.signal(signal.SIGKILL)  # The shell isn't reaped yet, so the group is still its own.
            shell.process.wait()
        output.feed(shell.read_rest())
    assert shell.exit_code is not None, "it was waited for"
    return Ending(shell.exit_code, output.text(), output.left_out > 0, not finished)


def _start(
    words: list[str], workdir: str | None, variables: dict[str, str] | None, stdin: int, stdout: int
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            words, cwd=workdir or None, env=variables, stdin=stdin, stdout=stdout, stderr=stdout, start_new_session=True
        )
    except ValueError:
        raise UnusableCommandError("The command has a null character or broken Unicode, and was not run.") from None
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise UnusableCommandError("The command is too long. Put it in a file, and run the file.") from None
        raise


def _follow(shell: Shell, output: Excerpt, deadline: float) -> bool:
    """Whether the shell ended in time. End of file proves nothing: a child may hold the pipe, or the shell close it."""
    poller = select.poll()
    poller.register(shell.output, select.POLLIN)
    while shell.exit_code is None and monotonic() < deadline:
        if poller.poll(_GLANCE_MS) and (data := shell.read()) is not None:
            output.feed(data)
            if not data:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    shell.process.wait(deadline - monotonic())
    return shell.exit_code is not None
