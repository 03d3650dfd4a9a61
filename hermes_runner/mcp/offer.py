"""Which of the served tools one client may list and call. To that client, the others don't exist."""

from collections.abc import Callable
from dataclasses import replace

from hermes_runner.catalog import narrowing
from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.config.settings import CODE_TOOLS
from hermes_runner.errors import ConfigError, did_you_mean
from hermes_runner.mcp.view import View
from hermes_runner.results.outcome import ErrorType, Failure
from hermes_runner.runner import Runner


class ServedTools:
    def __init__(self, runner: Runner, client: str | None) -> None:
        """`client` names a `[client.NAME]`. None is whoever started the server, or has its own token."""
        self._runner = runner
        self._client = client
        self._holder = runner if client is None else runner.session(client)  # A client's own servers may list more.
        self._latest: tuple[Catalog, View] | None = None  # the runner's, and the client's part of it

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def view(self) -> View:
        whole, latest = self._holder.catalog, self._latest
        if latest is None or latest[0] is not whole:
            own = _narrowed(whole, self._client)
            servers = [server for server in whole.servers if server.sandbox.name in own.sandboxes]
            latest = self._latest = (whole, View(own, servers, self._runner.reloads))
        return latest[1]

    def reach(self) -> Catalog:
        return self.catalog

    def refusal(self, name: str) -> Failure | None:
        """The answer to a call, where the runner's own would run a tool that isn't the client's, or name one."""
        catalog = self.catalog
        if name in self._runner.catalog.methods:  # The runner calls these as it does tools.
            return catalog.unknown(name)
        return None if self._client is None else narrowing.refusal(catalog, name)

    def method_refusal(self, name: str) -> Failure | None:
        """As `refusal`, for a request that is passed on to a server."""
        method = self._runner.catalog.methods.get(name)
        if method and method.sandbox.name in self.catalog.sandboxes:
            return None
        return Failure(ErrorType.UNAVAILABLE, f"{name} is unavailable: its server is no longer served")


def check_clients(catalog: Catalog, warn: Callable[[str], None]) -> None:
    """Raises ConfigError for a toolset that doesn't exist."""
    if catalog.unavailable_reason:  # This has been reported, and leaves no toolsets to check against.
        return
    served = catalog.graph.resolve(catalog.chosen).toolsets
    for name, client in catalog.settings.clients.items():
        for toolset in sorted(set(client.toolsets or ()).difference(served)):
            resolution = catalog.graph.resolve([toolset])
            if resolution.unknown:
                unknown = min(resolution.unknown)
                advice = did_you_mean(unknown, catalog.graph.toolsets, "Add it to --toolset, or take it off the list.")
                raise ConfigError(f"[client.{name}] needs the toolset {unknown!r}, which isn't served. {advice}")
            is_unloaded = toolset in catalog.graph.own and toolset not in catalog.sandboxes
            if is_unloaded or resolution.tools.keys() - narrowing.names_in(catalog, [toolset]):
                warn(f"[client.{name}] gets only what is served of the toolset {toolset!r}. Add it to --toolset.")


def _narrowed(catalog: Catalog, client_name: str | None) -> Catalog:
    if client_name is None:
        return catalog
    client = catalog.settings.clients.get(client_name)
    if client is None:  # a reload has removed it
        return Catalog(catalog.settings, ())
    if client.toolsets is None:
        return replace(catalog, graph=ToolsetGraph({}))  # The real graph names tools that aren't served.
    names = narrowing.names_in(catalog, client.toolsets)
    if catalog.settings.runner.code_mode:
        names.update(CODE_TOOLS)
    own = set(catalog.graph.resolve(client.toolsets).toolsets).intersection(catalog.graph.own)
    sandboxes = {name: sandbox for name, sandbox in catalog.sandboxes.items() if name in own}
    return replace(narrowing.part(catalog, names), chosen=client.toolsets, sandboxes=sandboxes)
