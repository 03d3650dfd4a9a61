"""Decides who sent each HTTP request, and what answers it."""

import asyncio
import contextlib

from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from hermes_runner.mcp import metrics, tokens
from hermes_runner.mcp.callers import Callers, TokenHolder
from hermes_runner.mcp.connections import Acceptor, HttpConnection
from hermes_runner.mcp.drain import Drain
from hermes_runner.mcp.messages import RefusedMessageError

CONNECTION = "hermes_runner.connection"  # a key in the state of each request

_NO_TOKEN = "Send your token, as Authorization: Bearer TOKEN."
_TOO_MANY = "You have too many requests under way. Send this one again when one of them has ended."


class Routes:
    def __init__(self, callers: Callers, acceptor: Acceptor, figures: metrics.Metrics, drain: Drain) -> None:
        self._callers = callers
        self._acceptor = acceptor
        self._metrics = figures
        self._drain = drain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        response: Response | None
        if scope["path"] == "/healthz":
            response = self._health()
        elif (caller := self._callers.identify(headers.get(b"authorization", b""))) is None:
            response = _unauthorized(_NO_TOKEN)
        elif not self._acceptor.admit(scope["state"][CONNECTION], caller):
            response = _refusal(RefusedMessageError(_TOO_MANY, 429))
        elif scope["path"] == "/metrics":
            response = await self._scrape(caller)
        else:
            is_endless = scope["method"] == "GET" or headers.get(b"mcp-method") == b"subscriptions/listen"
            with contextlib.nullcontext() if is_endless else self._drain.request():
                response = await self._pass_on(caller, scope, receive, send)
        if response:
            await response(scope, receive, send)

    async def _pass_on(self, caller: TokenHolder, scope: Scope, receive: Receive, send: Send) -> Response | None:
        """Returns the response, if the caller's server has given none."""
        connection: HttpConnection = scope["state"][CONNECTION]
        has_begun = has_ended = False

        async def send_noting(message: Message) -> None:
            nonlocal has_begun, has_ended
            await send(message)
            has_begun = True
            has_ended = message["type"] == "http.response.body" and not message.get("more_body")

        try:
            with caller.until_revoked():
                async with caller.bodies.read(scope, receive) as body:
                    connection.work = scope
                    await caller.answer(body, scope, receive, send_noting)
                return None
        except RefusedMessageError as refused:
            return _refusal(refused)
        except ClientDisconnect:
            return None
        finally:
            if connection.work is scope:  # the next request may have begun
                connection.work = None
        if has_begun and not has_ended:
            await send({"type": "http.response.body"})
        return None if has_begun else _unauthorized(_NO_TOKEN)

    def _health(self) -> Response:
        text, status = ("stopping\n", 503) if self._drain.has_begun else ("ok\n", 200)
        # A connection that has shown no token is soon dropped, so a probe mustn't count on using it again.
        return PlainTextResponse(text, status, {"Connection": "close"})

    async def _scrape(self, caller: TokenHolder) -> Response:
        if caller.name is not None:
            return _unauthorized(f"/metrics needs the server's own token, {tokens.VARIABLE}.")
        return Response(await asyncio.to_thread(self._metrics.render), media_type=metrics.CONTENT_TYPE)


def _unauthorized(message: str) -> Response:
    return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})


def _refusal(refused: RefusedMessageError) -> Response:
    headers = {408: {"Connection": "close"}, 429: {"Connection": "close", "Retry-After": "1"}}.get(refused.status)
    return Response(refused.reply, refused.status, headers, "application/json")
