"""Background jobs as any of the sandbox's workers finds them, which is in files that outlast the job's own worker.

Each job has a folder. Its thread, in `job_thread.py`, keeps `record` up to date, and holds the named pipe `input` open.
So a job whose pipe has no reader has lost its worker. The files `kill` and `close` are requests to that thread.
"""

import atexit
import contextlib
import errno
import functools
import json
import os
import select
import shutil
import signal
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from hermes_sandbox.faults import Cause
from hermes_sandbox.protocol.job_notes import VARIABLE, Dismissal

_KEPT_JOBS = 32  # of those that have ended
_SHOWN = 16 * 1024  # bytes of output, for every action but `log`
_GLANCE = 0.02
_LONGEST_WRITE = 5.0

# For each cause, the error and the key in hermes.toml.
_LIMITS: dict[str, tuple[str, str]] = {
    Cause.CPU: ("cpu_limit", "cpu"),
    Cause.MEMORY: ("memory_limit", "memory"),
    Cause.DISK: ("disk_limit", "disk"),
    Cause.PROCESSES: ("process_limit", "processes"),
}
_REASONS: dict[str, str] = {
    Cause.TIMEOUT: "another call ran past its timeout, which ended their worker",
    Cause.CANCELLED: "its session or its runner was closed",
    Dismissal.CLOSED: "its session or its runner was closed",
    Dismissal.REPLACED: "a reload, or a change to its session, replaced its worker",
    Dismissal.ROOM: "its worker had to make room for another, under max_workers",
}


class JobError(Exception):
    """The message is for the model."""


@dataclass
class Record:
    command: str
    session: str | None
    pid: int
    started: float
    note: str  # the file in which the runner says why the job's worker ended
    is_terminal: bool
    exit_code: int | None = None
    was_killed: bool = False
    takes_input: bool = True
    bytes_dropped: int = 0  # These two count what has gone from the start of the log.
    lines_dropped: int = 0
    log: bytes = field(default=b"", repr=False)

    def save(self, folder: Path) -> None:
        """A reader sees all of the old record or all of the new."""
        header = json.dumps({name: value for name, value in vars(self).items() if name != "log"})
        (folder / "draft").write_bytes(header.encode() + b"\n" + self.log)
        (folder / "draft").replace(folder / "record")

    @classmethod
    def load(cls, folder: Path) -> "Record":
        header, _, log = (folder / "record").read_bytes().partition(b"\n")
        return cls(**json.loads(header), log=log)


class Job:
    """A job as it was when this was made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_attended = _has_reader(folder / "input")  # This comes first, since the thread saves before it leaves.
        try:
            self.record = Record.load(folder)
        except (OSError, ValueError, TypeError):
            raise JobError(f"The record of the job {folder.name} has been removed or damaged.") from None

    @property
    def status(self) -> str:
        if self.record.exit_code is not None:
            return "killed" if self.record.was_killed else "exited"
        return "running" if self.is_attended else "lost"

    def summary(self) -> dict[str, Any]:
        record = self.record
        fields = {"session_id": self.folder.name, "command": record.command, "pid": record.pid, "status": self.status}
        if self.status == "lost":
            return {**fields, "exit_code": 128 + signal.SIGKILL, **_explain(*_read_note(record.note))}
        if record.exit_code == 128 + signal.SIGXFSZ:
            return {**fields, "exit_code": record.exit_code, **_explain(Cause.DISK, "")}
        return fields if record.exit_code is None else {**fields, "exit_code": record.exit_code}

    def report(self) -> dict[str, Any]:
        log = self.record.log
        truncated = len(log) > _SHOWN or self.record.bytes_dropped > 0
        return {**self.summary(), "output": log[-_SHOWN:].decode(errors="replace"), "truncated": truncated}

    def lines(self, offset: int | None, limit: int) -> dict[str, Any]:
        """A line keeps its number when earlier ones are dropped."""
        *whole, last = self.record.log.split(b"\n")
        lines = [line + b"\n" for line in whole] + ([last] if last else [])
        dropped, limit = self.record.lines_dropped, int(limit)
        first = max(len(lines) - limit if offset is None else int(offset) - dropped, 0)
        return {
            **self.summary(),
            "output": b"".join(lines[first : first + limit]).decode(errors="replace"),
            "offset": dropped + first,
            "total_lines": dropped + len(lines),
            "truncated": self.record.bytes_dropped > 0,
        }

    def wait(self, timeout: float) -> "Job":
        job, deadline = self, monotonic() + timeout
        while job.status == "running" and monotonic() < deadline:
            sleep(_GLANCE)
            job = Job(self.folder)
        return job

    def kill(self, timeout: float) -> "Job":
        """A job that has exited may have left children, and those are ended too."""
        job, deadline = self, monotonic() + timeout
        if job.is_attended:
            (self.folder / "kill").touch()
        while job.is_attended and monotonic() < deadline:
            sleep(_GLANCE)
            job = Job(self.folder)
        return job

    def write(self, text: str, timeout: float) -> None:
        self._require_running()
        if not self.record.takes_input or (self.folder / "close").exists():
            raise JobError("The job's input is closed, so nothing was sent.")
        try:
            data = text.encode()
        except UnicodeEncodeError:
            raise JobError("The data has broken Unicode, and was not sent.") from None
        sent, deadline = 0, monotonic() + min(timeout, _LONGEST_WRITE)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # The job may end meanwhile.
            pipe = os.open(self.folder / "input", os.O_WRONLY | os.O_NONBLOCK)
            stack.callback(os.close, pipe)
            poller = select.poll()
            poller.register(pipe, select.POLLOUT)
            while sent < len(data) and poller.poll(max(deadline - monotonic(), 0) * 1000):
                sent += os.write(pipe, memoryview(data)[sent:])
        if sent < len(data):
            raise JobError(f"The job has stopped reading its input. Only {sent} of {len(data)} bytes were sent.")

    def submit(self, text: str, timeout: float) -> None:
        """On a terminal, the Enter key sends a carriage return."""
        self.write(text + ("\r" if self.record.is_terminal else "\n"), timeout)

    def end_input(self) -> None:
        if self.status != "running":
            return
        request, deadline = self.folder / "close", monotonic() + 5 * _GLANCE
        request.touch()
        while request.exists() and monotonic() < deadline:  # A terminal takes input again once this is done.
            sleep(_GLANCE)

    def _require_running(self) -> None:
        if self.status != "running":
            ending = self.summary().get("error") or f"The job has ended, with exit code {self.record.exit_code}."
            raise JobError(f"Nothing was sent. {ending}")


@functools.cache
def store() -> Path:
    """The folder of all the jobs. Without isolation there is no home, so it lasts as long as this process."""
    if note := os.environ.get(VARIABLE):
        return Path(note).parent
    folder = tempfile.mkdtemp(prefix="hermes-jobs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def of_session(session: str | None) -> list[Job]:
    """Sessions can share a home, and still each has only its own jobs."""
    return [job for job in _all() if job.record.session == session]


def find(name: str, session: str | None) -> Job:
    folder = next((each for each in store().glob("proc_*") if each.name == name), None)
    if folder and (job := Job(folder)).record.session == session:
        return job
    raise JobError(f"This session has no job {name[:100]!r}. The action list shows those that it has.")


def forget_old() -> None:
    jobs = _all()
    ended = sorted((job for job in jobs if not job.is_attended), key=lambda job: job.folder.stat().st_mtime)
    old = ended[:-_KEPT_JOBS]
    for job in old:
        shutil.rmtree(job.folder, ignore_errors=True)
    for note in {job.record.note for job in old} - {job.record.note for job in jobs if job not in old}:
        with contextlib.suppress(OSError):
            os.unlink(note)


def _all() -> list[Job]:
    jobs = []
    for folder in store().glob("proc_*"):
        with contextlib.suppress(JobError):  # Another worker may be making it, or removing it.
            jobs.append(Job(folder))
    return sorted(jobs, key=lambda job: job.record.started)


def _has_reader(pipe: Path) -> bool:
    try:
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT):
            raise
        return False
    return True


def _read_note(path: str) -> tuple[str, str]:
    try:
        note = json.loads(Path(path).read_bytes())
        return str(note["cause"]), str(note["detail"])[:500]
    except (OSError, ValueError, LookupError, TypeError):  # A runner that is killed leaves none.
        return "", ""


def _explain(cause: str, detail: str) -> dict[str, str]:
    if cause in _LIMITS:
        error_type, key = _LIMITS[cause]
        return {
            "error": f"The job was ended, because the terminal's commands and jobs went over their {key} limit.",
            "error_type": error_type,
            "hint": f"Set {key} under [sandbox.terminal] in hermes.toml.",
        }
    if cause in _REASONS:
        reason = _REASONS[cause]
    elif cause == Cause.CRASHED:
        reason = f"its worker {detail}"
    else:
        reason = f"its worker was stopped ({cause}: {detail})" if cause else "the runner that had it has stopped"
    return {"error": f"The job was ended, because {reason}.", "error_type": "interrupted"}
