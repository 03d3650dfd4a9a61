"""The parent's handle on one worker.

    starting ──> idle <──> busy
        └─────────┴─────────┴──> dead

Whoever holds the lease does the I/O. Anyone may condemn the worker: its keeper kills it, which wakes the holder.
"""

import contextlib
import os
import signal
from collections.abc import Callable
from enum import StrEnum
from time import monotonic
from typing import Any

from hermes_sandbox.faults import Cause, Fault
from hermes_sandbox.parent.channel import Channel
from hermes_sandbox.parent.keeper_link import KeeperLink
from hermes_sandbox.parent.waiting import Steps, Wait
from hermes_sandbox.platform import processes
from hermes_sandbox.policy import Limits, Policy, Program
from hermes_sandbox.protocol import frames
from hermes_sandbox.protocol.order import ExitReason
from hermes_sandbox.storage.scratch import Scratch
from hermes_sandbox.system import descriptors

_SLICE = 0.1  # the longest that a caller sleeps without looking at the verdict
_BURIAL_PATIENCE = 0.15
_SPARE_DESCRIPTORS = 8  # left for the monitor, which ends a worker that it has none to measure with


class State(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    DEAD = "dead"


class UndeliveredError(Exception):
    """The worker was lost before it took the request, so another can have it."""


class Worker:
    def __init__(self, sandbox: str, policy: Policy, scratch: Scratch) -> None:
        self.sandbox = sandbox
        self.policy = policy
        self.scratch = scratch
        self.folders = [scratch.root, *([policy.home] if policy.home else [])]  # what `disk` counts
        self.state = State.STARTING
        self.since = monotonic()
        self.calls = frames.LOAD_CALL  # also the id of the latest
        self.running = ""  # the name in the current call
        self.limits = policy.limits  # those of the current call
        self.verdict: Fault | None = None
        self.condemned_at: float | None = None
        self.single_use = False
        self.holder: object = None  # stands for the call that has the lease
        self.control: KeeperLink | None = None
        self.channel: Channel | None = None
        self._framer = frames.Framer()

    def open(self, spawn: Callable[[tuple[int, ...]], None]) -> KeeperLink:
        """Make the pipes, and pass their far ends to `spawn`."""
        made: list[int] = []
        kept: list[int] = []
        try:
            for make in (descriptors.socket_pair, descriptors.pipe, descriptors.pipe, descriptors.pipe):
                made += make()
            socket, far_socket, far_requests, requests, replies, far_replies, output, far_output = made
            descriptors.require_spare(socket, _SPARE_DESCRIPTORS)
            for fd in (socket, requests, replies, output):
                os.set_blocking(fd, False)
            with contextlib.suppress(OSError):  # or the worker could reopen it through /proc, and make it look unread
                os.fchmod(requests, 0)
            spawn((far_socket, far_requests, far_replies, far_output))
            self.channel = Channel(requests, far_requests, replies)
            kept = [requests, far_requests, replies, socket, output]
        finally:
            descriptors.close(*(fd for fd in made if fd not in kept))
        self._reply_wait = Wait(_SLICE, readable=replies)
        self.control = KeeperLink(socket, output, self.policy.secrets)
        return self.control

    def load(self, program: Program, nudge_launcher: Callable[[], None]) -> Steps[frames.Reply]:
        control = self._control()
        order = frames.frame([self.policy.to_wire(), program.entry, dict(program.setup), self.scratch.root])
        deadline = monotonic() + max(self.policy.limits.load_timeout, 30)
        while order or not control.confinement:
            order = order[control.send(order) :] if order else order
            if self.verdict or control.ended or control.failure:
                yield from self._bury()
                raise control.failure or self.verdict or self._early_death()
            if monotonic() > deadline:
                raise Fault(Cause.NO_START, "the launcher did not answer")
            began = monotonic()
            # The monitor reads this socket too, and may get there first. A reply ends the wait as well.
            yield Wait(0.02, readable=self._channel().replies, writable=control.socket if order else None)
            control.absorb()
            if not control.keeper and monotonic() - began >= 0.02:
                nudge_launcher()
        self.since = monotonic()
        reply = yield from self._exchange([], frames.MAX_LOAD_REPORT, self.since + self.policy.limits.load_timeout)
        if reply[1] and self.policy.fresh:
            self._become_template(control)
        return reply

    def _early_death(self) -> Exception:
        control = self._control()
        if control.status in (None, -signal.SIGKILL):  # the keeper or the worker was killed from outside
            return UndeliveredError()
        ending = f"it {processes.ending(control.status or 0)} before it was confined"
        return Fault(Cause.NO_START, f"{ending}. {control.take_printed()}".strip())

    def _become_template(self, control: KeeperLink) -> None:
        # A fork would inherit locks that the other threads hold. The worker's word on this counts for nothing.
        self.single_use = processes.threads(control.worker_pid or 0) != 1
        if not self.single_use:
            control.send(frames.frame(["template"]))
        self._channel().send([frames.frame(not self.single_use)])

    def call(self, name: str, arguments: Any, context: Any, limits: Limits) -> Steps[frames.Reply]:
        self.calls += 1
        request = self._framer.pieces((self.calls, name, arguments, context, limits.output))
        if self.control:
            self.control.printed, self.control.crowded = "", False
        self.running, self.limits, self.since, self.state = name, limits, monotonic(), State.BUSY
        return self._exchange(request, limits.output, self.since + limits.timeout)

    def _exchange(self, unsent: frames.Pieces, max_body: int, deadline: float) -> Steps[frames.Reply]:
        """With nothing to send, it awaits the load's report."""
        channel, is_call = self._channel(), bool(unsent)
        sent = channel.send(unsent)
        while True:
            left = deadline - monotonic()
            self._reply_wait.seconds = seconds = _SLICE if left > _SLICE else max(left, 0)
            if unsent:
                yield Wait(seconds, channel.replies, channel.requests)
                sent += channel.send(unsent)
            else:
                yield self._reply_wait
            if count := channel.read():
                try:
                    if reply := channel.take_reply(self.calls, max_body):
                        if unsent:
                            raise frames.ProtocolError("it replied before it had the whole request")
                        return reply
                except frames.ProtocolError as error:
                    self.condemn(Fault(Cause.PROTOCOL, str(error)))
            elif monotonic() >= deadline:
                self.condemn(Fault(Cause.TIMEOUT), with_stack=True)
            if count == 0 or self.verdict or (count is None and self._control().ended):
                raise (yield from self._failure(sent if is_call else None, unsent))

    def _failure(self, sent: int | None, unsent: frames.Pieces) -> Steps[Exception]:
        verdict = self.verdict
        yield from self._bury()
        control = self._control()
        verdict = verdict or self.verdict
        if verdict and verdict.cause in (Cause.TIMEOUT, Cause.CANCELLED):
            return verdict
        fault = verdict or self.cause_of_death()
        if sent is not None and control.ended:
            unread = self._channel().unread_request_bytes()
            # A worker that is being killed may still read once, but no handler runs on a part of a request.
            if unread >= sent or (fault.label == "SIGKILL" and (unread or unsent)):
                return UndeliveredError()
        return fault

    def cause_of_death(self) -> Fault:
        control = self._control()
        if control.failure:
            return Fault(Cause.CRASHED, f"was ended, as its keeper failed: {control.failure.detail}")
        if control.exit_reason == ExitReason.OUT_OF_MEMORY:
            return Fault(Cause.MEMORY)
        if control.status == -signal.SIGXFSZ:
            return Fault(Cause.DISK)
        if control.exit_reason == ExitReason.BROKEN_PIPES or (control.status is None and not control.keeper_lost):
            return Fault(Cause.PROTOCOL, "it closed its pipes")
        status = -signal.SIGKILL if control.status is None else control.status
        return Fault(
            Cause.CRASHED, processes.ending(status), label=processes.signal_name(-status) if status < 0 else ""
        )

    def _bury(self) -> Steps[None]:
        """Wait briefly for the keeper's word that the family is dead, and how the worker ended."""
        control = self._control()
        self._stop(wait=True, with_stack=False)
        give_up = monotonic() + _BURIAL_PATIENCE
        control.absorb()
        while not control.ended and monotonic() < give_up:
            yield Wait(0.005, readable=control.socket)
            control.absorb()

    def condemn(self, verdict: Fault, with_stack: bool = False) -> None:
        """Have the worker killed. The first verdict stands."""
        if self.verdict is None:
            self.verdict = verdict
        self._stop(wait=with_stack, with_stack=with_stack)

    def _stop(self, wait: bool, with_stack: bool) -> None:
        if self.control and self.condemned_at is None:
            self.condemned_at = monotonic()
            self.control.send(frames.frame(["stop", wait, with_stack]))
            self.control.signal_keeper(signal.SIGCONT)

    def discard(self) -> None:
        """For the holder, or for anyone once there is none. The monitor sees the keeper out."""
        self._stop(wait=False, with_stack=False)
        if self.channel:
            self.channel.close()
        self.state = State.DEAD

    def _channel(self) -> Channel:
        assert self.channel is not None, "the worker was never opened"
        return self.channel

    def _control(self) -> KeeperLink:
        assert self.control is not None, "the worker was never opened"
        return self.control
