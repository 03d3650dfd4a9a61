"""Hears of every call and event, and keeps the log and the figures. Writing waits for the next `flush`."""

import itertools
import json
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hermes_runner.catalog.sandbox import Sandbox
from hermes_runner.hints import grant_hints
from hermes_runner.hints.error_messages import ErrorMessages, strip_runner_frames
from hermes_runner.results.outcome import Outcome
from hermes_runner.telemetry import log_file
from hermes_runner.telemetry.call_record import LONGEST_DETAIL, CallRecord
from hermes_runner.telemetry.events import EventFeed, OnEvent
from hermes_runner.telemetry.stats import Stats
from hermes_sandbox.faults import Action, Denial, Fault
from hermes_sandbox.masking import mask
from hermes_sandbox.parent.events import HttpRequest, Listener
from hermes_sandbox.system import native

_BACKLOG = 5000  # records; past this, the caller writes them itself
_MAX_REMARKS = 50
_LONG_WAIT, _LONG_WAIT_REPEAT = 1.0, 60.0

OnNotice = Callable[[ErrorMessages, bytes], None]


class Recorder:
    def __init__(self, log: Path, warn: Callable[[str], None], on_event: OnEvent | None = None) -> None:
        self.remarks: dict[str, dict[str, None]] = {}  # by sandbox
        self._log = log
        self._warn = warn
        self._on_event = on_event
        self._log_is_failing = False
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        """A fork of the host mustn't log or count what its parent did."""
        self.stats: defaultdict[str, Stats] = defaultdict(Stats)
        self._pid = os.getpid()
        self.changes = 0  # counts changes to `stats`
        self.lock = native.Lock()  # held to write, and to read or change `stats`
        self._pending: deque[CallRecord | log_file.Record] = deque()
        self._call_ids = itertools.count(int.from_bytes(os.urandom(8)) >> 1)  # far from any other runner's
        self._feed = EventFeed(self._on_event, self._warn) if self._on_event else None

    def listener(self, messages: ErrorMessages, on_notice: OnNotice = lambda *_: None) -> Listener:
        """Make the listener for one sandbox's pool."""
        return _SandboxEvents(self, messages, on_notice)

    def called(self, record: CallRecord, outcome: Outcome) -> None:
        record.call_id = record.call_id or next(self._call_ids)
        record.finish(outcome)
        self.keep(record)

    def approved(self, record: CallRecord) -> str | None:
        """Returns once the call is on the disk, or else says why it isn't."""
        record.call_id = next(self._call_ids)
        return self.flush(record.approved())

    def load_failed(self, messages: ErrorMessages, fault: Fault) -> None:
        text, hint = messages.load_trouble(fault)
        self.add("load_failed", messages.sandbox, text=text, hint=hint, trace=fault.trace)

    def check_backlog(self, sandbox: Sandbox) -> None:
        """Where calls wait long for a worker, say which key would help. Once a minute is enough."""
        backlog = sandbox.pool.backlog
        if backlog.seconds < _LONG_WAIT:
            return
        with self.lock:
            stats = self.stats[sandbox.name]
            if stats.long_wait and time.time() - stats.long_wait["time"] < _LONG_WAIT_REPEAT:
                return
            hint = sandbox.messages.queue_advice(backlog.is_capped)
            stats.long_wait = {"time": time.time(), "hint": hint}
            self.changes += 1
        self.add("notice", sandbox.name, text=f"calls have waited over {_LONG_WAIT:g}s for a worker", hint=hint)

    def remarked(self, sandbox: str, text: str) -> None:
        said = self.remarks.setdefault(sandbox, {})
        if text not in said and len(said) < _MAX_REMARKS:
            said[text] = None
            self.add("notice", sandbox, text=text)
            self._warn(f"{sandbox} {text}.")

    def add(self, event: str, sandbox: str, **details: Any) -> None:
        self.keep(log_file.record(event, sandbox, **details))

    def keep(self, record: CallRecord | log_file.Record) -> None:
        self._pending.append(record)
        if len(self._pending) > _BACKLOG:
            self.flush()

    def flush(self, durable: log_file.Record | None = None) -> str | None:
        """Returns what kept the log from being written. With `durable`, it adds that and waits for the disk."""
        with self.lock:
            if durable:
                self._pending.append(durable)
            lines = [self._count_and_format(self._pending.popleft()) for _ in range(len(self._pending))]
            if not lines:
                return None
            if self._feed:
                self._feed.put(lines)
            was_failing, trouble = self._log_is_failing, None
            try:
                log_file.append(self._log, "".join(lines), sync=durable is not None)
            except OSError as error:
                trouble = error.strerror or str(error)
            self._log_is_failing = trouble is not None
        if trouble and not was_failing:
            self._warn(
                f"The log {self._log} can't be written: {trouble}. Calls go on unlogged, unless they need approval."
            )
        return trouble

    def close(self) -> None:
        self.flush()
        if self._feed:
            self._feed.finish()

    def _count_and_format(self, record: CallRecord | log_file.Record) -> str:
        if isinstance(record, CallRecord):
            self.changes += 1
            self.stats[record.sandbox_name].count(record)
            return record.line(self._pid)
        if record["event"] == "denied":
            self.changes += 1
            self.stats[record["sandbox"]].denials += 1
        return json.dumps(record) + "\n"


class _SandboxEvents:
    def __init__(self, recorder: Recorder, messages: ErrorMessages, on_notice: OnNotice) -> None:
        self._on_notice = on_notice
        self._recorder = recorder
        self._messages = messages
        self._sandbox = messages.sandbox

    def _add(self, event: str, **details: Any) -> None:
        record, session = log_file.record(event, self._sandbox, **details), self._messages.session
        if session is not None:
            record["session"] = mask(session, self._messages.policy.secrets)[:LONGEST_DETAIL]
        self._recorder.keep(record)

    def printed(self, text: str) -> None:
        self._add("output", text=strip_runner_frames(text))

    def denied(self, denial: Denial) -> None:
        hints = self._messages.grant_hints
        if denial.action is Action.VARIABLE and not hints.is_withheld(denial.target):
            return
        if self._messages.policy.watch:  # the keeper reports all that a program tries, so most of it is harmless
            from hermes_runner.hints.probes import is_probe

            if is_probe(denial, (), str(self._messages.settings.project)):
                return
        hint = hints.for_denial(denial)
        self._add("denied", text=f"tried to {grant_hints.attempt(denial)}", hint=hint, **denial._asdict())

    def requested(self, request: HttpRequest) -> None:
        method, host, path, status, note = request
        text = f"{method} {host}{path} {status or '-'} {note}".rstrip()
        self._add("request", method=method, host=host, path=path, status=status, text=text)

    def remarked(self, text: str) -> None:
        self._recorder.remarked(self._sandbox, text)

    def noticed(self, notice: bytes) -> None:
        self._on_notice(self._messages, notice)

    def lost(self, fault: Fault) -> None:
        failure = self._messages.failure(fault, "An idle worker", self._messages.policy.limits)
        self._add("lost", text=failure.message)
