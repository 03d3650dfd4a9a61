"""One server as its worker holds it: what it offers, and the calls to it."""

import asyncio
import contextlib
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from hermes_runner.in_worker.loaded_tool import LoadedTool
from hermes_runner.in_worker.mcp import definitions
from hermes_runner.in_worker.mcp.client import McpClient
from hermes_runner.in_worker.mcp.connection import Connection, Message, Peer, ServerError
from hermes_runner.in_worker.mcp.relay import Relay
from hermes_runner.protocol import asks, eras, setups
from hermes_runner.protocol.eras import Era
from hermes_runner.schemas.digests import DIFFERS, digest, prompt_key
from hermes_sandbox.faults import rejected

_LISTS_AT_START = 5  # servers add tools as they finish starting
_LIST_AFTER_CALL = 2.0  # seconds for which a finished call's result waits for a new list


class Server(ABC):
    def __init__(self, number: int, setup: setups.Setup, remark: Callable[[str], None]) -> None:
        self.on_change: Callable[[], None] = lambda: None  # It is called during a call, when there are new lists.
        self.tools: dict[str, Message] = {}  # by the server's names
        self._prompts: list[Message] = []
        self._common = setups.read(setups.CommonSetup, setup)
        self._era = Era(setups.read(setups.EraSetup, setup).era) if "EraSetup" in setup else Era.HANDSHAKE
        self.may_give_way = self._era is Era.UNDECIDED  # Nothing would be lost if its worker were replaced.
        self._number, self._remark = number, remark
        self._relay = Relay(number, setups.read(setups.RootsSetup, setup).folders)
        self._list_changes = -1  # how many announcements the lists reflect

    @abstractmethod
    def _connect(self, peer: Peer) -> Connection: ...

    async def check(self, tool: str, arguments: Message) -> None:  # noqa: B027 - Most servers have nothing to check.
        """Raises RejectedError for a model's arguments that the server would misread."""

    def raise_cause(self, failure: Message, only_refusals: bool) -> None:  # noqa: B027 - A process hides its causes.
        """Raises the exception that is behind a result with `isError`, if that is known."""

    async def start(self) -> None:
        self._client, self._listing = McpClient(self._connect, self._relay), asyncio.Lock()
        try:
            await self._client.open(prefers_stateless=self._era is Era.STATELESS)
            self._list_changes = -1
            for _ in range(_LISTS_AT_START):
                await self.refresh()
        except BaseException:
            self._client.connection.abort()
            raise
        self._relay.announce(asks.STARTED, {})

    async def close(self) -> None:
        if self._client.connection.is_usable:
            await self._client.connection.close()

    @property
    def is_in_other_era(self) -> bool:
        """Whether it was opened for a stateless client, whose list of tools came from a handshake."""
        return self._era is Era.STATELESS and self._client.is_stateless

    def require_as_listed(self, name: str, tool: LoadedTool, listed: Message) -> None:
        """Raises FaultError if a handshake gave that tool otherwise. The runner then goes back to one."""
        if self._common.pins is not None:
            tool.hold_to(self._common.pins.get(name))
        output = listed.get("outputSchema")
        is_wrapped_in_handshake = isinstance(output, dict) and output.get("type") != "object"
        if tool.differs or is_wrapped_in_handshake:
            raise rejected("load_failed", f"{name} is another tool for a stateless client")

    def describe(self) -> dict[str, Any]:
        client = self._client
        # Capabilities differ between the eras, so clients then get the pinned ones.
        has_pinned = self.is_in_other_era and f"{self._number}/capabilities" in (self._common.pins or ())
        return {
            "info": definitions.if_plain(client.info),
            "instructions": client.instructions,
            "capabilities": {} if has_pinned else definitions.if_plain(client.capabilities),
            "prompts": self._prompts,
        }

    async def call(self, tool: Message, arguments: Message, meta: Message, session: str | None) -> Message:
        """`tool` is the definition that the caller was offered. Returns the server's `result` or its `error`."""
        await self._prepare(meta)
        latest = self.tools.get(tool["name"])
        if self._common.pins is not None and latest != tool:
            raise rejected("unavailable", DIFFERS)
        if latest is None:
            raise rejected("unavailable", "its server no longer lists it")
        return await self._forward("tools/call", {"name": tool["name"], "arguments": arguments}, meta, session)

    async def forward(self, method: str, params: Message, meta: Message, session: str | None) -> Message:
        await self._prepare(meta)
        if method == "prompts/get" and self._common.pins is not None:
            self._require_pinned(params.get("name"), self._common.pins)
        return await self._forward(method, params, meta, session)

    def _require_pinned(self, name: object, pins: Mapping[str, str]) -> None:
        """The client may have had this prompt from hermes.lock, before the server started or changed it."""
        prompt = next((each for each in self._prompts if each["name"] == name), None)
        if prompt is None or digest(prompt) != pins.get(prompt_key(self._number, name)):
            print(f"A prompt is not as pinned: {json.dumps(prompt or name)[:4000]}", file=sys.stderr)
            raise rejected("unavailable", DIFFERS)

    async def _prepare(self, meta: Message) -> None:
        if not self._client.connection.is_usable:
            await self._restart()
        if self.may_give_way and eras.REVISION in meta and not self._client.is_stateless:
            has_both = await self._client.has_both_eras()
            if has_both and self.may_give_way:  # Another's request may have been passed on meanwhile.
                raise rejected("unavailable", eras.HAS_BOTH)
        self.may_give_way = False
        await self.refresh()

    async def _restart(self) -> None:
        await self.start()

    async def _forward(self, method: str, params: Message, meta: Message, session: str | None) -> Message:
        try:
            answer = {"result": await self._client.forward(method, params, meta, session)}
        except ServerError as refusal:
            answer = {"error": refusal.error}
        except asyncio.CancelledError:
            await self._await_stop()  # If this takes too long, the runner ends the worker.
            raise
        if self._list_changes != self._relay.list_changes:  # The caller should see the new list at once.
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self.refresh(), _LIST_AFTER_CALL)
        return answer

    async def _await_stop(self) -> None:
        """A cancelled request gets no answer, so all that can be asked of a process is that it still answers."""
        await self._client.await_sign_of_life()

    async def refresh(self) -> None:
        """Fetch the lists, if the server has announced a change since the last time."""
        async with self._listing:
            list_changes = self._relay.list_changes
            if list_changes == self._list_changes:
                return
            tools = definitions.usable_tools(await self._list("tools"), self._remark)
            prompts = definitions.named(await self._list("prompts"), "prompt", self._remark)
            latest = tools, list(filter(definitions.if_plain, prompts.values()))
            has_changed = latest != (self.tools, self._prompts)
            (self.tools, self._prompts), self._list_changes = latest, list_changes
            if has_changed:
                self.on_change()

    async def _list(self, kind: str) -> list[Any]:
        """Some servers have tools and don't declare them, and some declare prompts that they can't list."""
        capabilities = self._client.capabilities
        if kind == "prompts" and kind not in capabilities:
            return []
        try:
            return await self._client.list_all(kind)
        except ServerError as error:
            if kind == "tools" and (kind in capabilities or not capabilities):
                raise rejected("load_failed", f"the server didn't list its tools: {error}") from None
            return []
