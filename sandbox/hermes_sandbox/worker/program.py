"""What a worker runs. `policy.Program` names an `Entry`, which is called once the worker is confined."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import asyncio

Handler = Callable[[Any], bytes]
"""Takes a call's request, and gives its result. It may raise what `faults.rejected` gives."""

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a function on one of the worker's threads. If cancelled, it still waits for the function to return."""


class Loaded(NamedTuple):
    manifest: bytes  # It tells the parent what was loaded.
    handle: Handler
    # These two are for a worker that runs calls side by side. Without them, each call runs `handle` on a thread.
    handle_async: Callable[[Any, InThread], Awaitable[bytes]] | None = None
    event_loop: "Callable[[], asyncio.AbstractEventLoop] | None" = None  # the one that loading may have used already
    # A server's program has this, which ends it in good order. Its calls then always run on that loop.
    close: Callable[[], Awaitable[None]] | None = None


Entry = Callable[[Mapping[str, Any], Callable[[str], None]], Loaded]
"""Takes the program's setup, and a way to send the operator a remark."""
