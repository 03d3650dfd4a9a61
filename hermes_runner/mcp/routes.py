"""Decides who sent each HTTP request, and what answers it."""

import asyncio
import contextlib
import hmac
from collections.abc import Mapping
from typing import NamedTuple

from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hermes_runner.mcp import metrics, tokens
from hermes_runner.mcp.drain import Drain
from hermes_runner.runner import Runner

ADMIT = "hermes_runner.admit"  # in the state of each request


class Caller(NamedTuple):
    name: str | None  # None has the server's own token
    app: ASGIApp  # its own MCP server, whose sessions no other caller's knows


class Routes:
    def __init__(self, runner: Runner, callers: Mapping[bytes, Caller], figures: metrics.Metrics, drain: Drain) -> None:
        """`callers` are by token."""
        self._runner = runner
        self._callers = callers
        self._metrics = figures
        self._drain = drain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/healthz":
            await self._health()(scope, receive, send)
            return
        headers = dict(scope["headers"])
        caller = self._identify(headers.get(b"authorization", b""))
        if caller is None:
            await _unauthorized("Send your token, as Authorization: Bearer TOKEN.")(scope, receive, send)
            return
        scope["state"][ADMIT]()
        if scope["path"] == "/metrics":
            response = await self._scrape(caller)
            await response(scope, receive, send)
            return
        is_endless = scope["method"] == "GET" or headers.get(b"mcp-method") == b"subscriptions/listen"
        with contextlib.nullcontext() if is_endless else self._drain.request():
            await caller.app(scope, receive, send)

    def _identify(self, authorization: bytes) -> Caller | None:
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        for token, caller in self._callers.items():
            if hmac.compare_digest(given.strip(), token):
                is_valid = caller.name is None or tokens.is_current(self._runner.settings, caller.name, token.decode())
                return caller if is_valid else None
        return None

    def _health(self) -> Response:
        text, status = ("stopping\n", 503) if self._drain.has_begun else ("ok\n", 200)
        # A connection that has shown no token is soon dropped, so a probe mustn't count on using it again.
        return PlainTextResponse(text, status, {"Connection": "close"})

    async def _scrape(self, caller: Caller) -> Response:
        if caller.name is not None:
            return _unauthorized(f"/metrics needs the server's own token, {tokens.VARIABLE}.")
        return Response(await asyncio.to_thread(self._metrics.render), media_type=metrics.CONTENT_TYPE)


def _unauthorized(message: str) -> Response:
    return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})
