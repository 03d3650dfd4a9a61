"""The worker's request loop: loads the program, and then answers one call after another. All of it runs confined."""

import faulthandler
import gc
import importlib
import select
from os import _exit, getpid, read, readv  # bound now, since tools patch `os`
from typing import TYPE_CHECKING, Any, NoReturn

from hermes_sandbox.policy import BUNDLE_VARIABLE, Reach
from hermes_sandbox.protocol import frames, replies
from hermes_sandbox.protocol.keeper_messages import STACK_SIGNAL
from hermes_sandbox.protocol.order import ExitNote, ExitReason, Order, Pipes
from hermes_sandbox.protocol.requests import LOAD_CALL
from hermes_sandbox.system.spinning import Spinner
from hermes_sandbox.worker import current_call, ending, heap, interrupts, retries, template
from hermes_sandbox.worker.denials import DenialObserver
from hermes_sandbox.worker.inbox import Inbox
from hermes_sandbox.worker.program import Entry, Loaded
from hermes_sandbox.worker.randomness import Generators
from hermes_sandbox.worker.responder import Responder

if TYPE_CHECKING:
    from hermes_sandbox.worker.asking import Asker


def run(order: Order, pipes: Pipes, reach: Reach, note: ExitNote) -> NoReturn:
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL, chain=True)
    gc.enable()
    retries.install(is_guarded=bool(order.policy.guarded))
    try:
        _Server(order, pipes, reach).serve()
    except MemoryError:
        note.write(ExitReason.OUT_OF_MEMORY)
        _exit(1)
    except (OSError, EOFError):
        note.write(ExitReason.BROKEN_PIPES)
        _exit(1)
    except SystemExit as stop:  # A signal handler can raise this between calls.
        _exit(stop.code if isinstance(stop.code, int) else 1)


class _Server:
    def __init__(self, order: Order, pipes: Pipes, reach: Reach) -> None:
        self._order = order
        self._requests = pipes.requests
        self._observer = DenialObserver(reach)
        self._observer.install()
        self._responder = Responder(pipes.replies, self._observer)
        self._program = Loaded(b"", lambda *_: b"")
        self._request_size = 0  # the size of the latest request, if it came in pieces
        self._inbox = Inbox(pipes.requests)
        self._asker: Asker | None = None
        if order.policy.asks:
            from hermes_sandbox.worker import asking  # It imports threading.

            self._asker = current_call.asker = asking.Asker(self._inbox, self._responder, order.policy.limits.input)

    def serve(self) -> NoReturn:
        policy = self._order.policy
        if BUNDLE_VARIABLE in policy.env:
            from hermes_sandbox.worker import authorities

            authorities.point_certifi_at(policy.env[BUNDLE_VARIABLE])
        if policy.interruptible:
            interrupts.install()
        generators = Generators() if policy.fresh else None
        self._answer(LOAD_CALL, replies.MAX_MANIFEST, None)
        if generators:
            generators.stop_watching()
            # The parent says whether this process is fit to be forked. A call may follow at once, so read no further.
            if self._receive(first_read=frames.HEADER_SIZE):
                template.fork_for_each_call(self._order, self._observer, generators, self._serve_call)
        if policy.can_cancel or (policy.server and self._program.close):
            from hermes_sandbox.worker import concurrent  # it imports asyncio

            concurrent.serve(self._program, self._inbox, self._responder, self._observer, self._asker)
        memory = heap.Heap(self._requests)
        poller = select.poll()
        poller.register(self._requests, select.POLLIN)
        spinner = Spinner(poller)
        while True:
            moved = self._serve_call()
            if ending.when_idle:
                ending.when_idle()
            if moved > heap.LARGE:
                memory.keep_until_idle(moved)
            else:
                spinner.spin()

    def _serve_call(self) -> int:
        """Returns about how many bytes it moved."""
        call_id, request, max_body, _ = self._inbox.next_request() if self._asker else self._receive()
        return self._answer(call_id, max_body, request) + self._request_size

    def _answer(self, call_id: int, max_body: int, request: Any) -> int:
        pid, responder = getpid(), self._responder
        body, error = b"", None
        try:
            if call_id == LOAD_CALL:
                body = self._load()
            else:
                current_call.sole = (responder, call_id, max_body)
                responder.begin(call_id, pid)
                if self._asker:
                    self._asker.begin(call_id)
                    self._asker.note_leftovers()
                    current_call.of_context.set(current_call.sole)  # A task that outlasts the call keeps this.
                body = self._program.handle(request)
        except BaseException as raised:
            error = raised
        if getpid() != pid:  # a fork of the tool's has come back too, and only one of us may reply
            _exit(_exit_status(error))
        if self._asker:
            self._asker.end(call_id)
        responder.finish(call_id, max_body, body, error, self._observer.attempts)
        return len(body)

    def _load(self) -> bytes:
        program = self._order.program
        module, _, name = program.entry.partition(":")
        start: Entry = getattr(importlib.import_module(module), name)
        self._program = start(program.setup, self._responder.remark)
        return self._program.manifest

    def _receive(self, first_read: int = 65536) -> Any:
        data = read(self._requests, first_read)
        while len(data) < frames.HEADER_SIZE:
            data += read(self._requests, 1) or _end_of_requests()
        size = frames.frame_size(data)
        if len(data) == size:
            self._request_size = 0
            return frames.unpack_trusted(data[frames.HEADER_SIZE :])
        self._request_size, filled = size, len(data)
        whole = memoryview(bytearray(size))
        whole[:filled] = data
        while filled < size:
            filled += readv(self._requests, [whole[filled:]]) or _end_of_requests()
        return frames.unpack_trusted(whole[frames.HEADER_SIZE :])


def _end_of_requests() -> NoReturn:
    raise EOFError


def _exit_status(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    return int(error is not None)
