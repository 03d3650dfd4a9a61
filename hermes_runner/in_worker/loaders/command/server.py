"""Ties a server's life to its worker's, and follows its list of tools."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterator

from hermes_runner.in_worker.loaders.command import content, definitions
from hermes_runner.in_worker.loaders.command.client import McpClient
from hermes_runner.in_worker.loaders.command.connection import EndedError, Message, ServerError
from hermes_runner.protocol import setups
from hermes_runner.registry import registry
from hermes_runner.schemas.digests import DIFFERS
from hermes_sandbox.faults import FaultError, rejected
from hermes_sandbox.worker import current_call, ending

_LISTS_AT_START = 5  # servers add tools as they finish starting
_LIST_AFTER_CALL = 2.0  # seconds for which a finished call's result waits for a new list


class Server:
    def __init__(self, setup: setups.Setup, remark: Callable[[str], None]) -> None:
        self.on_change: Callable[[], None] = lambda: None  # called during a call, when there is a new list to register
        self._common, self._own = setups.read(setups.CommonSetup, setup), setups.read(setups.CommandSetup, setup)
        self._launch = setups.read(setups.LaunchSetup, setup)
        self._remark = remark
        self._tools: dict[str, Message] = {}  # by the server's names
        self._registered: list[str] = []
        self._announcements = 0  # how many announcements `_tools` reflects
        self._listing = asyncio.Lock()
        self._is_busy = True  # the worker owes the runner a reply
        self._client = self._start()

    def _start(self) -> McpClient:
        launch = self._launch
        path = os.pathsep.join([*launch.bin_folders, *os.get_exec_path()])
        try:
            return McpClient(
                launch.command, {**launch.variables, "PATH": path}, self._own.longest_line, self._end_if_idle
            )
        except OSError as error:
            raise rejected("load_failed", f"{launch.command[0]} can't be started: {error.strerror}") from None

    async def load(self) -> None:
        try:
            with self._ending_with_server():
                await self._open()
        except BaseException:
            self._client.connection.close()
            raise
        if self._common.isolated:
            ending.when_idle = self._become_idle
            self._become_idle()

    async def _open(self) -> None:
        await self._client.open()
        self._announcements = -1
        try:
            for _ in range(_LISTS_AT_START):
                await self._refresh()
        except ServerError as error:
            raise rejected("load_failed", f"the server didn't list its tools: {error}") from None

    def register(self) -> None:
        """Register the server's tools, replacing those that were registered before."""
        while self._registered:
            registry.deregister(self._registered.pop())
        for own_name, schema in self._tools.items():
            name = definitions.offered_name(self._own.prefix, own_name)
            handler = functools.partial(self.call, own_name, schema)
            registry.register(name, self._common.name, {"name": name, **schema}, handler, is_async=True)
            self._registered.append(name)

    async def call(self, name: str, schema: Message, arguments: Message) -> str | Message:
        self._is_busy = True
        with self._ending_with_server():
            if not self._common.isolated and self._client.connection.status is not None:
                self._client = self._start()
                await self._open()
            try:
                return await self._call(name, schema, arguments)
            except ServerError as error:
                return {"error": str(error)}
            except asyncio.CancelledError:
                await current_call.hang_if_timed_out()  # a cancelled request gets no answer to show that it stopped
                await self._client.await_sign_of_life()  # if this gets none either, the runner ends the worker
                raise

    async def _call(self, name: str, schema: Message, arguments: Message) -> str | Message:
        await self._refresh()
        if self._common.pins is not None and self._tools.get(name) != schema:
            raise rejected("unavailable", DIFFERS)
        if name not in self._tools:
            raise rejected("unavailable", "its server no longer lists it")
        answer = await self._client.call_tool(name, arguments)
        if self._announcements != self._client.announcements:  # The caller should see the new list at once.
            with contextlib.suppress(TimeoutError, ServerError, EndedError, FaultError):
                await asyncio.wait_for(self._refresh(), _LIST_AFTER_CALL)
        return content.as_result(answer, "outputSchema" in schema)

    async def _refresh(self) -> None:
        """Fetch the list, if the server has announced a change since the last time."""
        async with self._listing:
            announcements = self._client.announcements
            if announcements == self._announcements:
                return
            latest = definitions.read(await self._client.list_tools(), self._remark)
            has_changed = latest != self._tools
            self._tools, self._announcements = latest, announcements
            if has_changed:
                self.on_change()

    @contextlib.contextmanager
    def _ending_with_server(self) -> Iterator[None]:
        """The runner then sees what it sees of any crash, and starts another worker."""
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
        if self._is_busy:
            return
        status = self._client.connection.status
        if status is not None:
            ending.like(status)
