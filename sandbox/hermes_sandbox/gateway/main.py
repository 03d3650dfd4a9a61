"""The gateway's process. It takes routes from the runner and connections from keepers, and ends with the runner."""

import asyncio
import collections
import contextlib
import os
import resource
import socket
from typing import NoReturn

from hermes_sandbox.faults import describe
from hermes_sandbox.gateway import streams
from hermes_sandbox.gateway.authority import Authority
from hermes_sandbox.gateway.route import Route
from hermes_sandbox.network.routing import Destination
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.linux import libc, privileges
from hermes_sandbox.protocol import gateway_messages as messages

_PR_SET_DUMPABLE = 4
_NOTING_TIMEOUT = 5.0


def main(runner_pid: str) -> NoReturn:
    control = socket.socket(fileno=0)
    try:
        _set_up_process()
        asyncio.run(Gateway(control).serve(int(runner_pid)))
    except BaseException as error:
        control.send(messages.encode(messages.GatewayFailed(describe(error))))
    finally:
        os._exit(0)


def _set_up_process() -> None:
    os.setsid()
    os.chdir("/")
    for fd in map(int, os.listdir("/dev/fd")):  # what the host program left inheritable
        if fd > 2:
            with contextlib.suppress(OSError):
                os.close(fd)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    privileges.drop()
    privileges.wake_when_orphaned()
    libc.prctl(_PR_SET_DUMPABLE, 0)  # no core file, and no process of the same user can read its memory


class Gateway:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._authority = Authority()
        self._routes: set[asyncio.Task[None]] = set()
        self._unnoted: collections.deque[asyncio.Event] = collections.deque()
        self._noted = 0

    async def serve(self, runner: int) -> None:
        # End of file alone would miss the runner's death while some fork of it holds the socket.
        with contextlib.suppress(OSError):
            asyncio.get_running_loop().add_reader(processes.table.open_process(runner), os._exit, 0)
        self.report(messages.Ready(self._authority.certificate))
        while True:
            packet, passed = await _receive(self._control)
            if not packet:
                return
            message = messages.decode(packet)
            if isinstance(message, messages.Noted):
                for _ in range(message.total - self._noted):
                    self._unnoted.popleft().set()
                self._noted = message.total
            elif isinstance(message, messages.Ping):
                self.report(message)
            elif isinstance(message, messages.NewRoute) and passed:
                task = asyncio.create_task(self._serve_route(message, passed))
                self._routes.add(task)
                task.add_done_callback(self._routes.discard)

    def report(self, message: messages.Message) -> None:
        """Blocks while the runner is behind, so that no request goes unlogged."""
        self._control.send(messages.encode(message))

    async def report_refusal(self, message: messages.Refused) -> None:
        noted = asyncio.Event()
        self._unnoted.append(noted)
        self.report(message)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(noted.wait(), _NOTING_TIMEOUT)

    async def _serve_route(self, order: messages.NewRoute, keeper: socket.socket) -> None:
        """No connection outlasts its worker, and so none outlasts the grants that it was made under."""
        connections: set[asyncio.Task[None]] = set()
        try:
            route = Route(order, self._authority, self)
            while True:
                packet, client = await _receive(keeper)
                if not packet:
                    break
                if client and len(connections) >= order.max_connections:
                    route.turn_away(client)
                elif client:
                    task = asyncio.create_task(route.serve(client, Destination.decode(packet)))
                    connections.add(task)
                    task.add_done_callback(connections.discard)
        finally:
            keeper.close()
            for task in connections:
                task.cancel()
            await asyncio.gather(*connections, return_exceptions=True)
            self.report(messages.RouteEnded(order.route))


async def _receive(link: socket.socket) -> tuple[bytes, socket.socket | None]:
    """One packet, with any socket that came with it. The kernel drops a socket that there is no room for."""
    await streams.readable(link)
    try:
        packet, fds, _, _ = socket.recv_fds(link, messages.LONGEST, 1)
    except ConnectionError:
        return b"", None
    return packet, socket.socket(fileno=fds[0]) if fds else None
