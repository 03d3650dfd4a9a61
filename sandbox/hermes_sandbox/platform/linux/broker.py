"""The keeper's answers to held system calls. Processes and signals are decided here."""

import contextlib
import errno
import os
import resource
import sys

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform import processes, rlimits
from hermes_sandbox.platform.interface import BrokerListener, Writable
from hermes_sandbox.platform.linux import file_attributes, seccomp, syscalls
from hermes_sandbox.platform.linux.connections import Network
from hermes_sandbox.platform.linux.notification import Notification
from hermes_sandbox.policy import Policy

_SA_FLAGS_OFFSET = 8
_SA_RESTART = 0x10000000
_HELD = f"clone fork vfork socket connect rt_sigaction {syscalls.SIGNAL_CALLS} {syscalls.METADATA_CALLS}".split()


class Broker:
    def __init__(self, fd: int, policy: Policy, worker: int, writable: Writable, listener: BrokerListener) -> None:
        self._fd = fd
        self._policy = policy
        self._worker = worker
        self._writable = writable
        self._listener = listener
        self._network = Network(policy.network, listener.denied) if policy.network else None
        self._names = {seccomp.number(name): name for name in _HELD}
        self.worker_is_template = False

    def answer_next(self) -> None:
        try:
            call = Notification(self._fd)
        except (FileNotFoundError, InterruptedError):  # withdrawn since the poll
            return
        with call.answering_errors():
            name = self._names[call.number]
            if name in ("clone", "fork", "vfork"):
                self._clone(call, is_thread=name == "clone" and bool(call.arguments[0] & syscalls.CLONE_THREAD))
            elif name == "rt_sigaction":
                self._restart_after_sigchld(call)
            elif name in syscalls.SIGNAL_CALLS.split():
                self._signal(call, name)
            elif self._network and name == "socket":
                self._network.socket(call)
            elif self._network and name == "connect":
                self._network.connect(call)
            else:
                file_attributes.perform(call, name, self._writable, self._listener.denied)

    def _clone(self, call: Notification, is_thread: bool) -> None:
        if self.worker_is_template and call.thread == self._worker and not is_thread:
            processes.end_children(spare=frozenset({self._worker}))  # what the last call left running
            if not self._policy.subprocess and not processes.table.children(self._worker):
                return call.proceed()
        if not is_thread and not self._policy.subprocess:
            return call.answer(errno.EPERM)
        tasks = sum(map(processes.table.threads, processes.descendants(os.getpid())))
        if tasks >= self._policy.max_tasks:
            self._listener.refused_process()
            return call.answer(errno.EAGAIN)
        if is_thread:  # a stack is mapped before its clone, so make room for the one after this
            with contextlib.suppress(OSError):
                soft, hard = resource.prlimit(call.thread, resource.RLIMIT_DATA)
                wanted = rlimits.data_limit(self._policy, processes.table.threads(call.thread) + 4)
                resource.prlimit(call.thread, resource.RLIMIT_DATA, (min(max(soft, wanted), hard), hard))
        return call.proceed()

    @staticmethod
    def _restart_after_sigchld(call: Notification) -> None:
        """Add SA_RESTART to a SIGCHLD handler. No guard depends on this.

        A signal interrupts a held call. Shells don't expect EINTR from fork, and a pipeline's first command often
        ends just as the next is forked. libc passes the kernel its own copy of the structure, which is what changes.
        """
        with contextlib.suppress(OSError):
            address = call.arguments[1] + _SA_FLAGS_OFFSET
            flags = int.from_bytes(call.read(address, 8), sys.byteorder)
            if not flags & _SA_RESTART:
                call.write(address, (flags | _SA_RESTART).to_bytes(8, sys.byteorder))
        call.proceed()

    def _signal(self, call: Notification, name: str) -> None:
        target = call.integer(0)
        family = processes.descendants(os.getpid())
        if name == "kill" and target <= 0:
            # The worker leads a session of its own, so a group with one of the family in it has no one else.
            allowed = target == 0 or (target != -1 and -target in map(_group_of, family))
        else:
            allowed = target in family or any(os.path.exists(f"/proc/{pid}/task/{target}") for pid in family)
        if allowed:
            return call.proceed()
        if name == "kill" and target != -1:
            os.kill(target, 0)  # ESRCH for a child that has ended, as its parent expects
        self._listener.denied(Denial(Action.OTHER, f"signal process {target}"))
        return call.answer(errno.EPERM)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None
