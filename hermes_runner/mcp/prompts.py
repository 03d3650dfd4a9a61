"""The prompts of one client's servers. Their names take their sandbox's prefix, as its tools' do."""

from collections.abc import Sequence
from typing import Any

from hermes_runner.catalog.servers import Server
from hermes_runner.errors import did_you_mean
from hermes_runner.mcp import wire
from hermes_runner.mcp.wire import RpcError


class Prompts:
    def __init__(self, servers: Sequence[Server]) -> None:
        self._claims: dict[str, list[tuple[Server, dict[str, Any]]]] = {}
        for server in servers:
            for prompt in server.prompts:
                self._claims.setdefault(server.sandbox.config.prefix + prompt["name"], []).append((server, prompt))
        self.listed = [{**claims[0][1], "name": name} for name, claims in self._claims.items() if len(claims) == 1]
        self.clashes = [self._clash(name) for name, claims in self._claims.items() if len(claims) > 1]

    def find(self, name: str) -> tuple[Server, str]:
        """Its server, and that server's name for it. A pin may withhold one that isn't listed. Raises RpcError."""
        if name not in self._claims:
            advice = did_you_mean(name[:100], self._claims, "prompts/list has their names.")
            raise RpcError(wire.INVALID_PARAMS, f"There is no prompt {name[:100]!r}. {advice}")
        (server, prompt), *rivals = self._claims[name]
        if rivals:
            raise RpcError(wire.INVALID_PARAMS, self._clash(name))
        return server, prompt["name"]

    def _clash(self, name: str) -> str:
        owners = [server.sandbox.name for server, _ in self._claims[name]]
        return (
            f"The servers {' and '.join(owners)} each have the prompt {name[:100]!r}, so neither gets it. "
            f'Set prefix = "{owners[-1]}_" under [sandbox.{owners[-1]}] in hermes.toml.'
        )
