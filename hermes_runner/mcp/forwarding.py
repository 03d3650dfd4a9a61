"""The methods that only servers answer: those of resources, prompts, completion and logging."""

import asyncio
from collections.abc import Awaitable, Callable

from hermes_runner.catalog.servers import Server
from hermes_runner.mcp import answers, resources, wire
from hermes_runner.mcp.answers import Result
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.elicitation import InputRequired
from hermes_runner.mcp.listeners import MOST_SUBSCRIPTIONS, Listeners
from hermes_runner.mcp.request import Request, key_of, log_level, optional, required
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results import raw_json
from hermes_runner.results.raw_json import Members

Handler = Callable[[Request], Awaitable[Result]]

_NOT_PARAMS = ("_meta", "requestState", "inputResponses")  # These are about the request's way to us.


class Forwarding:
    """Serves one caller. Each handler raises RpcError."""

    def __init__(self, calls: Calls, listeners: Listeners, directory: resources.Directory) -> None:
        self._calls = calls
        self._offer = calls.offer
        self._listeners = listeners
        self._directory = directory
        self.handlers: dict[str, tuple[str, Handler]] = {  # Each has the capability that it belongs to.
            "resources/list": ("resources", self._list_resources),
            "resources/templates/list": ("resources", self._list_resources),
            "resources/read": ("resources", self._read),
            "resources/subscribe": ("resources", self._subscribe),
            "resources/unsubscribe": ("resources", self._unsubscribe),
            "prompts/list": ("prompts", self._list_prompts),
            "prompts/get": ("prompts", self._get_prompt),
            "completion/complete": ("completions", self._complete),
            "logging/setLevel": ("logging", self._set_level),
        }

    async def _pass_to(self, server: Server, request: Request, **changes: object) -> Result:
        params = {name: value for name, value in request.params.items() if name not in _NOT_PARAMS}
        outcome = await self._calls.forward(request, server, wire.encode({**params, **changes}))
        return outcome.result() if isinstance(outcome, InputRequired) else answers.of_method(outcome, request)

    async def _list_resources(self, request: Request) -> Result:
        servers = self._directory.servers
        if len(servers) == 1:
            return await self._pass_to(servers[0], request)
        _refuse_cursor(request)
        kind = resources.RESOURCES if request.method == resources.RESOURCES.method else resources.TEMPLATES
        return {kind.member: await self._directory.merged(kind)}

    async def _owner(self, request: Request, uri: str) -> Server:
        server = await self._directory.owner(uri)
        if server is None:
            code = wire.INVALID_PARAMS if request.is_stateless else wire.RESOURCE_NOT_FOUND
            raise RpcError(code, f"No server lists the resource {uri[:200]!r}, or a template for it.", {"uri": uri})
        return server

    async def _read(self, request: Request) -> Result:
        return await self._pass_to(await self._owner(request, required(request.params, "uri", str)), request)

    async def _subscribe(self, request: Request) -> Result:
        uri, subscriptions = required(request.params, "uri", str), request.interests.subscriptions
        server = await self._owner(request, uri)
        subscription = key_of(server), uri
        if subscription in subscriptions:
            return await self._pass_to(server, request)
        if len(subscriptions) >= MOST_SUBSCRIPTIONS:
            raise RpcError(wire.INTERNAL_ERROR, f"You have {MOST_SUBSCRIPTIONS} subscriptions. End one first.")
        subscriptions.add(subscription)  # The first update may come before the answer.
        try:
            return await self._pass_to(server, request)
        except BaseException:
            subscriptions.discard(subscription)
            raise

    async def _unsubscribe(self, request: Request) -> Result:
        uri, subscriptions = required(request.params, "uri", str), request.interests.subscriptions
        known = (server for server in self._offer.view.servers if (key_of(server), uri) in subscriptions)
        server = next(known, None) or await self._owner(request, uri)
        subscriptions.discard((key_of(server), uri))
        if self._listeners.is_wanted(self._calls, server, uri):
            return {}
        return await self._pass_to(server, request)

    async def subscribe_stream(self, request: Request, uris: list[str]) -> list[str]:
        """Subscribes a `subscriptions/listen` to what it can have of these, and returns those."""
        honoured = []
        for uri in list(dict.fromkeys(uris))[:MOST_SUBSCRIPTIONS]:
            if server := await self._directory.owner(uri):
                request.interests.subscriptions.add((key_of(server), uri))
                if (await self._calls.ask(server, "resources/subscribe", {"uri": uri})).failed:
                    request.interests.subscriptions.remove((key_of(server), uri))
                else:
                    honoured.append(uri)
        return honoured

    async def _list_prompts(self, request: Request) -> Result:
        _refuse_cursor(request)
        return {"prompts": wire.exact(self._offer.view.prompts.listed)}

    async def _get_prompt(self, request: Request) -> Result:
        server, own_name = self._offer.view.prompts.find(required(request.params, "name", str))
        return await self._pass_to(server, request, name=own_name)

    async def _complete(self, request: Request) -> Result:
        reference, view = required(request.params, "ref", Members), self._offer.view
        if raw_json.get(reference, "type", str) == "ref/prompt":
            server, own_name = view.prompts.find(required(reference, "name", str))
            reference["name"] = own_name
        else:
            server = await self._owner(request, required(reference, "uri", str))
        if view.sole or "completions" in server.capabilities:
            return await self._pass_to(server, request, ref=reference)
        return {"completion": {"values": []}}  # It was another server's capability that the client was shown.

    async def _set_level(self, request: Request) -> Result:
        view, level = self._offer.view, log_level(request.params, "level")
        request.interests.level = level
        if view.sole:
            return await self._pass_to(view.sole, request)
        await asyncio.gather(
            *(self._calls.ask(each, request.method, {"level": level}) for each in view.having("logging"))
        )
        return {}


def _refuse_cursor(request: Request) -> None:
    if optional(request.params, "cursor", str):
        raise RpcError(wire.INVALID_PARAMS, "Invalid params: the list has one page, so ask for it with no cursor.")
