"""Keeps an MCP server for each token, for as long as the project's settings have that token."""

import asyncio
import contextlib
import hmac
import logging
import sys
from collections.abc import Callable, Iterator

import anyio
from mcp.server.transport_security import TransportSecuritySettings
from starlette import types as asgi

from hermes_runner.config.settings import Settings
from hermes_runner.mcp import messages, sdk, tokens
from hermes_runner.mcp.address import PATH
from hermes_runner.mcp.bodies import Bodies
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.server import Methods
from hermes_runner.results import raw_json
from hermes_runner.runner import Runner

_log = logging.getLogger(__name__)


class TokenHolder:
    """The holder of one token. Each has its own server, so that no caller can reach another's sessions."""

    def __init__(self, name: str | None, calls: Calls, methods: Methods, security: TransportSecuritySettings) -> None:
        self.name = name  # None is the holder of the server's own token.
        self.bodies = Bodies(calls.runner)
        self._calls = calls
        self._server = sdk.SdkServer(methods, calls.offer)
        self._app = self._server.streamable_http_app(
            streamable_http_path=PATH,
            transport_security=security,
            max_request_body_size=sys.maxsize,  # `Bodies` has the bound, which follows a reload
        )
        self._started = asyncio.Event()
        self._scopes: set[anyio.CancelScope] = set()
        self._is_revoked = False

    async def run(self) -> None:
        with self.until_revoked():
            async with self._server.session_manager.run():
                self._started.set()
                await anyio.sleep_forever()

    def revoke(self) -> None:
        """Ends its sessions, streams and calls."""
        self._is_revoked = True
        self._calls.close()
        for scope in self._scopes:
            scope.cancel()

    @contextlib.contextmanager
    def until_revoked(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            if self._is_revoked:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)

    async def answer(self, body: messages.Message, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        await self._started.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
        scope["state"][sdk.PARAMS] = body.params
        # The SDK has to see arguments that are repeated in headers, to compare the two.
        has_headers = raw_json.get(body.params, "name", str) in self._calls.offer.view.header_schemas
        text = body.whole if has_headers else body.envelope
        unread: list[asgi.Message] = [{"type": "http.request", "body": text}]

        async def replay() -> asgi.Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, sdk.unsealing(send))


class Callers:
    def __init__(
        self,
        runner: Runner,
        made_up: str | None,
        new_caller: Callable[[str | None], TokenHolder],
        on_revoked: Callable[[TokenHolder], None],
        group: asyncio.TaskGroup,
    ) -> None:
        self._runner = runner
        self._made_up = made_up
        self._new_caller = new_caller
        self._on_revoked = on_revoked
        self._group = group
        self._loop = asyncio.get_running_loop()
        self._settings: Settings | None = None
        self._by_token: dict[str, TokenHolder] = {}

    def identify(self, authorization: bytes) -> TokenHolder | None:
        self.refresh()
        scheme, _, given = authorization.partition(b" ")
        for token, caller in self._by_token.items():
            if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode()):
                return caller
        return None

    def refresh_soon(self) -> None:
        """Schedule a refresh. Any thread may call this."""
        self._loop.call_soon_threadsafe(self.refresh)

    def refresh(self) -> None:
        settings = self._runner.settings
        if settings is self._settings:
            return
        self._settings = settings
        wanted = self._tokens(settings)
        for token, caller in list(self._by_token.items()):
            if wanted.get(caller.name) != token:
                del self._by_token[token]
                caller.revoke()
                self._on_revoked(caller)
        for name, token in wanted.items():
            if token not in self._by_token:
                caller = self._by_token[token] = self._new_caller(name)
                self._group.create_task(caller.run())

    def _tokens(self, settings: Settings) -> tokens.Tokens:
        """A mistake that would stop a start shuts out only those whom it is about."""
        known, mistakes = tokens.read(settings)
        for mistake in mistakes:
            _log.warning("%s", mistake)
        if known or mistakes:
            return known
        if self._made_up:
            return {None: self._made_up}
        _log.warning("No token is left, so every request is refused. Set %s in the project's .env.", tokens.VARIABLE)
        return {}
