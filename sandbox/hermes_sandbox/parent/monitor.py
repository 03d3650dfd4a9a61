"""One thread that drains workers' output, enforces their sampled limits, and sees dead workers out.

Every sampled limit depends on it, so it goes on whatever it meets.
"""

import contextlib
import errno
import select
import signal
from collections.abc import Callable
from time import monotonic

from hermes_sandbox.faults import Cause, Fault, describe
from hermes_sandbox.parent.limits import LimitChecker
from hermes_sandbox.parent.scheduler import Scheduler
from hermes_sandbox.parent.waiting import Waker
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.parent.worker_state import WorkerState
from hermes_sandbox.system import native

_BUSY_PERIOD = 0.05
_IDLE_PERIOD = 0.25
_ENDING_PERIOD = 0.002
_NEWS_PERIOD = 0.25
_KEEPER_TIMEOUT = 1.0  # how long a keeper has to kill its worker
_TIDYING_TIMEOUT = 10.0  # how long it has to remove the scratch folder


class _Watch:
    """What the monitor remembers of one worker."""

    def __init__(self, worker: Worker) -> None:
        self.limits = LimitChecker(worker)
        self.first_check = monotonic() + 2 * _BUSY_PERIOD  # most short-lived workers are then never sampled
        self.news_due = 0.0


class Monitor:
    def __init__(self, scheduler: Scheduler[Worker], upkeep: Callable[[], None]) -> None:
        self.is_idle = False  # all was idle at the last round, so the next is further off
        self._scheduler = scheduler
        self._upkeep = upkeep
        self._watches: dict[Worker, _Watch] = {}
        self._closing = False
        self._next_round = monotonic() + _BUSY_PERIOD
        self._waker = Waker()
        self.wake: Callable[[], None] = self._waker.wake
        try:
            self._thread = native.Thread(self._run)
        except RuntimeError as error:
            self._waker.close()
            raise OSError(errno.EAGAIN, "no thread could be started") from error

    def watch(self, worker: Worker) -> None:
        self._watches[worker] = _Watch(worker)
        self.wake()

    def workers(self) -> list[Worker]:
        return list(self._watches)

    def close(self) -> None:
        """End every worker, and return once all have ended."""
        for worker in self.workers():
            worker.kill(Fault(Cause.CANCELLED))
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
        self._read(until=self._next_round)
        if self.is_idle and any(worker.state is not WorkerState.IDLE for worker in self.workers()):
            self.is_idle = False
            self._next_round = min(self._next_round, monotonic() + _BUSY_PERIOD)
        if monotonic() >= self._next_round:
            self.is_idle = True  # set before looking, so that a call that starts meanwhile sends a wake
            self.is_idle = not self._round()
            self._next_round = monotonic() + (_IDLE_PERIOD if self.is_idle else _BUSY_PERIOD)

    def _read(self, until: float) -> None:
        """Wait for output, for a keeper's message, or for a reply that no caller is left to read."""
        poller = native.poll()
        poller.register(self._waker.fd, select.POLLIN)
        readers: dict[int, Callable[[], None]] = {}
        workers = self.workers()
        for worker in workers:
            link = worker.link
            if not link.hung_up:
                readers[link.socket] = link.read
            if link.output_open:
                readers[link.output] = link.read
            if worker.abandoned and not worker.tickets and not worker.channel.at_end:
                readers[worker.channel.replies] = worker.check_abandoned
        for fd in readers:
            poller.register(fd, select.POLLIN)

        longest = _ENDING_PERIOD if any(worker.link.hung_up for worker in workers) else _IDLE_PERIOD
        for fd, _ in poller.poll(min(max(until - monotonic(), 0), longest) * 1000):
            if fd in readers:
                readers[fd]()
            else:
                self._waker.clear()
                self.is_idle = self.is_idle and not self._closing
        for worker in workers:
            if worker.link.ended:
                self._see_out(worker)

    def _round(self) -> bool:
        """Returns whether anything is going on."""
        active = False
        for worker, watch in list(self._watches.items()):
            now = monotonic()
            active = active or worker.state is not WorkerState.IDLE or now - worker.since < _BUSY_PERIOD
            if worker.link.has_news and now >= watch.news_due:
                watch.news_due = now + _NEWS_PERIOD
                self._pass_on_news(worker)
            if worker.link.stop_sent_at is not None:
                self._hurry(worker, now - worker.link.stop_sent_at)
            elif worker.link.ends_by and now > worker.link.ends_by:
                worker.stop()
            elif now >= watch.first_check:
                self._check(worker, watch)
        self._scheduler.retire_idle()
        _tell(self._upkeep)
        return active

    def _check(self, worker: Worker, watch: _Watch) -> None:
        if not worker.is_ending:
            worker.check_deadlines(allowance=2 * _BUSY_PERIOD)
        if worker.policy.asks:
            worker.read_notices()
        fault = watch.limits.check()
        if fault and not (fault.cause is Cause.CPU and worker.interrupt(fault)):
            self._end(worker, fault)

    def _end(self, worker: Worker, fault: Fault) -> None:
        worker.kill(fault, with_stack=fault.cause is Cause.CPU)
        if self._scheduler.review(worker):
            _tell(worker.listener.lost, fault)

    def _end_all(self, error: BaseException) -> None:
        for worker in self.workers():
            with contextlib.suppress(BaseException):
                self._end(worker, Fault(Cause.UNMEASURABLE, describe(error)))
                if self._closing:  # the keeper ends its worker when the socket closes
                    del self._watches[worker]
                    worker.link.close()
        native.sleep(_BUSY_PERIOD)

    def _hurry(self, worker: Worker, waited: float) -> None:
        """A keeper that doesn't do as told is killed. Its worker dies with it, and the launcher ends the rest."""
        link = worker.link
        if link.keeper is None:
            if worker.state is WorkerState.DEAD or waited > _KEEPER_TIMEOUT:
                link.abandon()
        elif waited > (_TIDYING_TIMEOUT if link.ended else _KEEPER_TIMEOUT):
            link.signal_keeper(signal.SIGKILL)
        else:
            link.flush()
            link.signal_keeper(signal.SIGCONT)

    def _pass_on_news(self, worker: Worker) -> None:
        _tell(worker.pass_on_output)
        for denial in worker.take_unclaimed_denials():
            _tell(worker.listener.denied, denial)

    def _see_out(self, worker: Worker) -> None:
        link = worker.link
        if worker.state is not WorkerState.DEAD:
            was_in_service = worker.usable
            worker.stop()
            if self._scheduler.review(worker) and was_in_service:
                _tell(worker.listener.lost, link.cause_of_death())
        # While a caller has the worker it may be polling these descriptors. At close, it may never come back.
        if link.hung_up and (worker.state is WorkerState.DEAD or self._closing):
            link.read()
            link.close()
            self._watches[worker].limits.close()
            self._pass_on_news(worker)
            worker.scratch.remove()  # The keeper may have been killed before it could do this.
            del self._watches[worker]


def _tell(listener: Callable[..., None], *arguments: object) -> None:
    """A listener may call the host's code, whose errors are no reason to end a worker."""
    with contextlib.suppress(BaseException):
        listener(*arguments)
