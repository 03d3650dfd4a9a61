"""Puts one question to an approver, which may be plain or async, slow or broken."""

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from enum import StrEnum
from time import monotonic
from typing import TYPE_CHECKING, Any

from hermes_sandbox.faults import Cause, Fault, FaultError, describe
from hermes_sandbox.parent.waiting import Event, Steps

if TYPE_CHECKING:
    import asyncio

_TIDYING_TIMEOUT = 1.0  # how long a cancelled async approver has to finish


class Verdict(StrEnum):
    """How a request for approval ended, in the log's words."""

    APPROVED = "approved"
    DECLINED = "declined"
    NO_APPROVER = "no_approver"
    FAILED = "failed"
    UNANSWERED = "unanswered"
    DEFERRED = "deferred"  # The caller will ask, through its framework's pause.
    OUTDATED = "outdated"  # The yes to a pause was for something else.
    USED = "used"  # The yes to a pause has let its call through before.
    NOT_ASKED = "not_asked"  # An earlier call by the same code got no yes.


class Question(Event):
    """Put to an approver once. The approver never runs on the caller's stack, where nothing could time it out."""

    def __init__(self) -> None:
        self.verdict = Verdict.UNANSWERED
        self.trouble = ""  # what went wrong in the approver
        self.waited = 0.0
        self._answer = (Verdict.UNANSWERED, "")
        self._is_withdrawn = False
        self._task: asyncio.Task[Any] | None = None
        self._thread: threading.Thread | None = None

    def ask(self, approver: Callable[[], object], timeout: float, is_async: bool, on_loop: bool) -> Steps[None]:
        """With `on_loop`, the caller's event loop goes on running meanwhile, and what is async runs there."""
        began = monotonic()
        try:
            self._start(approver, is_async, on_loop)
            while not self.is_set and (left := began + timeout - monotonic()) > 0:
                self.seconds = min(left, 3600)
                yield self
            if self._is_withdrawn:
                raise FaultError(Fault(Cause.CANCELLED))
            self.verdict, self.trouble = self._answer  # a later answer changes nothing
        finally:
            self.waited = monotonic() - began
            is_unanswered = self._task is not None and not self._task.done()
            self.withdraw()
            # Wait, so that the prompt's last output doesn't mix with the caller's.
            if is_unanswered and self._thread and not on_loop:
                self._thread.join(_TIDYING_TIMEOUT)

    def withdraw(self) -> None:
        """Withdraw the question, from any thread.

        An async approver is cancelled. A plain one can't be, and its answer is ignored.
        """
        self._is_withdrawn = True
        self.set()
        if self._task:
            with contextlib.suppress(RuntimeError):  # Its loop may have closed.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _start(self, approver: Callable[[], object], is_async: bool, on_loop: bool) -> None:
        loop = None
        if on_loop:
            import asyncio

            loop = asyncio.get_running_loop()
        if loop and is_async:
            self._consult(approver, loop)
            return
        context = contextvars.copy_context()
        self._thread = threading.Thread(target=context.run, args=(self._consult, approver, loop), daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            self._settle(Verdict.FAILED, describe(error))

    def _consult(self, approver: Callable[[], object], loop: "asyncio.AbstractEventLoop | None") -> None:
        try:
            answer = approver()
            if not inspect.isawaitable(answer):
                self._take(answer)
                return
            import asyncio

            if loop:
                asyncio.run_coroutine_threadsafe(self._await(answer), loop)
            else:
                asyncio.run(self._await(answer))
        except BaseException as error:
            self._settle(Verdict.FAILED, f"it raised {describe(error)}")

    async def _await(self, answer: Awaitable[object]) -> None:
        import asyncio

        try:
            self._task = asyncio.ensure_future(answer)
            if self._is_withdrawn:
                self._task.cancel()
            self._take(await self._task)
        except BaseException as error:
            self._settle(Verdict.FAILED, f"it raised {describe(error)}")

    def _take(self, answer: object) -> None:
        if isinstance(answer, bool):
            self._settle(Verdict.APPROVED if answer else Verdict.DECLINED)
        else:  # A value such as "no" is truthy, so it must not approve.
            self._settle(Verdict.FAILED, f"it returned {type(answer).__name__}, and not True or False")

    def _settle(self, verdict: Verdict, trouble: str = "") -> None:
        self._answer = (verdict, trouble)
        self.set()
