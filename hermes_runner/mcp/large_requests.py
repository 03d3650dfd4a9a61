"""Keeps a request with very many values from holding up other clients.

Parsing, measuring and encoding millions of values takes seconds, and a thread is no help, because the parser holds the
GIL. So another process takes the arguments out of such a request. The SDK gets the rest, and the arguments go to the
worker as JSON text that this process never parses.
"""

import asyncio
import json
import logging
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MANY_VALUES = 50_000  # fewer take less time here than a process takes to start
_CHUNK = 2**18  # bytes counted at a time
_SPLIT = (sys.executable, "-P", str(Path(__file__).with_name("split_request.py")))
_ARGUMENTS = "hermes_runner.arguments"  # in the state of a request that was split

_log = logging.getLogger(__name__)
_splitting = asyncio.Lock()  # one at a time, since parsed values take up to 30 times their text's memory


def arguments_of(request: Request | None, parsed: dict[str, Any] | None) -> dict[str, Any] | bytes | None:
    """A call's arguments: those that were taken out of its request, or else those that the SDK parsed."""
    taken: bytes | None = request.scope["state"].get(_ARGUMENTS) if request else None
    return taken or parsed


class LargeRequests:
    """ASGI middleware. It goes behind the SDK's limit on a body's size, which passes a body on in one message."""

    def __init__(self, app: ASGIApp, needs_parsing: Callable[[str], bool]) -> None:
        """`needs_parsing` says whether the SDK has to see the arguments of the tool with this name."""
        self._app = app
        self._needs_parsing = needs_parsing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_split() -> Message:
            message = await receive()
            body = message.get("body", b"")
            if message.get("more_body") or not await has_many_values(body):
                return message
            async with _splitting:
                rest, arguments = await asyncio.to_thread(_split, body)
            if not arguments or self._needs_parsing(json.loads(rest)["params"]["name"]):
                return message
            scope["state"][_ARGUMENTS] = arguments
            return {**message, "body": rest}

        await self._app(scope, receive_split, send)


async def has_many_values(body: bytes) -> bool:
    """Counts the commas and opening brackets outside strings, since each value but the outermost follows one."""
    if len(body) < _MANY_VALUES:
        return False
    values = quotes = 0
    open_escape = b""
    for start in range(0, len(body), _CHUNK):
        chunk = (open_escape + body[start : start + _CHUNK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if chunk.endswith(b"\\") else b""
        pieces = chunk.split(b'"')
        outside_strings = b"".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
        values += sum(outside_strings.count(mark) for mark in b",[{")
        if values >= _MANY_VALUES:
            return True
        await asyncio.sleep(0)
    return False


def _split(body: bytes) -> tuple[bytes, bytes]:
    """The request without its arguments, and the arguments. Both are empty if it is to stay as it is."""
    try:
        output = subprocess.run(_SPLIT, input=body, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        _log.warning("Other calls have to wait while a large request is parsed: %s", error)
        return b"", b""
    rest, _, arguments = output.partition(b"\n")
    return rest, arguments
