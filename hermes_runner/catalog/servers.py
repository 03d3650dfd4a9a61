"""What a confined MCP server offers besides its tools."""

from dataclasses import dataclass
from typing import Any

from hermes_runner.catalog.sandbox import Sandbox

METHODS = (  # A client's requests for these are passed on.
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "prompts/get",
    "completion/complete",
    "logging/setLevel",
)
WITH_CONTENT = ("resources/read", "prompts/get")  # These need approval where their sandbox does.


@dataclass(frozen=True)
class Server:
    sandbox: Sandbox
    number: int  # A sandbox can import several.
    info: dict[str, Any]
    instructions: str
    capabilities: dict[str, Any]
    prompts: list[dict[str, Any]]

    def call_name(self, method: str) -> str:
        """The name under which that request is called and logged. No tool can have it."""
        return f"{self.sandbox.name}{f'.{self.number + 1}' if self.number else ''}:{method}"


def of(sandbox: Sandbox) -> list[Server]:
    return [Server(sandbox, number, **vars(offer)) for number, offer in enumerate(sandbox.servers)]
