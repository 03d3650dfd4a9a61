"""The parent's side of one gateway: starts it, gives it a route for each worker, and passes on what it reports."""

import contextlib
import itertools
import os
import select
import signal
import socket
from collections.abc import Callable
from time import monotonic

from hermes_sandbox.faults import Action
from hermes_sandbox.parent import interpreter
from hermes_sandbox.parent.events import HttpRequest
from hermes_sandbox.parent.worker import Worker
from hermes_sandbox.platform.processes import ProcessHandle
from hermes_sandbox.policy import KB, MB, Egress
from hermes_sandbox.protocol import gateway_messages as messages
from hermes_sandbox.protocol.keeper_messages import Denied
from hermes_sandbox.system import descriptors, native, system_paths

_BOOTSTRAP = "import sys; sys.path += sys.argv[2:]; from hermes_sandbox.gateway.main import main; main(sys.argv[1])"
_READ_PAUSE = 0.005  # Pausing keeps a burst of requests from waking this process for each one.
_CLOSING_TIMEOUT = 1.0
_BATCH = 64
# Silence is counted in rounds, so that a runner that was itself suspended blames no gateway.
_ROUND = 0.5
_ROUNDS_TO_ANSWER = 20
# Otherwise glibc gives each piece of a download back to the kernel, and faults the next one in.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2 * MB), "MALLOC_TRIM_THRESHOLD_": str(8 * MB)}


class GatewayLink:
    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        """Start a gateway. With no worker, it lasts only while it `is_wanted`. Raises OSError."""
        self._is_wanted = is_wanted
        self.certificate = ""  # the certificate of the gateway's authority, once it is ready
        self.failure = ""  # why it ended, once it has
        self._workers: dict[int, Worker] = {}
        self._numbers = itertools.count()
        self._refusals = self._acknowledged = 0
        self._lock = native.Lock()  # The lock keeps sends off a descriptor that was closed and reused.
        self._socket, far_end = _packet_pair()
        try:
            self.pid = _spawn(far_end)
        except BaseException:
            descriptors.close(self._socket)
            raise
        finally:
            descriptors.close(far_end)
        self._process = ProcessHandle(self.pid)
        try:
            self._thread = native.Thread(self._run)
        except RuntimeError as error:
            self._see_out("no thread could be started")
            raise OSError(self.failure) from error

    def add_route(self, worker: Worker, egress: Egress, authorities: str) -> int:
        """Returns the descriptor for the worker's keeper. Nothing can be read from it. Raises OSError."""
        number = next(self._numbers)
        route = messages.NewRoute(number, egress, authorities, worker.policy.limits.open_files)
        keepers, gateways = _packet_pair()
        self._workers[number] = worker
        try:
            self._send(route, gateways)
        except BaseException:
            self._workers.pop(number, None)
            descriptors.close(keepers)
            raise
        finally:
            descriptors.close(gateways)
        return keepers

    def close(self) -> None:
        """Returns once it has ended, and all that it reported has been passed on."""
        with self._lock, contextlib.suppress(OSError):
            if not self.failure:
                descriptors.send(self._socket, b"")  # an empty packet reads as the end of the file
        self._thread.join(_CLOSING_TIMEOUT)
        self.kill()
        self._thread.join(_CLOSING_TIMEOUT)

    def kill(self) -> None:
        with self._lock:
            if not self.failure:
                self._process.signal(signal.SIGKILL)

    def _send(self, message: messages.Message, *passing: int) -> None:
        packet = messages.encode(message)
        if len(packet) > messages.LONGEST:
            raise OSError(f"a sandbox's secrets and http rules can have {messages.LONGEST // KB} KB in all")
        with self._lock:
            if self.failure:
                raise BrokenPipeError(self.failure)
            descriptors.send(self._socket, packet, passing)

    def _run(self) -> None:
        reason = "it ended"
        poller = native.poll()
        poller.register(self._socket, select.POLLIN)
        try:
            while packet := self._next_packet(poller):
                message = messages.decode(packet)
                if isinstance(message, messages.GatewayFailed):
                    reason = message.reason
                with contextlib.suppress(Exception):  # a listener may call the host's code
                    self._hear(message)
                is_quiet = not poller.poll(0)
                if is_quiet or self._refusals - self._acknowledged >= _BATCH:
                    self._acknowledge()
                if is_quiet:
                    native.sleep(_READ_PAUSE)
        except TimeoutError:
            reason = "it did not answer"
        except OSError:
            pass
        finally:
            self._see_out(reason)

    def _next_packet(self, poller: "select.poll") -> bytes:
        """Returns nothing once the gateway has ended, or is no longer needed. Raises TimeoutError if it hangs."""
        unanswered = 0
        while not poller.poll(_ROUND * 1000):
            self._process.signal(signal.SIGCONT)  # Someone may have stopped it.
            if not self.certificate:
                continue
            with self._lock:  # No route can be added once it has failed.
                if not self._workers and not self._is_wanted():
                    self.failure = "it had no worker left"
                    return b""
            if unanswered == _ROUNDS_TO_ANSWER:
                raise TimeoutError
            unanswered += 1
            with contextlib.suppress(BlockingIOError):
                self._send(messages.Ping())
        return os.read(self._socket, messages.LONGEST)

    def _acknowledge(self) -> None:
        """Acknowledge many refusals in one packet, so that a burst can't fill the socket.

        The next packet makes up for a lost one.
        """
        if self._refusals > self._acknowledged:
            self._acknowledged = self._refusals
            with contextlib.suppress(BlockingIOError):
                self._send(messages.Noted(self._refusals))

    def _hear(self, message: messages.Message) -> None:
        match message:
            case messages.Ready(certificate):
                self.certificate = certificate
            case messages.Requested(route, method, host, path, status, note):
                self._workers[route].listener.requested(HttpRequest(method, host, path, status, note))
            case messages.Refused(route, action, target):
                self._refusals += 1
                self._workers[route].link.note(Denied(Action(action), target, monotonic()))
            case messages.Remarked(route, text):
                self._workers[route].listener.remarked(text)
            case messages.RouteEnded(route):
                del self._workers[route]

    def _see_out(self, reason: str) -> None:
        with self._lock:
            self.failure = reason
            self._process.signal(signal.SIGKILL)
            self._process.close()
            descriptors.close(self._socket)
        self._workers.clear()
        with contextlib.suppress(ChildProcessError):  # the host ignores SIGCHLD, or reaps children itself
            native.waitpid(self.pid, 0)


def _packet_pair() -> list[int]:
    ends = descriptors.adopt(*(end.detach() for end in socket.socketpair(type=socket.SOCK_SEQPACKET)))
    for end in ends:
        os.set_blocking(end, True)  # The host program may have set a default timeout.
    return ends


def _spawn(control: int) -> int:
    """Start a gateway with none of this program's variables, and no secret in its arguments."""
    import_path = [os.path.dirname(system_paths.PACKAGE), *system_paths.package_folders()]
    return interpreter.spawn(["-c", _BOOTSTRAP, str(os.getpid()), *import_path], _KEEP_HEAP, control)
