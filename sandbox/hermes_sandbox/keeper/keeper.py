"""The keeper: one worker's parent, outside its sandbox. It runs no user code.

It starts the worker, answers the system calls that seccomp holds for it, and at the end kills every process that the
worker started and removes the scratch folder. `protocol.keeper_messages` has what it and the parent say.
"""

import contextlib
import os
import select
import signal
import socket
import time
from typing import NoReturn

from hermes_sandbox import platform
from hermes_sandbox.faults import MAX_TARGET, Denial, describe, start_failure
from hermes_sandbox.keeper import lockdown
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import Broker, ConfinedWorker, Missing, attempting
from hermes_sandbox.policy import Confinement, Layer
from hermes_sandbox.protocol import keeper_messages as messages
from hermes_sandbox.protocol.order import ExitNote, Order, Pipes
from hermes_sandbox.worker import serve

_GRACE = 0.05  # how long a worker has to finish dying by itself, or to print its stack
# A Unix socket's path can have 107 bytes, and programs such as Chromium add 45 to TMPDIR.
_LONGEST_TMP, _LONGEST_TMP_FOR_PROGRAMS = 80, 56
_LINK_PERIOD_MS = 3_600_000
_HIGHEST_FD = 256  # the launcher holds only a handful

_confiner = platform.confiner()


def keep(fds: list[int], parent: int | None, abi: int) -> NoReturn:
    """Runs in a new fork of the launcher, and never returns into its code."""
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _close_all_but(*fds, parent)
        Keeper(socket.socket(fileno=fds[0]), parent, fds[4:]).run(Pipes(*fds[1:4]), abi)
        os._exit(0)
    finally:
        os._exit(1)


def watch_children() -> int:
    """A descriptor that turns readable when a child ends or stops."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader


def _close_all_but(*kept: int | None) -> None:
    low = 3
    for fd in (*sorted(filter(None, kept)), _HIGHEST_FD):
        if low < fd:
            os.closerange(low, fd)
        low = fd + 1


class Keeper:
    def __init__(self, link: socket.socket, parent: int | None, lent: list[int]) -> None:
        self._link = link
        self._lent = lent
        self._terminals = tuple(filter(os.isatty, lent))
        self._parent = parent
        self._inbox = bytearray()
        self._worker = 0
        self._exit_note = ExitNote()
        self._status: int | None = None
        self._broker: Broker | None = None
        self._held_calls = -1  # the descriptor on which they arrive
        self._gateway: socket.socket | None = None  # it comes with the order, if the policy has `routing`
        self._poller = select.poll()
        self._poller.register(link, select.POLLIN)
        if parent is not None:
            self._poller.register(parent, select.POLLIN)

    def run(self, pipes: Pipes, abi: int) -> None:
        self._report(messages.KeeperStarted(os.getpid()))
        order = self._await_order()
        if order is None:
            return
        try:
            handshake = self._start_worker(order, pipes, abi)
            self._supervise(order, handshake)
        except Exception as error:
            self._report(messages.KeeperFailed(start_failure(error), describe(error)))
        finally:
            self._end_family()
            self._report(messages.Ended(self._status, self._exit_note.read()))
            order.scratch.remove()

    def denied(self, denial: Denial) -> None:
        self._report(messages.Denied(denial.action, denial.target[:MAX_TARGET], time.monotonic()))

    def refused_process(self) -> None:
        self._report(messages.ProcessRefused(time.monotonic()))

    def started_unwaited(self, count: int) -> None:
        self._report(messages.StartedUnwaited(count))

    def _report(self, message: messages.ToKeeper | messages.FromKeeper) -> None:
        # Never waits: a parent that has stopped reading must not keep the keeper from its other duties.
        # Messages are short, so each goes whole or not at all.
        with contextlib.suppress(OSError):
            self._link.send(messages.encode(message), socket.MSG_DONTWAIT)

    def _receive(self) -> list[messages.ToKeeper | messages.FromKeeper]:
        try:
            data, fds, _, _ = socket.recv_fds(self._link, 65536, 1)
            if fds:
                self._gateway = socket.socket(fileno=fds[0])
        except ConnectionError:
            data = b""
        if not data:
            return [messages.Stop(wait=False, with_stack=False)]
        self._inbox += data
        return messages.take(self._inbox)

    def _await_order(self) -> Order | None:
        """Wait for the order. Returns None if the keeper is told to stop first."""
        while self._parent not in dict(self._poller.poll()):
            match self._receive():
                case [Order() as order]:
                    return order
                case [_, *_]:
                    break
        return None

    def _start_worker(self, order: Order, pipes: Pipes, abi: int) -> socket.socket:
        order.scratch.create()
        order.scratch.link_tmp(longest=_LONGEST_TMP_FOR_PROGRAMS if order.policy.subprocess else _LONGEST_TMP)
        missing: Missing = {}
        with attempting(Layer.PRIVILEGES, missing):
            _confiner.adopt_orphans()
        ours, theirs = socket.socketpair()
        keeper = os.getpid()
        self._worker = os.fork()
        if self._worker == 0:
            try:
                _close_all_but(*pipes, *self._lent, theirs.fileno())
                reach = lockdown.enter(order, pipes, keeper, abi, theirs, missing)
                if reach:
                    serve.run(order.lending(self._lent), pipes, reach, self._exit_note)
            finally:
                os._exit(1)
        theirs.close()
        for fd in {*pipes, *self._lent} - set(self._terminals):
            os.close(fd)
        with contextlib.suppress(OSError):  # If this fails, it fails in the worker too, which reports it.
            _confiner.drop_privileges()
        self._report(messages.WorkerStarted(self._worker))
        return ours

    def _supervise(self, order: Order, handshake: socket.socket) -> None:
        """Returns once the worker has ended, or must."""
        self._child_ended = watch_children()
        self._poller.register(self._child_ended, select.POLLIN)
        self._poller.register(handshake, select.POLLIN)
        if self._gateway:
            self._poller.register(self._gateway, select.POLLIN)
        self._reap()
        while True:
            ready = dict(self._poller.poll(_LINK_PERIOD_MS if self._status is None else 0))
            if not ready:
                order.scratch.touch_link()
            if handshake.fileno() in ready:
                self._poller.unregister(handshake)
                self._hear_lockdown(order, handshake)
            if self._status is not None or self._parent in ready:
                return
            if self._link.fileno() in ready:  # before held calls, which may depend on what it says
                for message in self._receive():
                    if isinstance(message, messages.Stop):
                        self._last_moments(message)
                        return
                    if isinstance(message, messages.Nudge):
                        os.kill(self._worker, message.signal)
                    elif self._broker and isinstance(message, messages.ReleaseFiles):
                        self._broker.release_files()
                    elif self._broker:
                        self._broker.worker_is_template = True
            if self._gateway and self._gateway.fileno() in ready:  # the next will have another authority
                raise OSError("the gateway for secrets, http and proxy has ended")
            if self._broker and ready.get(self._held_calls, 0) & select.POLLIN:
                self._broker.answer_next()
            elif self._held_calls in ready:  # no process is left under the filter
                self._poller.unregister(self._held_calls)
            if self._child_ended in ready:
                self._reap()

    def _hear_lockdown(self, order: Order, handshake: socket.socket) -> None:
        """The worker says this before it has run any user code."""
        with handshake:
            data, fds, _, _ = socket.recv_fds(handshake, 65536, 1)
        for message in messages.take(bytearray(data)):
            if isinstance(message, Confinement) and Layer.NOTIFICATION not in message.missing:
                [self._held_calls] = fds
                self._poller.register(self._held_calls, select.POLLIN)
                reach = lockdown.reach_of(order, message.private_shared_memory)
                confined = ConfinedWorker(
                    self._worker,
                    order.policy,
                    reach,
                    message,
                    order.writable,
                    order.scratch.root,
                    self._gateway,
                    self._terminals,
                )
                self._broker = _confiner.new_broker(self._held_calls, confined, self)
            self._report(message)

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._child_ended, 4096)
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)  # every child here is the worker or its orphan
                if not pid:
                    break
                if pid == self._worker:
                    self._status = os.waitstatus_to_exitcode(status)

    def _last_moments(self, stop: messages.Stop) -> None:
        if stop.with_stack:
            is_template = self._broker and self._broker.worker_is_template
            for pid in processes.table.children(self._worker) if is_template else [self._worker]:
                with contextlib.suppress(OSError):
                    os.kill(pid, messages.STACK_SIGNAL)
        if not stop.wait:
            return
        give_up = time.monotonic() + _GRACE
        poller = select.poll()
        poller.register(self._child_ended, select.POLLIN)
        while self._status is None and time.monotonic() < give_up:
            poller.poll(max(give_up - time.monotonic(), 0) * 1000)
            self._reap()

    def _end_family(self) -> None:
        """Held calls go unanswered from here on, so nothing can fork faster than it is killed."""
        if not self._worker:
            return
        with contextlib.suppress(OSError):  # all that there is to go by where orphans can't be adopted
            os.killpg(self._worker, signal.SIGKILL)
        if self._status is None:
            os.kill(self._worker, signal.SIGKILL)
            os.waitpid(self._worker, 0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # raises if there are no orphans, which saves looking for them
            processes.end_children()
