"""One thread that drains workers' output, enforces the limits that the kernel can't, and sees dead workers out."""

import contextlib
import errno
import select
import signal
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from hermes_sandbox.faults import Cause, Denial, Fault, describe
from hermes_sandbox.parent import usage
from hermes_sandbox.parent.keeper_link import KeeperLink
from hermes_sandbox.parent.scheduler import Scheduler
from hermes_sandbox.parent.waiting import Waker
from hermes_sandbox.parent.worker import State, Worker
from hermes_sandbox.platform import processes
from hermes_sandbox.storage.disk import DiskMeter
from hermes_sandbox.system import native

_BUSY_PERIOD = 0.05
_IDLE_PERIOD = 0.25
_NEWS_PERIOD = 0.25
_DISK_SLICE = 0.003
_MAX_FAILED_CHECKS = 4  # in a row. One can fail as a process ends, or while the host has every descriptor open.
_KEEPER_PATIENCE = 1.0  # to kill its worker
_TIDYING_PATIENCE = 10.0  # and to remove the scratch folder


class Listener(Protocol):
    """Hears what happens outside any call's result. Called on any thread."""

    def printed(self, sandbox: str, text: str) -> None: ...
    def denied(self, sandbox: str, denial: Denial) -> None: ...
    def remarked(self, sandbox: str, text: str) -> None: ...
    def lost(self, sandbox: str, fault: Fault) -> None:
        """A worker ended between calls."""

    def upkeep(self) -> None:
        """Called on the monitor's thread a few times a second."""


class Watch:
    """What the monitor remembers of one worker."""

    def __init__(self, worker: Worker, control: KeeperLink) -> None:
        self.worker = worker
        self.control = control
        self.began = monotonic()
        self.pids: list[int] = []
        self.clocks: list[int | None] = [None]
        self.phase = (worker.calls, True)  # the call, and whether it is running
        self.cpu_before = 0.0
        self.news_due = 0.0
        self.failed_checks = 0
        self.disk = DiskMeter(worker.folders, worker.policy.limits.disk)

    def check(self) -> Fault | None:
        worker, keeper, channel = self.worker, self.control.keeper, self.worker.channel
        if keeper is None or channel is None:
            return None
        running = worker.state is not State.IDLE
        # A family that hasn't run since the last look can't have changed, and this costs a microsecond a process.
        clocks = list(map(processes.cpu_clock, self.pids))
        if not running and clocks and clocks == self.clocks and None not in clocks and not self.disk.unfinished:
            return None
        phase, limits = (worker.calls, running), worker.limits if running else worker.policy.limits
        used = usage.measure(keeper.pid, exact_above=limits.memory)
        self.clocks, self.pids = clocks if used.pids == self.pids else [None], used.pids
        if phase != self.phase:  # each call has its own budget, and so has each rest between calls
            self.phase, self.cpu_before = phase, used.cpu
        if used.memory > limits.memory:
            return Fault(Cause.MEMORY)
        if used.tasks - worker.policy.fresh > limits.processes:
            return Fault(Cause.PROCESSES)
        if self.disk.exceeded(used.pids, _DISK_SLICE):
            return Fault(Cause.DISK)
        if phase != (worker.calls, worker.state is not State.IDLE):
            return None
        if worker.state is not State.STARTING and used.cpu - self.cpu_before > limits.cpu:
            return Fault(Cause.CPU)
        if worker.state is State.BUSY and monotonic() - worker.since > limits.timeout + 2 * _BUSY_PERIOD:
            return None if channel.unread_reply_bytes() else Fault(Cause.TIMEOUT)  # the caller's event loop is blocked
        if used.stopped:
            self._resume(used.stopped)
        return None

    def _resume(self, stopped: list[int]) -> None:
        """A signal from outside mustn't cost the next call its turn. Children that a tool stopped stay so."""
        worker = self.worker
        self.control.signal_keeper(signal.SIGCONT)
        if worker.state is State.STARTING or (worker.channel and worker.channel.unread_request_bytes()):
            for pid in stopped:
                if pid == self.control.worker_pid or worker.policy.fresh:
                    with contextlib.closing(processes.ProcessHandle(pid)) as process:
                        process.signal(signal.SIGCONT)


class Monitor:
    def __init__(self, leases: Scheduler, listener: Listener) -> None:
        self.dozing = False
        self._scheduler = leases
        self._listener = listener
        self._watches: dict[Worker, Watch] = {}
        self._closing = False
        self._next_round = monotonic() + _BUSY_PERIOD
        self._waker = Waker()
        self.wake: Callable[[], None] = self._waker.wake
        try:
            self._thread = native.Thread(self._run)
        except RuntimeError as error:
            self._waker.close()
            raise OSError(errno.EAGAIN, "no thread could be started") from error

    def watch(self, worker: Worker, control: KeeperLink) -> None:
        self._watches[worker] = Watch(worker, control)
        self.wake()

    def workers(self) -> list[Worker]:
        return list(self._watches)

    def close(self) -> None:
        """Returns once every worker, all condemned by now, has been seen out."""
        self._closing = True
        self.wake()
        self._thread.join()

    def _run(self) -> None:
        while self._watches or not self._closing:
            try:
                self._turn()
            except BaseException as error:  # no limit can be trusted to have held
                self._end_all(error)
        self._waker.close()

    def _turn(self) -> None:
        self._absorb(until=self._next_round)
        if self.dozing and any(worker.state is not State.IDLE for worker in self.workers()):
            self.dozing, self._next_round = False, min(self._next_round, monotonic() + _BUSY_PERIOD)
        if monotonic() >= self._next_round:
            self.dozing = True  # set before looking, so that a call that starts meanwhile sends a wake
            self.dozing = not self._round()
            self._next_round = monotonic() + (_IDLE_PERIOD if self.dozing else _BUSY_PERIOD)

    def _end_all(self, error: BaseException) -> None:
        for watch in list(self._watches.values()):
            with contextlib.suppress(BaseException):
                self._end(watch.worker, Fault(Cause.UNMEASURABLE, describe(error)))
                if self._closing:  # the keeper ends its worker when the socket closes
                    del self._watches[watch.worker]
                    watch.control.close()
        native.sleep(_BUSY_PERIOD)

    def _tell(self, listener: Callable[..., None], *arguments: object) -> None:
        """A listener may call the host's code, and every sampled limit needs this thread."""
        with contextlib.suppress(BaseException):
            listener(*arguments)

    def _absorb(self, until: float) -> None:
        poller, owners = native.poll(), {}
        poller.register(self._waker.fd, select.POLLIN)
        watches = list(self._watches.values())
        for watch in watches:
            control = watch.control
            for fd, is_open in ((control.socket, not control.hung_up), (control.output, control.output_open)):
                if is_open:
                    poller.register(fd, select.POLLIN)
                    owners[fd] = watch
        ending = any(watch.control.hung_up for watch in watches)
        ready = poller.poll(min(max(until - monotonic(), 0), 0.002 if ending else _IDLE_PERIOD) * 1000)
        for fd, _ in ready:
            if fd in owners:
                owners[fd].control.absorb()
            else:
                self._waker.clear()
                self.dozing = self.dozing and not self._closing
        for watch in watches:
            if watch.control.ended:
                self._see_out(watch)

    def _round(self) -> bool:
        """Returns whether anything is going on."""
        active = False
        for watch in list(self._watches.values()):
            worker = watch.worker
            active |= worker.state is not State.IDLE or monotonic() - worker.since < _BUSY_PERIOD
            if watch.control.has_news and monotonic() >= watch.news_due:
                self._pass_on_news(watch)
            if worker.condemned_at is not None:
                self._hurry(watch, monotonic() - worker.condemned_at)
            elif monotonic() - watch.began >= 2 * _BUSY_PERIOD:
                self._enforce(watch)
        self._tell(self._listener.upkeep)
        return active

    def _enforce(self, watch: Watch) -> None:
        try:
            fault = watch.check()
            if not watch.disk.unfinished:
                watch.failed_checks = 0
        except Exception as error:
            watch.failed_checks += 1
            watch.clocks = [None]
            fault = Fault(Cause.UNMEASURABLE, describe(error)) if watch.failed_checks >= _MAX_FAILED_CHECKS else None
        if fault:
            self._end(watch.worker, fault)

    def _end(self, worker: Worker, fault: Fault) -> None:
        worker.condemn(fault, with_stack=fault.cause in (Cause.CPU, Cause.TIMEOUT))
        if self._scheduler.retire(worker):
            self._tell(self._listener.lost, worker.sandbox, fault)

    def _hurry(self, watch: Watch, waited: float) -> None:
        """A keeper that doesn't do as told is killed. Its worker dies with it, and the launcher ends the rest."""
        control = watch.control
        if control.keeper is None:  # it was never forked, and will find the socket closed if it ever is
            if watch.worker.state is State.DEAD or waited > _KEEPER_PATIENCE:
                control.abandon()
        elif waited > (_TIDYING_PATIENCE if control.ended else _KEEPER_PATIENCE):
            control.signal_keeper(signal.SIGKILL)
        else:
            control.signal_keeper(signal.SIGCONT)

    def _pass_on_news(self, watch: Watch) -> None:
        watch.news_due = monotonic() + _NEWS_PERIOD
        if text := watch.control.take_printed():
            self._tell(self._listener.printed, watch.worker.sandbox, text)
        if watch.worker.state in (State.IDLE, State.DEAD):  # a running call takes its own, to explain its failure with
            for denial in watch.control.take_denials():
                self._tell(self._listener.denied, watch.worker.sandbox, denial.masked(watch.worker.policy.secrets))

    def _see_out(self, watch: Watch) -> None:
        worker = watch.worker
        if self._scheduler.retire(worker):
            self._tell(self._listener.lost, worker.sandbox, worker.cause_of_death())
        # While a caller holds the worker it may be polling these descriptors. At close, it may never come back.
        if watch.control.hung_up and (worker.state is State.DEAD or self._closing):
            watch.control.absorb()
            watch.control.close()
            watch.disk.close()
            self._pass_on_news(watch)
            worker.scratch.remove()  # in case the keeper was killed before it could
            del self._watches[worker]
