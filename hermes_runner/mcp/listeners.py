"""Tells clients what happens outside their requests, and keeps servers subscribed to what those clients want."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Collection, Coroutine, Iterator
from typing import Any

from hermes_runner.catalog.servers import Server
from hermes_runner.loading.runtime import Notice
from hermes_runner.mcp import wire
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.prompts import Prompts
from hermes_runner.mcp.request import Interests, Outbox, ServerKey, key_of
from hermes_runner.mcp.resources import Directory
from hermes_runner.protocol import asks
from hermes_runner.results import raw_json
from hermes_runner.runner import Runner

MOST_SUBSCRIPTIONS = 1000  # for each listener
_MOST_UNHEARD = 1000  # This many notices of one sandbox wait for the event loop before more are dropped.
_BETWEEN_RENEWALS = 1.0  # A worker can say that it has started as often as it likes.

_log = logging.getLogger(__name__)


class Listener:
    """A client that shook hands, or one `subscriptions/listen` of a stateless client."""

    def __init__(
        self, calls: Calls, outbox: Outbox, interests: Interests, lists: Collection[str], stream: wire.Id | None = None
    ) -> None:
        self.calls = calls
        self.interests = interests
        self.stream = stream
        self._lists = lists  # those whose changes it wants: tools, prompts or resources
        self._outbox = outbox
        self._announced = calls.offer.view
        if stream is not None:  # Nothing may come before the acknowledgement.
            outbox.hold()

    def acknowledge(self, honoured: dict[str, Any]) -> None:
        params = {"notifications": honoured, "_meta": {wire.SUBSCRIPTION: self.stream}}
        self._outbox.release("notifications/subscriptions/acknowledged", wire.encode(params))

    def tell(self, method: str, params: raw_json.Members) -> None:
        meta: dict[str, Any] = raw_json.get(params, "_meta", raw_json.Members) or {}
        stamp = {} if self.stream is None else {"_meta": {**meta, wire.SUBSCRIPTION: self.stream}}
        self._outbox.add(method, wire.encode({**params, **stamp}))

    def list_changed(self, name: str) -> None:
        if name in self._lists:
            self.tell(f"notifications/{name}/list_changed", {})

    def announce_changes(self) -> None:
        before, now = self._announced, self.calls.offer.view
        self._announced = now
        if now.definitions != before.definitions:  # A new list costs a client its prompt cache.
            self.list_changed("tools")
        if now.prompts.listed != before.prompts.listed:
            self.list_changed("prompts")
        had, has = ([server.sandbox.spec for server in view.having("resources")] for view in (before, now))
        if has != had:
            self.list_changed("resources")

    def uris_at(self, server: ServerKey) -> list[str]:
        return [uri for key, uri in self.interests.subscriptions if key == server]


class Listeners:
    """Those of every caller."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._all: set[Listener] = set()
        self._directories: dict[Calls, Directory] = {}
        self._renewals: dict[tuple[ServerKey, str | None], bool] = {}  # True means that another must follow.
        self._tasks: set[asyncio.Task[None]] = set()
        self._clashes: list[str] = []
        self.is_running = False

    def directory(self, calls: Calls) -> Directory:
        """It hears of changes to the lists, until its caller is closed."""
        self._directories = {each: kept for each, kept in self._directories.items() if not each.is_closed}
        return self._directories.setdefault(calls, Directory(calls))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        rooms: dict[str, threading.Semaphore] = {}

        def on_change() -> None:
            loop.call_soon_threadsafe(self._announce_changes)

        def on_notice(notice: Notice) -> None:
            room = rooms.setdefault(notice.sandbox, threading.Semaphore(_MOST_UNHEARD))
            if room.acquire(blocking=False):
                loop.call_soon_threadsafe(room.release)
                loop.call_soon_threadsafe(self._hear, notice)

        with self._runner.watching(on_change), self._runner.hearing(on_notice):
            self.is_running = True
            self._announce_changes()
            try:
                yield
            finally:
                self.is_running = False

    @contextlib.contextmanager
    def including(self, listener: Listener) -> Iterator[None]:
        self._all.add(listener)
        try:
            yield
        finally:
            self._all.remove(listener)
            if listener.interests.subscriptions and self.is_running:
                self._start(self._unsubscribe(listener))

    def is_wanted(self, calls: Calls, server: Server, uri: str) -> bool:
        """Whether anyone who shares that caller's copy of the server is subscribed to the resource."""
        sharing = self._sharing(key_of(server), calls.session_in(server))
        return any((key_of(server), uri) in listener.interests.subscriptions for listener in sharing)

    def _sharing(self, key: ServerKey, session: str | None) -> list[Listener]:
        """Those who may use the server, and whose requests go to that session's copy of it."""
        return [
            listener
            for listener in self._all
            if (server := listener.calls.offer.view.server(key)) and listener.calls.session_in(server) == session
        ]

    def _announce_changes(self) -> None:
        for listener in self._all:
            listener.announce_changes()
        known, self._clashes = self._clashes, Prompts(self._runner.catalog.servers).clashes
        if new := [clash for clash in self._clashes if clash not in known]:
            _log.warning("%s", new[0] if len(new) == 1 else f"{new[0]} {len(new) - 1} more prompts clash.")

    def _hear(self, notice: Notice) -> None:
        key = notice.sandbox, notice.server
        audience = self._sharing(key, notice.session)
        connected = [listener for listener in audience if listener.stream is None]
        try:
            params = raw_json.members(notice.params)
        except ValueError:
            return
        if notice.method in (asks.STARTED, "notifications/resources/list_changed"):
            for directory in self._directories.values():
                directory.forget(key)
        match notice.method:  # A worker can send any method, and only these may reach a client.
            case asks.STARTED:
                self._renew_soon(key, notice.session)
            case "notifications/resources/list_changed":
                for listener in audience:
                    listener.list_changed("resources")
            case "notifications/resources/updated":
                for listener in _subscribers(audience, key, raw_json.get(params, "uri", str) or ""):
                    listener.tell(notice.method, params)
            case "notifications/message" | "notifications/elicitation/complete":
                for listener in connected:
                    if notice.method != "notifications/message" or wire.is_logged(params, listener.interests.level):
                        listener.tell(notice.method, params)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    async def _unsubscribe(self, gone: Listener) -> None:
        for key, uri in gone.interests.subscriptions:
            server = gone.calls.offer.view.server(key)
            if server and not gone.calls.is_closed and not self.is_wanted(gone.calls, server, uri):
                await gone.calls.ask(server, "resources/unsubscribe", {"uri": uri})

    def _renew_soon(self, key: ServerKey, session: str | None) -> None:
        is_renewing, self._renewals[key, session] = (key, session) in self._renewals, True
        if not is_renewing:
            self._start(self._renew(key, session))

    async def _renew(self, key: ServerKey, session: str | None) -> None:
        """A new copy of a server knows nothing of what the last was asked for."""
        try:
            while self._renewals[key, session]:
                self._renewals[key, session] = False
                for listener in self._sharing(key, session):
                    if not await _ask_again(listener, key):  # To go on would restart for ever one that this crashes.
                        return
                await asyncio.sleep(_BETWEEN_RENEWALS)
        finally:
            del self._renewals[key, session]


async def _ask_again(listener: Listener, key: ServerKey) -> bool:
    """Returns whether the server has answered."""
    server, level = listener.calls.offer.view.server(key), listener.interests.level
    if server is None or server.sandbox.policy.fresh:  # There each request starts another copy.
        return True
    requests = [("resources/subscribe", {"uri": uri}) for uri in listener.uris_at(key)]
    if level and listener.stream is None and "logging" in server.capabilities:
        requests.insert(0, ("logging/setLevel", {"level": level}))
    for method, params in requests:
        if (await listener.calls.ask(server, method, params)).failure:
            return False
    return True


def _subscribers(audience: list[Listener], server: ServerKey, uri: str) -> list[Listener]:
    """An update may name a part of what was subscribed to, or spell its address in the server's own way."""
    subscribed = [listener for listener in audience if listener.uris_at(server)]
    covered = [listener for listener in subscribed if any(_covers(each, uri) for each in listener.uris_at(server))]
    return covered or [listener for listener in subscribed if listener.stream is None]


def _covers(subscribed: str, uri: str) -> bool:
    return uri == subscribed or uri.startswith(subscribed.rstrip("/") + "/")
