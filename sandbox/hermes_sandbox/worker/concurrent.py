"""The request loop of a worker that runs calls side by side: each is a task on one event loop."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from os import _exit, getpid, read  # bound now, since tools patch `os`
from typing import Any, NoReturn

from hermes_sandbox.policy import MB
from hermes_sandbox.protocol import frames, requests
from hermes_sandbox.protocol.requests import Cancel, Request
from hermes_sandbox.worker import current_call, ending, executor
from hermes_sandbox.worker.denials import Attempts, DenialObserver
from hermes_sandbox.worker.program import Loaded
from hermes_sandbox.worker.responder import Responder
from hermes_sandbox.worker.threads import Threads

_READ_SIZE = MB // 16

_Outcome = tuple[Any, BaseException | None]


def serve(program: Loaded, pipe: int, responder: Responder, observer: DenialObserver) -> NoReturn:
    """Raises what ends the worker."""
    loop = program.event_loop() if program.event_loop else asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_default_executor(executor.Executor(thread_name_prefix="asyncio"))
    server = _ConcurrentServer(loop, program, pipe, responder, observer)
    loop.add_reader(pipe, server.read_requests)
    while server.fatal is None:
        # A task that a tool started can raise these through the loop, and the tool can stop it. The others go on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    raise server.fatal


class _ConcurrentServer:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        program: Loaded,
        pipe: int,
        responder: Responder,
        observer: DenialObserver,
    ) -> None:
        self.fatal: BaseException | None = None
        self._loop = loop
        self._program = program
        self._pipe = pipe
        self._responder = responder
        self._observer = observer
        self._threads = Threads[_Outcome]()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._inbox = bytearray()
        self._pid = getpid()

    def read_requests(self) -> None:
        try:
            data = read(self._pipe, _READ_SIZE)
            if not data:
                raise EOFError
            self._inbox += data
            for message in map(requests.decode, frames.take_trusted(self._inbox)):
                if isinstance(message, Cancel):
                    self._loop.call_soon(
                        self._cancel, message.call_id, message.timed_out
                    )  # By then the call's task has begun, and can answer.
                else:
                    self._tasks[message.call_id] = self._loop.create_task(self._answer(message))
        except BaseException as error:
            self._give_up(error)

    def _cancel(self, call_id: int, timed_out: bool) -> None:
        if call_id in self._tasks:
            current_call.cancelled[call_id] = timed_out
            self._tasks[call_id].cancel()

    def _give_up(self, error: BaseException) -> None:
        self.fatal = error
        self._loop.stop()

    async def _answer(self, request: Request) -> None:
        call_id, attempts = request.call_id, Attempts()
        self._observer.of_call.set(attempts)
        current_call.of_context.set((self._responder, call_id, request.max_body))
        self._responder.begin(call_id, self._pid)
        body, error = b"", None
        try:
            body = await self._handle(request)
        except BaseException as raised:
            error = raised
        if getpid() != self._pid:  # a fork of the tool's has come back too, and only one of us may reply
            _exit(int(error is not None))
        del self._tasks[call_id]
        current_call.cancelled.pop(call_id, None)
        try:
            self._responder.finish(call_id, request.max_body, body, error, attempts)
            if ending.when_idle and not self._tasks and not self._inbox:
                ending.when_idle()
        except BaseException as failure:
            self._give_up(failure)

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
