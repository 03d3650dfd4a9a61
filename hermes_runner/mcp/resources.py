"""Makes one list of several servers' resources, and finds the server that an address belongs to.

An address can't be given a prefix, as a name can, since results link to it. So one that two servers claim is
neither's: otherwise a server could answer in another's name.
"""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw

from hermes_runner.catalog.servers import Server
from hermes_runner.mcp import wire
from hermes_runner.mcp.calls import Calls
from hermes_runner.mcp.request import ServerKey, key_of
from hermes_runner.mcp.wire import RpcError
from hermes_runner.results import raw_json
from hermes_runner.results.raw_json import Members
from hermes_sandbox.policy import KB, MB

_MOST_PAGES, _LARGEST_LIST = 1000, 16 * MB  # for each server
_MOST_LINKS, _LONGEST_LINK = 2000, 4 * KB
_VARIABLE = re.compile(r"\{[^{}]*\}")

_log = logging.getLogger(__name__)


class Kind(NamedTuple):
    method: str
    member: str  # of the result
    address: str  # the member of each item


RESOURCES = Kind("resources/list", "resources", "uri")
TEMPLATES = Kind("resources/templates/list", "resourceTemplates", "uriTemplate")

_Items = dict[str, Raw]  # by address


class Directory:
    """One caller's, since each session has servers of its own."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._lists: dict[tuple[ServerKey, Kind], _Items] = {}
        self._links: dict[tuple[str, str], None] = {}  # Each is a sandbox and an address, and the oldest is first.

    @property
    def servers(self) -> Sequence[Server]:
        return self._calls.offer.view.having("resources")

    def forget(self, server: ServerKey) -> None:
        """Its lists may have changed."""
        for kind in (RESOURCES, TEMPLATES):
            self._lists.pop((server, kind), None)

    def note_links(self, sandbox: str, result: Members) -> None:
        """A tool can link to a resource that its server doesn't list."""
        for block in raw_json.objects(result, "content"):
            uri = raw_json.get(block, "uri", str) or raw_json.get(
                raw_json.get(block, "resource", Members) or {}, "uri", str
            )
            if uri and len(uri) <= _LONGEST_LINK:
                self._links[sandbox, uri] = None
                if len(self._links) > _MOST_LINKS:
                    del self._links[next(iter(self._links))]

    async def merged(self, kind: Kind) -> list[Raw]:
        servers = self.servers
        lists = await asyncio.gather(*(self._fetch(server, kind) for server in servers))
        owners: dict[str, list[Server]] = {}
        for server, items in zip(servers, lists, strict=True):
            for address in items:
                owners.setdefault(address, []).append(server)
        if shared := next((address for address, its in owners.items() if len(its) > 1), None):
            _log.warning("%s", _clash(shared, owners[shared]))
        return [item for items in lists for address, item in items.items() if len(owners[address]) == 1]

    async def owner(self, uri: str) -> Server | None:
        """`uri` may be a template. No server is told of it before it has claimed it. Raises RpcError."""
        servers = self.servers
        if len(servers) == 1:
            return servers[0]
        wanted = [(server, kind) for server in servers for kind in (RESOURCES, TEMPLATES)]
        known = [(server, kind) for server, kind in wanted if (key_of(server), kind) in self._lists]
        await asyncio.gather(*(self._fetch(*each) for each in wanted if each not in known))
        if not any(self._claims(server, uri) for server in servers):  # Not every server announces a change.
            await asyncio.gather(*(self._fetch(*each) for each in known))
        owners = [server for server in servers if self._claims(server, uri)]
        owners = owners or [server for server in servers if (server.sandbox.name, uri) in self._links]
        if len(owners) > 1:
            _log.warning("%s", _clash(uri, owners))
            raise RpcError(wire.INVALID_PARAMS, _clash(uri, owners))
        return owners[0] if owners else None

    def _claims(self, server: Server, uri: str) -> bool:
        resources, templates = (self._lists.get((key_of(server), kind), {}) for kind in (RESOURCES, TEMPLATES))
        return uri in resources or uri in templates or any(_may_expand_to(template, uri) for template in templates)

    async def _fetch(self, server: Server, kind: Kind) -> _Items:
        """A server that fails to list costs only its own part."""
        items: _Items = {}
        cursors: list[str] = []
        size = 0
        while len(cursors) < _MOST_PAGES and size < _LARGEST_LIST:
            outcome = await self._calls.ask(server, kind.method, {"cursor": cursors[-1]} if cursors else {})
            if outcome.failure:
                _log.warning("The resources of %s are left out. %s", server.sandbox.name, outcome.failure.message)
                return self._lists.get((key_of(server), kind), {})  # Its claims stand while it is away.
            page, size = raw_json.members(outcome.result.encode()), size + len(outcome.result)
            for item in raw_json.objects(page, kind.member):
                if (address := raw_json.get(item, kind.address, str)) is not None:
                    items.setdefault(address, Raw(wire.encode(item)))
            cursor = raw_json.get(page, "nextCursor", str)
            if cursor is None or cursor in cursors:
                break
            cursors.append(cursor)
        else:
            _log.warning("%s has too many resources to list beside others'. Serve it alone.", server.sandbox.name)
        self._lists[key_of(server), kind] = items
        return items


def _may_expand_to(template: str, uri: str) -> bool:
    """Any text can stand for a variable. A regular expression made of a server's template could run for hours."""
    first, *rest = _VARIABLE.split(template)
    if not rest or not uri.startswith(first):
        return False
    position = len(first)
    for literal in rest[:-1]:
        if (found := uri.find(literal, position)) < 0:
            return False
        position = found + len(literal)
    return uri.endswith(rest[-1], position)


def _clash(address: str, owners: Sequence[Server]) -> str:
    names = " and ".join(server.sandbox.name for server in owners)
    return f"The servers {names} each claim the resource {address[:200]!r}, so neither gets it. Serve them apart."
