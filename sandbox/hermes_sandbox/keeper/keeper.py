"""The keeper: one worker's parent, outside its sandbox. It runs no user code.

It starts the worker, answers the calls that seccomp refers to it, and at the end kills every process that the worker
started and removes the scratch folder. On the control socket:

    from the parent    the order, then "template" or "stop"; end of file means stop
    to the parent      "keeper", "started", then "confined" or "failed"; "denied" and "crowded"; last, "ended"
"""

import contextlib
import os
import select
import signal
import socket
import time
from typing import Any, NoReturn

from hermes_sandbox.faults import describe, start_failure
from hermes_sandbox.keeper import lockdown
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.linux import file_attributes, privileges
from hermes_sandbox.platform.linux.broker import Broker
from hermes_sandbox.protocol import frames
from hermes_sandbox.protocol.order import ExitNote, Order, Pipes
from hermes_sandbox.worker import serve

_GRACE = 0.05  # for a worker to finish dying by itself, or to print its stack
_HIGHEST_FD = 256  # the launcher holds only a handful


def keep(fds: list[int], parent: int | None, abi: int) -> NoReturn:
    """Runs in a new fork of the launcher, and never returns into its code."""
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _close_all_but(*fds, *([] if parent is None else [parent]))
        Keeper(socket.socket(fileno=fds[0]), parent).run(Pipes(*fds[1:]), abi)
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


def _close_all_but(*kept: int) -> None:
    low = 3
    for fd in (*sorted(kept), _HIGHEST_FD):
        if low < fd:
            os.closerange(low, fd)
        low = fd + 1


class Keeper:
    def __init__(self, control: socket.socket, parent: int | None) -> None:
        self._control = control
        self._parent = parent
        self._inbox = bytearray()
        self._worker = 0
        self._exit_note = ExitNote()
        self._status: int | None = None
        self._poller = select.poll()
        self._poller.register(control, select.POLLIN)
        if parent is not None:
            self._poller.register(parent, select.POLLIN)

    def run(self, pipes: Pipes, abi: int) -> None:
        self._report("keeper", os.getpid())
        messages: list[Any] | None = []
        while messages == []:
            messages = None if self._parent in dict(self._poller.poll()) else self._receive()
        if messages is None or len(messages) > 1:  # told to stop before it began
            return
        order = Order.from_wire(messages[0])
        try:
            handshake = self._start_worker(order, pipes, abi)
            self._supervise(order, handshake)
        except Exception as error:
            self._report("failed", start_failure(error), describe(error))
        finally:
            ended_by_itself = self._status is not None
            self._end_family()
            self._report("ended", self._status if ended_by_itself else None, self._exit_note.read())
            order.scratch.remove()

    def _report(self, *event: object) -> None:
        # Never waits: a parent that has stopped reading must not keep the keeper from its other duties.
        # Events are short, so each goes whole or not at all.
        with contextlib.suppress(OSError):
            self._control.send(frames.frame(event), socket.MSG_DONTWAIT)

    def _receive(self) -> list[Any] | None:
        try:
            data = self._control.recv(65536)
        except ConnectionError:
            return None
        self._inbox += data
        return frames.take_trusted(self._inbox) if data else None

    def _start_worker(self, order: Order, pipes: Pipes, abi: int) -> socket.socket:
        order.scratch.create()
        lacking: dict[lockdown.Layer, str] = {}
        with lockdown.attempting(lockdown.Layer.PRIVILEGES, lacking):
            privileges.adopt_orphans()
        ours, theirs = socket.socketpair()
        keeper = os.getpid()
        if (worker := os.fork()) == 0:
            try:
                _close_all_but(*pipes, theirs.fileno())
                if reach := lockdown.enter(order, pipes, keeper, abi, theirs, lacking):
                    serve.run(order, pipes, reach, self._exit_note)
            finally:
                os._exit(1)
        self._worker = worker
        theirs.close()
        for fd in pipes:
            os.close(fd)
        with contextlib.suppress(OSError):  # then the worker can't either, and says so
            privileges.drop()
        self._report("started", worker)
        return ours

    def _supervise(self, order: Order, handshake: socket.socket) -> None:
        """Returns once the worker has ended, or must."""
        self._child_ended = watch_children()
        self._poller.register(self._child_ended, select.POLLIN)
        self._poller.register(handshake, select.POLLIN)
        listener, broker = -1, None
        self._reap()
        while True:
            ready = dict(self._poller.poll(None if self._status is None else 0))
            if handshake.fileno() in ready:
                self._poller.unregister(handshake)
                listener, broker = self._hear_lockdown(order, handshake)
            if self._status is not None or self._parent in ready:
                return None
            if self._control.fileno() in ready:  # before referrals, which may depend on what it says
                if (messages := self._receive()) is None:
                    return None
                for kind, *details in messages:
                    if kind == "stop":
                        return self._last_moments(bool(broker and broker.worker_is_template), *details)
                    if broker:
                        broker.worker_is_template = True
            if broker and ready.get(listener, 0) & select.POLLIN:
                broker.answer_next(listener)
            elif listener in ready:  # no process is left under the filter
                self._poller.unregister(listener)
            if self._child_ended in ready:
                self._reap()

    def _hear_lockdown(self, order: Order, handshake: socket.socket) -> tuple[int, Broker | None]:
        """The worker says this before it has run any user code."""
        with handshake:
            data, fds, _, _ = socket.recv_fds(handshake, 65536, 1)
        for event, private_shared_memory in frames.take_trusted(bytearray(data)):
            self._report(*event)
            if fds:
                self._poller.register(fds[0], select.POLLIN)
                writable = file_attributes.Writable(order.writable, private_shared_memory)
                return fds[0], Broker(order.policy, self._worker, writable, self._report)
        return -1, None

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._child_ended, 4096)
        with contextlib.suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG))[0]:  # every child here is the worker or its orphan
                if change[0] == self._worker:
                    self._status = os.waitstatus_to_exitcode(change[1])

    def _last_moments(self, is_template: bool, wait: bool, with_stack: bool) -> None:
        if with_stack:
            for pid in processes.children(self._worker) if is_template else [self._worker]:
                with contextlib.suppress(OSError):
                    os.kill(pid, serve.STACK_SIGNAL)
        give_up = time.monotonic() + _GRACE * wait
        poller = select.poll()
        poller.register(self._child_ended, select.POLLIN)
        while self._status is None and (left := give_up - time.monotonic()) > 0:
            poller.poll(left * 1000)
            self._reap()

    def _end_family(self) -> None:
        """Referrals go unanswered from here on, so nothing can fork faster than it is killed."""
        if not self._worker:
            return
        with contextlib.suppress(OSError):  # all that there is to go by where orphans can't be adopted
            os.killpg(self._worker, signal.SIGKILL)
        if self._status is None:
            os.kill(self._worker, signal.SIGKILL)
            os.waitpid(self._worker, 0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # raises if there are no orphans, which saves looking for them
            privileges.end_children()
