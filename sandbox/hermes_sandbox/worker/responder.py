"""Writes a worker's replies, from any of its threads."""

import _thread
from os import getpid, write  # bound now, since tools patch `os`

from hermes_sandbox.faults import Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.policy import MB
from hermes_sandbox.protocol import frames, rate_limit, replies
from hermes_sandbox.protocol.requests import LOAD_CALL
from hermes_sandbox.worker import failures, interrupts
from hermes_sandbox.worker.denials import Attempts, DenialObserver

_VARIABLES_REPORTED = 6


class Responder:
    def __init__(self, pipe: int, observer: DenialObserver) -> None:
        self._pipe = pipe
        self._observer = observer
        self._framer = frames.Framer()
        self._lock = _thread.allocate_lock()
        self._under_way: dict[int, float] = {}  # for each call, when its progress is next due
        self._pid = 0
        self._remarks: list[str] = []
        self._wanted_at_load: list[str] = []  # variables
        self._reserve = bytes(2 * MB)  # never touched; given back so that running out of memory can be reported

    def remark(self, text: str) -> None:
        self._remarks.append(text)

    def begin(self, call_id: int, pid: int) -> None:
        self._under_way[call_id] = 0.0
        self._pid = pid

    def report_progress(self, call_id: int, message: str, done: float | None, total: float | None) -> None:
        """Dropped if the call is over, if it reports too often, or in a fork, whose writes could mix with ours."""
        with interrupts.deferred:
            if getpid() != self._pid or not self._lock.acquire(timeout=0.1):  # A signal handler may cut into a write.
                return
            try:
                if call_id in self._under_way:
                    allowed, self._under_way[call_id] = rate_limit.spend(self._under_way[call_id])
                    if allowed:
                        self._write((call_id, replies.PROGRESS, b"", replies.encode_progress(message, done, total)))
            finally:
                self._lock.release()

    def revise_manifest(self, call_id: int, manifest: bytes) -> None:
        with self._lock:
            if call_id in self._under_way:
                self._write((call_id, replies.MANIFEST, manifest, b""))

    def ask(self, call_id: int, number: int, body: bytes) -> None:
        with interrupts.deferred, self._lock:
            if call_id in self._under_way or call_id == replies.NO_CALL:
                self._write((call_id, replies.ASK, body, number.to_bytes(8) if number else b""))

    def finish(self, call_id: int, max_body: int, body: bytes, error: BaseException | None, attempts: Attempts) -> None:
        if len(body) > max_body:
            body, error = b"", FaultError(Fault(Cause.OUTPUT, str(len(body))))
        has_notes = attempts.suspects or attempts.variables or attempts.connections or self._remarks
        notes = b""
        if error is not None or has_notes or (self._wanted_at_load and _reports_error(body)):
            notes = self._notes(call_id, body, error, attempts)
        with self._lock:
            self._under_way.pop(call_id, None)
            self._write((call_id, replies.RESULT if error is None else replies.FAILURE, body, notes))

    def _write(self, message: tuple[int, int, bytes, bytes]) -> None:
        for unsent in self._framer.pieces(message):
            while (sent := write(self._pipe, unsent)) < len(unsent):
                unsent = memoryview(unsent)[sent:]

    def _notes(self, call_id: int, body: bytes, error: BaseException | None, attempts: Attempts) -> bytes:
        if isinstance(error, MemoryError):
            self._reserve = b""
        denials = self._observer.confirm(attempts)
        fault = None if error is None else self._explain(error, attempts, denials)
        variables = [*self._wanted_at_load, *attempts.variables]
        if call_id == LOAD_CALL:
            self._wanted_at_load = variables
        if (fault and fault.cause is not Cause.REJECTED) or (call_id != LOAD_CALL and _reports_error(body)):
            text = fault.detail if fault else body[:2000].decode(errors="replace")
            denials += (Denial(Action.VARIABLE, name) for name in _likeliest(variables, text))
        attempts.clear()
        remarks, self._remarks = self._remarks, []
        if not (denials or remarks or fault):
            return b""
        return replies.encode_notes(replies.Notes(denials, remarks), fault)

    def _explain(self, error: BaseException, attempts: Attempts, denials: list[Denial]) -> Fault:
        try:
            with self._observer.pause():
                return failures.explain(error, attempts, denials, self._observer)
        except MemoryError:
            raise
        except BaseException:  # an exception class can make any attribute raise
            return Fault(Cause.RAISED, "an exception that can't be examined")


def _reports_error(body: bytes) -> bool:
    return b'"error"' in body[:200]


def _likeliest(variables: list[str], error: str) -> list[str]:
    """Sort variables by how likely each is to explain the error.

    Those that it names come last, after those that look like credentials or addresses.
    """

    def likelihood(name: str) -> tuple[bool, bool]:
        return name in error, name.endswith(("KEY", "TOKEN", "SECRET", "PASSWORD", "URL", "DSN", "_ID"))

    return sorted(dict.fromkeys(variables), key=likelihood)[-_VARIABLES_REPORTED:]
