"""The keeper's answers to the system calls that seccomp holds. Processes and signals are decided here.

Each call is matched against the same table from which the filter was made, so the two can't disagree.
"""

import contextlib
import errno
import os
import resource
import socket

from hermes_sandbox.faults import FORBIDDEN_BY_YAMA, Action, Denial
from hermes_sandbox.platform import processes, rlimits
from hermes_sandbox.platform.interface import BrokerListener, ConfinedWorker
from hermes_sandbox.platform.linux import (
    child_signal,
    file_attributes,
    landlock,
    notification,
    process_table,
    seccomp,
    syscalls,
    yama,
)
from hermes_sandbox.platform.linux.buffer_sizes import BufferSizes
from hermes_sandbox.platform.linux.connections import Connections
from hermes_sandbox.platform.linux.guarded_files import GuardedFiles
from hermes_sandbox.platform.linux.map_requests import MapRequests
from hermes_sandbox.platform.linux.notification import Notification, proc_field
from hermes_sandbox.platform.linux.opens import Opens
from hermes_sandbox.platform.linux.syscalls import Profile
from hermes_sandbox.platform.linux.terminals import Terminals


class SeccompBroker:
    def __init__(self, fd: int, confined: ConfinedWorker, listener: BrokerListener) -> None:
        self.worker_is_template = False
        self._fd = fd
        if confined.policy.guarded:  # Otherwise held calls are few, and a fork would have to share its parent's core.
            notification.stay_on_callers_core(fd)
        self._confined = confined
        self._listener = listener
        self._may_fork = self._may_exec = confined.policy.one_program and not confined.policy.subprocess
        self._rules = seccomp.held_calls(Profile.of(confined.policy, confined.confinement.landlock_abi))
        self._connections = Connections(confined, listener.denied)
        terminals = Terminals(confined)
        self._opens = Opens(confined, listener.denied, terminals)
        self._guarded = GuardedFiles(confined, listener.denied, terminals) if confined.policy.guarded else None
        self._map_requests = MapRequests(confined)
        self._buffer_sizes = BufferSizes(confined.policy.limits.memory)
        self._may_discard_children = False
        self._unwaited = 0
        self._unreadable = yama.CALLS_THAT_NEED_MEMORY if yama.forbids_reading(confined.worker) else set()
        if self._unreadable and self._guarded:
            raise OSError(
                "the files in its granted folders can't be protected, because Yama keeps the runner from checking "
                "paths. Set kernel.yama.ptrace_scope to 1, or to 2 with user namespaces allowed"
            )

    def release_files(self) -> None:
        with contextlib.suppress(OSError):  # the monitor meets the same error, and acts on it
            self._map_requests.files.release()

    def answer_next(self) -> None:
        try:
            call = Notification(self._fd)
        except (FileNotFoundError, InterruptedError):  # withdrawn since the poll
            return
        with call.answering_errors():
            name, rules = self._rules[call.number]
            rule = syscalls.first_match(rules, call.arguments)
            if name == "execve" and self._may_exec:  # Any program is allowed, so swapping the path gains nothing.
                self._may_fork = self._may_exec = False
                call.proceed()
            elif name in self._unreadable:
                self._refuse(call, FORBIDDEN_BY_YAMA, errno.EACCES)
            elif rule.action == syscalls.NOTIFY:
                self._decide(call, name)
            else:
                self._refuse(call, rule.denial or Denial(Action.SYSTEM_CALL, f"call {name}"), rule.action)

    def _decide(self, call: Notification, name: str) -> None:
        if name in syscalls.PATH_CALLS:
            if not (self._guarded and self._guarded.answer(call, name)):
                self._opens.answer(call, name)
        elif name in ("clone", "fork", "vfork"):
            self._clone(call, is_thread=name == "clone" and bool(call.arguments[0] & syscalls.CLONE_THREAD))
        elif name in ("socket", "connect", "bind", "listen", *syscalls.DATAGRAM_CALLS):
            self._connections.answer(call, name)
        elif name == "rt_sigaction":
            self._may_discard_children |= child_signal.answer(call)
        elif name == "mmap":
            self._map_requests.answer(call)
        elif name == "fcntl":
            self._buffer_sizes.resize_pipe(call)
        elif name == "setsockopt" and call.integer(2) == socket.SO_SNDBUF:
            self._buffer_sizes.resize_socket(call)
        elif name == "setsockopt":
            self._connections.answer(call, name)
        elif name in syscalls.TUNING_CALLS:
            self._tune(call, name)
        elif name == "pidfd_send_signal":
            self._signal_by_pidfd(call)
        elif name in syscalls.SIGNAL_CALLS.split():
            self._signal(call, name)
        else:
            file_attributes.perform(call, name, self._confined, self._listener.denied, self._guarded)

    def _refuse(self, call: Notification, denial: Denial, error: int = errno.EPERM) -> None:
        self._listener.denied(denial)  # Report first, so that the parent knows by the time the call fails.
        call.answer(error)

    def _clone(self, call: Notification, is_thread: bool) -> None:
        policy, worker = self._confined.policy, self._confined.worker
        if self.worker_is_template and call.thread == worker and not is_thread:
            processes.end_children(spare=frozenset({worker}))  # what the last call left running
            if not policy.subprocess and not processes.table.children(worker):
                return self._start_task(call)
        if not is_thread and self._may_fork:
            self._may_fork = False
        elif not is_thread and not policy.subprocess:
            return self._refuse(call, Denial(Action.SUBPROCESS, ""))
        try:
            tasks = sum(map(process_table.visible_threads, processes.descendants(os.getpid())))
        except PermissionError:
            return self._refuse(call, Denial(Action.OTHER, "start a process while hidepid hides one of its children"))
        if tasks >= policy.max_tasks:
            self._listener.refused_process()
            return call.answer(errno.EAGAIN)
        if is_thread:  # a stack is mapped before its clone, so make room for the one after this
            with contextlib.suppress(OSError):
                soft, hard = resource.prlimit(call.thread, resource.RLIMIT_DATA)
                wanted = rlimits.data_limit(policy, processes.table.threads(call.thread) + 4)
                resource.prlimit(call.thread, resource.RLIMIT_DATA, (min(max(soft, wanted), hard), hard))
        return self._start_task(call)

    def _start_task(self, call: Notification) -> None:
        has_children = self._confined.policy.subprocess or self.worker_is_template
        if has_children and not self._may_discard_children:
            self._may_discard_children = child_signal.is_ignored(call.thread)
        if has_children and self._may_discard_children:
            self._unwaited += 1
            self._listener.started_unwaited(self._unwaited)
        call.proceed()

    def _tune(self, call: Notification, name: str) -> None:
        """Allow tuning only the calling thread or its process.

        While it waits, neither id can pass to another process.
        """
        target = call.integer(syscalls.TUNING_CALLS[name])
        if target == call.thread or target == int(proc_field(f"/proc/{call.thread}/status", "Tgid")):
            call.proceed()
        else:
            self._refuse(call, Denial(Action.SYSTEM_CALL, f"call {name}"))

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
        return self._refuse(call, Denial(Action.OTHER, f"signal process {target}"))

    def _signal_by_pidfd(self, call: Notification) -> None:
        """Another thread could swap the descriptor after any check here, so only Landlock can allow this."""
        target = int(proc_field(f"/proc/{call.thread}/fdinfo/{call.integer(0)}", "Pid"))
        is_own = target <= 0 or target in processes.descendants(os.getpid())  # -1 once it has ended
        confinement = self._confined.confinement
        if is_own and confinement.landlock_abi >= landlock.SIGNALS_ABI and not confinement.missing:
            call.proceed()
        else:
            self._refuse(call, Denial(Action.SYSTEM_CALL, f"signal process {target} through a pidfd"))


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None
