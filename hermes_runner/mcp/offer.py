"""Which of the served tools one client may list and call. To that client, the others don't exist."""

from collections.abc import Callable, Collection
from dataclasses import replace

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.catalog.toolset_graph import ToolsetGraph
from hermes_runner.errors import ConfigError, did_you_mean
from hermes_runner.mcp.view import View
from hermes_runner.results.outcome import ErrorType, Failure
from hermes_runner.runner import Runner


class ServedTools:
    def __init__(self, runner: Runner, client: str | None) -> None:
        """`client` names a `[client.NAME]`. None is whoever started the server, or has its own token."""
        self._runner = runner
        self._client = client
        self._latest: tuple[Catalog, View] | None = None  # the runner's, and the client's part of it

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def view(self) -> View:
        whole, latest = self._runner.catalog, self._latest
        if latest is None or latest[0] is not whole:
            own = _narrowed(whole, self._client)
            servers = [server for server in whole.servers if server.sandbox.name in own.sandboxes]
            latest = self._latest = (whole, View(own, servers, self._runner.reloads))
        return latest[1]

    def refusal(self, name: str) -> Failure | None:
        """The answer to a call, where the runner's own would run a tool that isn't the client's, or name one."""
        catalog = self.catalog
        if name in self._runner.catalog.methods:  # The runner calls these as it does tools.
            return catalog.unknown(name)
        if self._client is None or name in catalog.tools:
            return None
        missing = catalog.missing.get(name)
        if missing is None:
            return catalog.unknown(name)
        if missing.retry is None and missing.failure.type is ErrorType.LOAD_FAILED:
            return replace(missing.failure, hint="")  # The hint may suggest any tool of the project.
        return None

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
            if is_unloaded or resolution.tools.keys() - _names(catalog, [toolset]):
                warn(f"[client.{name}] gets only what is served of the toolset {toolset!r}. Add it to --toolset.")


def _narrowed(catalog: Catalog, client_name: str | None) -> Catalog:
    """Build the client's catalog from nothing, since the answer for an unknown tool draws on all that it has."""
    if client_name is None:
        return catalog
    client = catalog.settings.clients.get(client_name)
    if client is None:  # a reload has removed it
        return Catalog(catalog.settings, ())
    if client.toolsets is None:
        return replace(catalog, graph=ToolsetGraph({}))  # The real graph names tools that aren't served.
    names = _names(catalog, client.toolsets)
    own = set(catalog.graph.resolve(client.toolsets).toolsets).intersection(catalog.graph.own)
    return Catalog(
        catalog.settings,
        client.toolsets,
        sandboxes={name: sandbox for name, sandbox in catalog.sandboxes.items() if name in own},
        tools={name: tool for name, tool in catalog.tools.items() if name in names},
        missing={name: tool for name, tool in catalog.missing.items() if name in names},
        unavailable_reason=catalog.unavailable_reason,
    )


def _names(catalog: Catalog, toolsets: Collection[str]) -> set[str]:
    graph = catalog.graph
    served = set(graph.resolve(catalog.chosen).toolsets)
    return {
        name
        for toolset in graph.resolve(toolsets).toolsets
        for name in graph.toolsets[toolset].tools
        if _belongs(catalog, name, toolset, toolset in served)
    }


def _belongs(catalog: Catalog, name: str, toolset: str, is_served: bool) -> bool:
    """Whether what is served under the name is what the toolset means by it.

    A server or a plugin fills its own toolset, and mustn't give its clients another's tool by taking the name.
    """
    tool = catalog.tools.get(name)
    if tool is None:
        return is_served and name in catalog.missing and _may_load_into(catalog, name, toolset)
    if toolset in catalog.graph.own:
        return tool.sandbox.name == toolset
    if toolset not in catalog.defined:
        return tool.registration.toolset == toolset
    if tool.sandbox.source.is_toolset and not is_served:  # the toolset may mean a file's tool, which isn't loaded
        return not any(name in source.claims.tools for source in catalog.sources.values())
    return True


def _may_load_into(catalog: Catalog, name: str, toolset: str) -> bool:
    """A call to a missing tool tries its sandbox again, and runs if that loads."""
    sandbox = catalog.missing[name].retry
    if sandbox is None or toolset in catalog.defined or sandbox.name == toolset:
        return True
    return any((tool.name, tool.toolset) == (name, toolset) for tool in sandbox.source.claims.typed)
