"""Tells clients what happens outside their requests."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator

from hermes_runner.mcp import wire
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.request import Outbox
from hermes_runner.runner import Runner


class Listener:
    """A client that shook hands, or one `subscriptions/listen` of a stateless client."""

    def __init__(self, calls: Calls, outbox: Outbox, lists: Collection[str], stream: wire.Id | None = None) -> None:
        self.calls = calls
        self.lists = lists  # those whose changes it wants: tools, prompts or resources
        self.stream = stream
        self._outbox = outbox
        self._announced = calls.offer.view

    def tell(self, method: str, params: wire.Members) -> None:
        stamp = {} if self.stream is None else {"_meta": {wire.SUBSCRIPTION: self.stream}}
        self._outbox.add(method, wire.encode({**params, **stamp}))

    def list_changed(self, name: str) -> None:
        if name in self.lists:
            self.tell(f"notifications/{name}/list_changed", {})

    def announce_changes(self) -> None:
        before, now = self._announced, self.calls.offer.view
        self._announced = now
        if now.definitions != before.definitions:  # A new list costs a client its prompt cache.
            self.list_changed("tools")


class Listeners:
    """Those of every caller."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._all: set[Listener] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def on_change() -> None:
            loop.call_soon_threadsafe(self._announce_changes)

        with self._runner.watching(on_change):
            yield

    @contextlib.contextmanager
    def including(self, listener: Listener) -> Iterator[None]:
        self._all.add(listener)
        try:
            yield
        finally:
            self._all.remove(listener)

    def _announce_changes(self) -> None:
        for listener in self._all:
            listener.announce_changes()
