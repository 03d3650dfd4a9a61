"""Loads a `command`: starts a stdio MCP server as the worker's child, and ties the worker's life to the server's."""

import contextlib
import os
from collections.abc import Callable, Iterator

from hermes_runner.in_worker.loaders.command.stdio import EndedError, StdioConnection
from hermes_runner.in_worker.mcp.connection import Connection, Message, Peer
from hermes_runner.in_worker.mcp.hosting import Servers
from hermes_runner.in_worker.mcp.server import Server
from hermes_runner.protocol import setups
from hermes_runner.registry import finish
from hermes_sandbox.faults import rejected
from hermes_sandbox.worker import ending


def load(setup: setups.Setup, remark: Callable[[str], None]) -> Servers:
    common, own = setups.read(setups.CommonSetup, setup), setups.read(setups.CommandSetup, setup)
    if own.trouble:
        raise rejected("load_failed", own.trouble)
    server = _Process(setup, remark)
    finish(server.start())
    return Servers([server], common.name, own.prefix, remark).register()


class _Process(Server):
    def __init__(self, setup: setups.Setup, remark: Callable[[str], None]) -> None:
        super().__init__(0, setup, remark)
        self._own, self._launch = setups.read(setups.CommandSetup, setup), setups.read(setups.LaunchSetup, setup)
        self._is_busy = True  # The worker owes the runner a reply.

    def _connect(self, peer: Peer) -> Connection:
        launch = self._launch
        variables = {**launch.variables, "PATH": os.pathsep.join([*launch.bin_folders, *os.get_exec_path()])}
        try:
            return StdioConnection(peer, launch.command, variables, self._own.longest_line, self._end_if_idle)
        except OSError as error:
            raise rejected("load_failed", f"{launch.command[0]} can't be started: {error.strerror}") from None

    async def start(self) -> None:
        with self._ending_with_server():
            await super().start()
        if self._common.isolated:
            ending.when_idle = self._become_idle
            self._become_idle()

    async def call(self, tool: Message, arguments: Message, meta: Message, session: str | None) -> Message:
        with self._ending_with_server():
            return await super().call(tool, arguments, meta, session)

    async def forward(self, method: str, params: Message, meta: Message, session: str | None) -> Message:
        with self._ending_with_server():
            return await super().forward(method, params, meta, session)

    async def _restart(self) -> None:
        """A confined server ends with its worker, and the runner starts both anew."""
        if not self._common.isolated:
            await self.start()

    @contextlib.contextmanager
    def _ending_with_server(self) -> Iterator[None]:
        """The runner then sees what it sees of any crash."""
        self._is_busy = True
        try:
            yield
        except EndedError as error:
            if self._common.isolated:
                ending.like(error.status)
            raise

    def _become_idle(self) -> None:
        self._is_busy = False
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        if not self._is_busy and isinstance(error := self._client.connection.ending, EndedError):
            ending.like(error.status)
