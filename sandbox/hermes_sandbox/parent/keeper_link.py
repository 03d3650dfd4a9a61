"""The parent's socket to one keeper, and the worker's output. Callers and the monitor both read these."""

import contextlib
import math
import os
import select
import signal
from time import monotonic
from typing import TYPE_CHECKING

from hermes_sandbox.faults import MAX_DENIALS, Action, Cause, Denial, Fault
from hermes_sandbox.parent.transcript import Transcript
from hermes_sandbox.platform import processes
from hermes_sandbox.policy import MB, Confinement, Policy
from hermes_sandbox.protocol import keeper_messages as messages
from hermes_sandbox.protocol.order import ExitReason
from hermes_sandbox.system import descriptors, native

if TYPE_CHECKING:
    from hermes_sandbox.cgroups.leaf import Leaf

TIME_TO_SAVE = 6.0  # how long a server has to end by itself

_MAX_WATCHED = 2000


class KeeperLink:
    def __init__(self, socket: int, output: int, policy: Policy) -> None:
        self.socket = socket
        self.output = output
        self.output_open = True
        self.keeper: processes.ProcessHandle | None = None
        self.worker_pid: int | None = None
        self.leaf: Leaf | None = None  # the worker's cgroup
        self.confinement: Confinement | None = None
        self.failure: Fault | None = None  # the keeper's own, or why the worker never started
        self.refused_process_at = 0.0
        self.unwaited_tasks = 0
        self.stop_sent_at: float | None = None
        self.ends_by: float | None = None  # The worker has been asked to end, and is stopped at this time.
        self.ended = False  # the worker and all its family are dead
        self.hung_up = False  # The keeper has gone too.
        self.denials: dict[Denial, float] = {}  # not yet taken, each with its time
        self._ending: messages.Ended | None = None
        self._transcript = Transcript(policy.secrets)
        self._most_denials = _MAX_WATCHED if policy.watch else 2 * MAX_DENIALS
        self._unsent = b""
        self._inbox = bytearray()
        self._poller = native.poll()
        self._poller.register(socket, select.POLLIN)
        self._lock = native.Lock()
        self._closed = False

    @property
    def has_news(self) -> bool:
        return bool(self._transcript or self.denials)

    @property
    def has_unread(self) -> bool:
        """Whether the keeper has said anything new. This is several times quicker than `read`."""
        with self._lock:
            return not self._closed and bool(self._poller.poll(0))

    def send(self, message: messages.ToKeeper, passing: tuple[int, ...] = ()) -> None:
        """What the socket has no room for waits for `flush`. Only the first message may pass descriptors."""
        with self._lock:
            self._unsent += messages.encode(message)
            if passing and not self._closed:
                with contextlib.suppress(ConnectionError):
                    self._unsent = self._unsent[descriptors.send(self.socket, self._unsent, passing) :]
        self.flush()

    def flush(self) -> bool:
        """Returns whether all has gone. To a keeper that has ended, it has."""
        with self._lock:
            try:
                if self._unsent and not self._closed:
                    self._unsent = self._unsent[descriptors.send(self.socket, self._unsent) :]
            except BlockingIOError:
                pass
            except OSError:
                self._unsent = b""
            return self._closed or not self._unsent

    def stop(self, wait: bool, with_stack: bool) -> None:
        """Have the keeper kill the worker's family. Only the first time counts."""
        if self.stop_sent_at is None:
            self.stop_sent_at = monotonic()
            self.send(messages.Stop(wait, with_stack))
            self.signal_keeper(signal.SIGCONT)

    def ask_to_end(self, with_stack: bool = False) -> None:
        if self.ends_by is None and self.stop_sent_at is None:
            self.ends_by = monotonic() + TIME_TO_SAVE
            self.send(messages.Nudge(int(messages.STACK_SIGNAL if with_stack else signal.SIGTERM)))
            self.signal_keeper(signal.SIGCONT)

    def interrupt(self) -> None:
        """The signal is sent from here, since through the keeper it could come late and hit the next call."""
        keeper, pid = self.keeper, self.worker_pid
        if keeper and pid and not self.ended:
            with contextlib.suppress(OSError), contextlib.closing(processes.ProcessHandle(pid)) as worker:
                if pid in processes.table.children(keeper.pid):  # Otherwise the pid may be another's by now.
                    worker.signal(signal.SIGINT)

    def signal_keeper(self, number: signal.Signals) -> None:
        with self._lock:
            if self.keeper:
                self.keeper.signal(number)

    def read(self) -> None:
        """Take in what has come, without waiting."""
        with self._lock:
            if self._closed:
                return
            with contextlib.suppress(BlockingIOError):
                while not self.hung_up:
                    self._read_messages()
            with contextlib.suppress(BlockingIOError):
                if self.output_open:
                    data = os.read(self.output, MB)
                    self._transcript.feed(data)
                    self.output_open = bool(data)

    def note(self, denied: messages.Denied) -> None:
        """What the gateway refused counts as the keeper's word does."""
        with self._lock:
            self._note(denied)

    def take_printed(self) -> str:
        with self._lock:
            return self._transcript.take()

    def take_denials(self, until: float = math.inf) -> dict[Denial, float]:
        with self._lock:
            taken = {denial: time for denial, time in self.denials.items() if time < until}
            for denial in taken:
                del self.denials[denial]
            return taken

    def refused_process_since(self, time: float) -> bool:
        return self.refused_process_at > time or bool(self.leaf and self.leaf.refused_process_at() > time)

    def death_with_keeper(self) -> Fault | None:
        """How the worker ends, if its keeper was killed. That is known even in the moment before the socket closes."""
        is_dying = self.keeper is not None and processes.table.is_dying(self.keeper.pid)
        self.read()
        was_killed = (is_dying or self.hung_up) and self._ending is None
        return _crash(-signal.SIGKILL) if was_killed else None

    def cause_of_death(self) -> Fault:
        """Explain the death of a worker that the parent had no reason to kill."""
        if self.failure:
            return Fault(Cause.CRASHED, f"was ended, as its keeper failed: {self.failure.detail}")
        status, reason = self._ending or (None, ExitReason.NONE)
        if self.hung_up and self._ending is None:  # the keeper was killed, and the worker dies with it
            status = -signal.SIGKILL
        if reason == ExitReason.OUT_OF_MEMORY or (self.leaf and self.leaf.was_killed_for_memory()):
            return Fault(Cause.MEMORY)
        if status == -signal.SIGXFSZ:
            return Fault(Cause.DISK)
        if reason == ExitReason.BROKEN_PIPES or status is None:
            return Fault(Cause.PROTOCOL, "it closed its pipes")
        return _crash(status)

    def abandon(self) -> None:
        """Give up on a keeper that was never forked. If it ever is, it will find the socket closed."""
        self.ended = self.hung_up = True

    def disown(self) -> None:
        """Let go in a fork of the host program, since the keeper and its cgroup belong to the original."""
        self._lock = native.Lock()
        self._closed = self.ended = self.hung_up = True
        self.keeper = self.leaf = None

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = self.ended = self.hung_up = True
                self._transcript.feed(b"")
                descriptors.close(self.socket, self.output)
                if self.keeper:
                    self.keeper.close()
                if self.leaf:
                    self.leaf.remove()

    def _read_messages(self) -> None:
        try:
            data = os.read(self.socket, 65536)
        except ConnectionError:
            data = b""
        if not data:
            self.ended = self.hung_up = True
        self._inbox += data
        for message in messages.take(self._inbox):
            self._note(message)

    def _note(self, message: messages.ToKeeper | messages.FromKeeper) -> None:
        match message:
            case messages.KeeperStarted(pid):
                self.keeper = processes.ProcessHandle(pid)
            case messages.WorkerStarted(pid):
                self.worker_pid = pid
            case Confinement():
                self.confinement = message
            case messages.KeeperFailed(cause, detail):
                self.failure = Fault(Cause(cause), detail)
            case messages.Denied(action, target, time):
                self._note_denial(Denial(Action(action), target), time)
            case messages.ProcessRefused(time):
                self.refused_process_at = time
            case messages.StartedUnwaited(so_far):
                self.unwaited_tasks = so_far
            case messages.Ended():
                self._ending, self.ended = message, True

    def _note_denial(self, denial: Denial, time: float) -> None:
        if denial.action is Action.NETWORK:  # a connection says more than the look-up that came before it
            self.denials.pop(Denial(Action.NETWORK, denial.target.rpartition(":")[0]), None)
        self.denials.pop(denial, None)
        self.denials[denial] = time
        if len(self.denials) > self._most_denials:
            del self.denials[next(iter(self.denials))]


def _crash(status: int) -> Fault:
    name = processes.signal_name(-status) if status < 0 else ""
    return Fault(Cause.CRASHED, processes.ending(status), signal=name)
