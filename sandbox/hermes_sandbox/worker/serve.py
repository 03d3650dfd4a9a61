"""The worker's request loop. All of it runs confined."""

import faulthandler
import gc
import importlib
import signal
from collections.abc import Callable, Mapping
from os import _exit, getpid, read, readv, write  # bound now, since tools patch `os`
from typing import Any, NoReturn

from hermes_sandbox.faults import Cause, Fault, FaultError
from hermes_sandbox.policy import MB, Reach
from hermes_sandbox.protocol import frames, replies
from hermes_sandbox.protocol.order import ExitNote, ExitReason, Order, Pipes
from hermes_sandbox.protocol.requests import LOAD_CALL, Request
from hermes_sandbox.worker import failures, heap, template
from hermes_sandbox.worker.denials import Observer
from hermes_sandbox.worker.randomness import Generators

STACK_SIGNAL = signal.SIGVTALRM  # seldom used, and fatal without a core dump

Handler = Callable[[str, Any, Any], bytes]
"""Takes a call's name, arguments and context, and gives its result. It may raise what `faults.rejected` gives."""

Entry = Callable[[Mapping[str, Any], Callable[[str], None]], tuple[bytes, Handler]]
"""Takes the program's setup, and a way to send the operator a remark. Gives a report and the handler."""


def run(order: Order, pipes: Pipes, reach: Reach, note: ExitNote) -> NoReturn:
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL, chain=True)
    gc.enable()
    server = Server(pipes, reach)
    try:
        generators = Generators() if order.policy.fresh else None
        server.answer(LOAD_CALL, replies.MAX_LOAD_REPORT, server.load, order.program.entry, order.program.setup)
        if generators:
            generators.stop_watching()
        # The parent says whether this process is fit to be forked. A call may follow at once, so read no further.
        if generators and server.receive(first_read=frames.HEADER_SIZE):
            template.fork_for_each_call(order, server.observer, generators, server.serve_call)
        memory = heap.Heap(pipes.requests)
        while True:
            server.bulk = 0
            server.serve_call()
            if server.bulk > heap.LARGE:
                memory.linger(server.bulk)
    except MemoryError:
        note.write(ExitReason.OUT_OF_MEMORY)
        _exit(1)
    except (OSError, EOFError):
        note.write(ExitReason.BROKEN_PIPES)
        _exit(1)
    except SystemExit as stop:  # from a signal handler, between calls
        _exit(stop.code if isinstance(stop.code, int) else 1)


def _end_of_requests() -> NoReturn:
    raise EOFError


class Server:
    def __init__(self, pipes: Pipes, reach: Reach) -> None:
        self._pipes = pipes
        self._framer = frames.Framer()
        self._remarks: list[str] = []
        self._handler: Handler = lambda *_: b""
        self._reserve = bytes(2 * MB)  # never touched; given back so that running out of memory can be reported
        self.bulk = 0  # bytes in the latest call's result, or in its request if that came in pieces and was larger
        self.observer = Observer(reach)
        self.observer.install()

    def load(self, entry: str, setup: Mapping[str, Any]) -> bytes:
        module, _, name = entry.partition(":")
        start: Entry = getattr(importlib.import_module(module), name)
        report, self._handler = start(setup, self._remarks.append)
        return report

    def serve_call(self) -> None:
        request = Request(*self.receive())
        self.answer(request.call_id, request.max_body, self._handler, request.name, request.arguments, request.context)

    def receive(self, first_read: int = 65536) -> Any:
        data = read(self._pipes.requests, first_read)
        while len(data) < frames.HEADER_SIZE:
            data += read(self._pipes.requests, 1) or _end_of_requests()
        size = frames.HEADER_SIZE + int.from_bytes(data[: frames.HEADER_SIZE])
        if len(data) == size:
            return frames.unpack_trusted(data[frames.HEADER_SIZE :])
        self.bulk, whole = size, memoryview(bytearray(size))
        whole[: (filled := len(data))] = data
        while filled < size:
            filled += readv(self._pipes.requests, [whole[filled:]]) or _end_of_requests()
        return frames.unpack_trusted(whole[frames.HEADER_SIZE :])

    def answer(self, call_id: int, max_body: int, work: Callable[..., bytes], *arguments: Any) -> None:
        pid, body, notes = getpid(), b"", b""
        try:
            body = work(*arguments)
            if (size := len(body)) > max_body:
                body = b""
                raise FaultError(Fault(Cause.OUTPUT, str(size)))
            if size > self.bulk:
                self.bulk = size
            succeeded = True
        except BaseException as error:
            if isinstance(error, MemoryError):
                self._reserve = b""
            if getpid() != pid and isinstance(error, SystemExit):
                _exit(error.code if isinstance(error.code, int) else int(error.code is not None))
            succeeded, notes = False, self._notes(error)
        if getpid() != pid:  # a fork of the tool's has come back too, and only one of us may reply
            _exit(int(not succeeded))
        if succeeded and (self.observer.suspects or self._remarks):
            notes = self._notes(None)
        for unsent in self._framer.pieces((call_id, replies.RESULT if succeeded else replies.FAILURE, body, notes)):
            while (sent := write(self._pipes.replies, unsent)) < len(unsent):
                unsent = memoryview(unsent)[sent:]

    def _notes(self, error: BaseException | None) -> bytes:
        denials, remarks = self.observer.take(), self._remarks.copy()
        self._remarks.clear()
        fault = None
        self.observer.pauses += 1
        try:
            fault = None if error is None else failures.explain(error, denials, self.observer)
        except MemoryError:
            raise
        except BaseException:  # an exception class can make any attribute raise
            fault = Fault(Cause.RAISED, "an exception that can't be examined")
        finally:
            self.observer.pauses -= 1
        return replies.encode_notes(replies.Notes(denials, remarks), fault) if denials or remarks or fault else b""
