"""Starts a background job, with a thread that logs its output, passes on its input, and ends it when asked."""

import atexit
import contextlib
import math
import os
import select
import shutil
import signal
import threading
import time
from pathlib import Path
from time import monotonic

from hermes_sandbox.protocol.job_notes import VARIABLE
from tools._builtin import jobs
from tools._builtin.shell import Shell, UnusableCommandError

_KEPT = 128 * 1024  # bytes of a log. JSON can spell a byte in six, and a result may have 1MB.
_LONGEST_COMMAND = 500  # characters, as `list` shows it
_GLANCE = 0.05
_GRACE = 2.0  # how long a job has between SIGTERM and SIGKILL
_WORKER_FOLLOWS = 0.25  # When a worker is killed with its jobs, it is dead within this time of them.


def start(command: str, workdir: str | None, pty: bool, session: str | None) -> jobs.Job:
    """Raises UnusableCommandError."""
    note = os.environ.get(VARIABLE)
    if note == "":
        raise UnusableCommandError(
            "A job can't outlast its call, because [sandbox.terminal] has fresh = true. Run it without background."
        )
    folder = jobs.store() / f"proc_{os.urandom(6).hex()}"
    with contextlib.ExitStack() as undo:
        folder.mkdir(parents=True)
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        jobs.forget_old()
        if note:
            Path(note).touch()
        os.mkfifo(folder / "input")
        inbox = os.open(folder / "input", os.O_RDWR | os.O_NONBLOCK)
        undo.callback(os.close, inbox)
        shell = Shell(command, workdir, pty, takes_input=True)
        undo.callback(shell.close)
        undo.callback(shell.process.wait)
        undo.callback(shell.signal, signal.SIGKILL)
        record = jobs.Record(command[:_LONGEST_COMMAND], session, shell.process.pid, time.time(), note or "", pty)
        record.save(folder)
        job = jobs.Job(folder)
        threading.Thread(target=_Attendant(shell, folder, record, inbox).run, daemon=True).start()
        undo.pop_all()
    return job


class _Attendant:
    def __init__(self, shell: Shell, folder: Path, record: jobs.Record, inbox: int) -> None:
        self._shell = shell
        self._folder = folder
        self._record = record
        self._inbox = inbox
        self._unsent = b""
        self._is_mid_line = False
        self._has_output = True
        self._is_saved = True
        self._look_due = 0.0
        self._kill_due = math.inf

    def run(self) -> None:
        """It stays after the shell for as long as a child has the output, since a closed pipe would end that child."""
        atexit.register(self._kill)  # Without isolation, nothing else ends the job with the program.
        try:
            while self._record.exit_code is None or self._has_output:
                self._transfer()
                if monotonic() >= self._look_due:
                    self._look()
                    self._look_due = monotonic() + _GLANCE
            self._save()
        except BaseException:
            self._kill()
            raise
        finally:
            atexit.unregister(self._kill)
            self._shell.close()
            os.close(self._inbox)

    def _transfer(self) -> None:
        shell, poller = self._shell, select.poll()
        if self._has_output:
            poller.register(shell.output, select.POLLIN)
        if self._unsent:
            poller.register(shell.input, select.POLLOUT)
        else:
            poller.register(self._inbox, select.POLLIN)
        for ready, _ in poller.poll(_GLANCE * 1000):
            if ready != shell.output:
                self._pass_input()
            elif (data := shell.read()) is not None:
                self._has_output = bool(data)
                self._log(data)

    def _pass_input(self) -> bool:
        """Returns whether all of it has been passed on."""
        while True:
            try:
                self._unsent = self._unsent or os.read(self._inbox, 65536)
            except BlockingIOError:
                return True
            self._is_mid_line = not self._unsent.endswith((b"\n", b"\r"))
            try:
                self._unsent = self._unsent[os.write(self._shell.input, self._unsent) :]
            except BlockingIOError:
                return False
            except OSError:  # The job has closed its input.
                self._unsent, self._record.takes_input, self._is_saved = b"", False, False

    def _log(self, data: bytes) -> None:
        record, log = self._record, self._record.log + data
        excess = max(len(log) - _KEPT, 0)
        if excess:  # The end of a line would pass for a whole one.
            excess = log.find(b"\n", excess - 1, excess + _KEPT // 2) + 1 or excess
        record.bytes_dropped += excess
        record.lines_dropped += log.count(b"\n", 0, excess)
        record.log, self._is_saved = log[excess:], False

    def _look(self) -> None:
        """See to requests, and to the shell's end."""
        shell, record = self._shell, self._record
        if (self._folder / "close").exists() and self._pass_input():
            if self._is_mid_line:  # On a terminal, the first Ctrl-D only hands over the unfinished line.
                shell.end_input()
            shell.end_input()
            self._is_mid_line = False
            record.takes_input = shell.is_terminal
            self._save()
            (self._folder / "close").unlink(missing_ok=True)
        if self._kill_due == math.inf and (self._folder / "kill").exists():
            record.was_killed, self._kill_due = record.exit_code is None, monotonic() + _GRACE
            shell.signal(signal.SIGTERM)
            if shell.is_terminal:  # An interactive shell ignores the first, and passes this one to its own jobs.
                shell.signal(signal.SIGHUP)
        is_quiet = shell.exit_code is not None and not self._has_output
        if monotonic() >= self._kill_due or (is_quiet and self._kill_due < math.inf):
            self._kill()
            self._has_output = False  # A child that has left the group may still have it.
        if record.exit_code is None and shell.exit_code is not None:
            if shell.exit_code == 128 + signal.SIGKILL and not record.was_killed:
                time.sleep(_WORKER_FOLLOWS)  # If so, the runner's note must give the reason, and not this record.
            self._log(shell.read_rest())
            record.exit_code = shell.exit_code
        if not self._is_saved:
            self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError):  # The disk may have room by the next time.
            self._record.save(self._folder)
            self._is_saved = True

    def _kill(self) -> None:
        self._shell.signal(signal.SIGKILL)
        self._shell.process.wait()
