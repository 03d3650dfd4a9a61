"""The request loop of a worker that runs calls side by side: each is a task on one event loop."""

import asyncio
import contextlib
import contextvars
import functools
import signal
import threading
from collections.abc import Awaitable, Callable
from os import _exit, getpid  # bound now, since tools patch `os`
from typing import Any, NoReturn

from hermes_sandbox.protocol.keeper_messages import STACK_SIGNAL
from hermes_sandbox.protocol.requests import Cancel, Request
from hermes_sandbox.worker import current_call, ending, executor
from hermes_sandbox.worker.asking import Asker
from hermes_sandbox.worker.denials import Attempts, DenialObserver
from hermes_sandbox.worker.inbox import Inbox
from hermes_sandbox.worker.program import Loaded
from hermes_sandbox.worker.responder import Responder
from hermes_sandbox.worker.threads import Threads

_Outcome = tuple[Any, BaseException | None]


def serve(
    program: Loaded, inbox: Inbox, responder: Responder, observer: DenialObserver, asker: Asker | None
) -> NoReturn:
    """Raises what ends the worker."""
    loop = program.event_loop() if program.event_loop else asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_default_executor(executor.Executor(thread_name_prefix="asyncio"))
    server = _ConcurrentServer(loop, program, inbox, responder, observer, asker)
    loop.add_reader(inbox.pipe, server.read_requests)
    if program.close:
        for number in (signal.SIGTERM, STACK_SIGNAL):
            loop.add_signal_handler(number, server.give_up, SystemExit(0))
    while not server.has_ended:
        # A task that a tool started can raise these through the loop, and the tool can stop it. The others go on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    raise server.fatal or SystemExit(0)


class _ConcurrentServer:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        program: Loaded,
        inbox: Inbox,
        responder: Responder,
        observer: DenialObserver,
        asker: Asker | None,
    ) -> None:
        self.fatal: BaseException | None = None
        self.has_ended = False
        self._loop = loop
        self._program = program
        self._inbox = inbox
        self._responder = responder
        self._observer = observer
        self._asker = asker
        self._threads = Threads[_Outcome]()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._pid = getpid()
        self._context = contextvars.copy_context()
        self._was_read = False  # An asker that blocked the loop has read the pipe since the loop last looked at it.
        if asker:
            asker.loop_thread, asker.on_read = threading.get_ident(), self._note_read

    def read_requests(self) -> None:
        if self._was_read:  # There may be nothing left, and reading would block.
            self._was_read = False
            return
        try:
            self._inbox.read()
            if self._inbox.answers and self._asker:
                self._asker.take_answers()
            self._take_requests()
        except BaseException as error:
            self.give_up(error)

    def _note_read(self) -> None:
        self._was_read = True
        self._take_requests()

    def _take_requests(self) -> None:
        while self._inbox.requests:
            message = self._inbox.requests.popleft()
            if not isinstance(message, Cancel):
                answering = self._answer(message)
                self._tasks[message.call_id] = self._loop.create_task(answering, context=self._context.copy())
                continue
            if self._asker:  # The loop may be blocked by this very call's asker.
                self._asker.end(message.call_id)
            # By then the call's task has begun, and can answer.
            self._loop.call_soon(self._cancel, message.call_id)

    def _cancel(self, call_id: int) -> None:
        if call_id in self._tasks:
            if self._asker:
                self._asker.end(call_id)
            current_call.cancelled.add(call_id)
            self._tasks[call_id].cancel()

    def give_up(self, error: BaseException) -> None:
        if self.fatal:
            return
        self.fatal = error
        self._loop.remove_reader(self._inbox.pipe)
        if self._program.close:
            self._closing = self._loop.create_task(self._close(self._program.close))
        else:
            self._stop()

    async def _close(self, close: Callable[[], Awaitable[None]]) -> None:
        try:
            await close()
        finally:
            self._stop()

    def _stop(self) -> None:
        self.has_ended = True
        self._loop.stop()

    async def _answer(self, request: Request) -> None:
        call_id, attempts = request.call_id, Attempts()
        self._observer.of_call.set(attempts)
        current_call.of_context.set((self._responder, call_id, request.max_body))
        self._responder.begin(call_id, self._pid)
        if self._asker:
            self._asker.begin(call_id)
        body, error = b"", None
        try:
            body = await self._handle(request)
        except BaseException as raised:
            error = raised
        if getpid() != self._pid:  # a fork of the tool's has come back too, and only one of us may reply
            _exit(int(error is not None))
        del self._tasks[call_id]
        current_call.cancelled.discard(call_id)
        if self._asker:
            self._asker.end(call_id)
        try:
            self._responder.finish(call_id, request.max_body, body, error, attempts)
            if ending.when_idle and not (self._tasks or self._inbox.unread or self.fatal):
                ending.when_idle()
        except BaseException as failure:
            self.give_up(failure)

    async def _handle(self, request: Request) -> bytes:
        if self._program.handle_async:
            async with executor.owning_jobs():
                return await self._program.handle_async(request.request, self._in_thread)
        body: bytes = await self._in_thread(functools.partial(self._program.handle, request.request))
        return body

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        """A thread can't be stopped, and the call isn't over until it has returned."""
        in_context = functools.partial(contextvars.copy_context().run, self._outcome, function)
        future = asyncio.wrap_future(self._threads.submit(in_context))
        cancellation = None
        while not future.done():
            try:
                await asyncio.shield(future)
            except asyncio.CancelledError as cancelled:
                cancellation = cancelled
        result, error = future.result()
        if cancellation and asyncio.iscoroutine(result):
            result.close()
        if cancellation:
            raise cancellation
        if error is not None:
            raise error
        return result

    def _outcome(self, function: Callable[[], Any]) -> _Outcome:
        """A future can't carry every exception: StopIteration is one that it can't."""
        try:
            outcome: _Outcome = function(), None
        except BaseException as error:
            outcome = None, error
        if getpid() != self._pid:
            _exit(int(outcome[1] is not None))
        return outcome
