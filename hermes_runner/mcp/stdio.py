"""Serves the one client that started this process, until it goes."""

import os
from collections import deque
from collections.abc import AsyncIterator
from typing import Any, BinaryIO, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from hermes_runner.mcp import messages
from hermes_runner.mcp.server import ToolServer
from hermes_runner.runner import Runner
from hermes_sandbox.policy import KB

_PIECE = 256 * KB


async def serve(runner: Runner, server: ToolServer, out: TextIO) -> None:
    arguments: deque[bytes | None] = deque()  # one for each line that the SDK has, and has yet to pass on
    to_server, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def envelopes() -> AsyncIterator[str]:
        async for line in _lines(runner, _reserve_stdin()):
            try:
                message = line.finish()
            except messages.RefusedMessageError as refused:
                if refused.reply.id is not None or refused.status == 413:  # anything else may be no request at all
                    await responses.send(SessionMessage(refused.reply))
            else:
                arguments.append(message.arguments)
                yield message.envelope.decode()

    async def rejoin() -> None:
        async with to_server:
            async for item in parsed:
                text = arguments.popleft()
                if isinstance(item, SessionMessage):
                    item.metadata = ServerMessageMetadata(request_context=text)
                await to_server.send(item)

    try:
        async with (
            stdio_server(cast(Any, envelopes()), anyio.wrap_file(out)) as (parsed, responses),
            anyio.create_task_group() as group,
        ):
            group.start_soon(rejoin)
            await server.run(requests, responses, server.create_initialization_options())
    except* (ConnectionError, anyio.BrokenResourceError):
        pass  # it went without reading its last response


def _reserve_stdin() -> BinaryIO:
    """Returns standard input, and leaves an empty one for everyone else: without isolation, for tools too."""
    reserved = open(os.dup(0), "rb", closefd=False)  # noqa: SIM115 - a thread may be reading it to the last
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return reserved


async def _lines(runner: Runner, stream: BinaryIO) -> AsyncIterator[messages.Reader]:
    line = None
    while piece := await anyio.to_thread.run_sync(stream.readline, _PIECE):
        line = line or messages.Reader(messages.largest(runner))
        line.feed(piece)
        if piece.endswith(b"\n"):
            yield line
            line = None
    if line:
        yield line
