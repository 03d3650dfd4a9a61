"""The parent's line to one keeper, and the worker's output. The caller and the monitor both read these."""

import contextlib
import os
import signal
from typing import Any, NamedTuple

from hermes_sandbox.faults import MAX_TARGET, Action, Cause, Denial, Fault
from hermes_sandbox.masking import Transcript
from hermes_sandbox.platform.processes import ProcessHandle
from hermes_sandbox.policy import MB
from hermes_sandbox.protocol import frames
from hermes_sandbox.system import descriptors, native

_LONGEST_PRINTED = 20_000


class Confinement(NamedTuple):
    missing: tuple[str, ...]
    landlock_abi: int
    private_shared_memory: bool


class KeeperLink:
    def __init__(self, socket: int, output: int, secrets: tuple[str, ...]) -> None:
        self.socket = socket
        self.output = output
        self.keeper: ProcessHandle | None = None
        self.worker_pid: int | None = None
        self.confinement: Confinement | None = None
        self.failure: Fault | None = None  # why the worker never started
        self.crowded = False  # a fork or a thread was refused
        self.ended = False  # the worker and all its family are dead
        self.status: int | None = None  # None if the keeper killed it
        self.exit_reason = 0
        self.hung_up = False
        self.keeper_lost = False
        self.output_open = True
        self.printed = ""  # the end of what `take_printed` gave; a call starts it afresh
        self._denials: dict[Denial, None] = {}
        self._transcript = Transcript(secrets)
        self._inbox = bytearray()
        self._lock = native.Lock()
        self._closed = False

    @property
    def has_news(self) -> bool:
        return bool(self._transcript or self._denials)

    @property
    def has_denials(self) -> bool:
        return bool(self._denials)

    def send(self, data: bytes) -> int:
        """Returns how much is dealt with. To a keeper that has gone, that is all of it."""
        with self._lock:
            try:
                return len(data) if self._closed else descriptors.send(self.socket, data)
            except BlockingIOError:
                return 0
            except OSError:
                return len(data)

    def signal_keeper(self, number: signal.Signals) -> None:
        with self._lock:
            if self.keeper:
                self.keeper.signal(number)

    def absorb(self) -> None:
        """Read what has come, without waiting."""
        with self._lock:
            if self._closed:
                return
            with contextlib.suppress(BlockingIOError):
                while not self.hung_up:
                    self._read_events()
            with contextlib.suppress(BlockingIOError):
                if self.output_open:
                    self._transcript.feed(data := os.read(self.output, MB))
                    self.output_open = bool(data)

    def take_printed(self) -> str:
        with self._lock:
            if text := self._transcript.take():
                self.printed = (self.printed + text)[-_LONGEST_PRINTED:]
            return text

    def take_denials(self) -> list[Denial]:
        with self._lock:
            denials, self._denials = list(self._denials), {}
            return denials

    def abandon(self) -> None:
        self.ended = self.hung_up = self.keeper_lost = True

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = self.ended = self.hung_up = True
                self._transcript.feed(b"")
                descriptors.close(self.socket, self.output)
                if self.keeper:
                    self.keeper.close()

    def _read_events(self) -> None:
        try:
            data = os.read(self.socket, 65536)
        except ConnectionError:
            data = b""
        if not data:
            self.keeper_lost = not self.ended
            self.ended = self.hung_up = True
        self._inbox += data
        for event in frames.take_trusted(self._inbox):
            self._note(event)

    def _note(self, event: Any) -> None:
        match event:
            case ("keeper", pid):
                self.keeper = ProcessHandle(pid)
            case ("started", pid):
                self.worker_pid = pid
            case ("confined", *details):
                self.confinement = Confinement(*details)
            case ("failed", cause, detail):
                self.failure = Fault(Cause(cause), detail)
            case ("denied", action, target) if len(self._denials) < frames.MAX_DENIALS:
                self._denials[Denial(Action(action), target[:MAX_TARGET])] = None
            case ("crowded",):
                self.crowded = True
            case ("ended", status, exit_reason):
                self.status, self.exit_reason, self.ended = status, exit_reason, True
