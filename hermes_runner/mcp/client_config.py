"""The snippet that adds this server to a client's configuration."""

import json
import os
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from hermes_runner.config.settings import Settings
from hermes_runner.installation import own_command
from hermes_runner.mcp import tokens
from hermes_runner.project import state

_NAME = "hermes-runner"


class ClientApp(StrEnum):
    HERMES_AGENT = "hermes-agent"
    CLAUDE = "claude"
    CURSOR = "cursor"


FILES = {
    ClientApp.HERMES_AGENT: "config.yaml in $HERMES_HOME, usually ~/.hermes",
    ClientApp.CLAUDE: ".mcp.json for Claude Code, or claude_desktop_config.json",
    ClientApp.CURSOR: ".cursor/mcp.json, in a project or in your home folder",
}


def for_stdio(client: ClientApp, settings: Settings, options: Mapping[str, Any], soft_errors: bool) -> str:
    """`options` are `Runner`'s keywords. A client starts the server in any folder, with few variables."""
    command, *arguments = own_command()
    arguments += ["serve", "--project", str(settings.project)]
    for name, value in options.items():
        match name:
            case "project":
                pass
            case "config":
                arguments += ["--config", str(settings.file)]
            case "toolsets":
                arguments += ["--toolset", ",".join(value)]
            case _ if isinstance(value, bool):
                arguments.append(f"--{'' if value else 'no-'}{name.replace('_', '-')}")
            case _:
                arguments += [f"--{name}", value]
    # Hermes Agent blocks a whole server after three errors in a row.
    if soft_errors or client is ClientApp.HERMES_AGENT:
        arguments.append("--soft-errors")
    entry: dict[str, Any] = {"command": command, "args": arguments}
    # `status` must look in the same state folder.
    if os.environ.get("HERMES_RUNNER_HOME") or os.environ.get("XDG_STATE_HOME"):
        entry["env"] = {"HERMES_RUNNER_HOME": str(state.usual().root)}
    return _render(client, entry)


def for_http(client: ClientApp, url: str) -> str:
    """The client reads the token from its own environment, so the snippet is safe to commit."""
    variable = f"env:{tokens.VARIABLE}" if client is ClientApp.CURSOR else tokens.VARIABLE
    kind = {"type": "http"} if client is ClientApp.CLAUDE else {}
    return _render(client, {**kind, "url": url, "headers": {"Authorization": f"Bearer ${{{variable}}}"}})


def _render(client: ClientApp, entry: dict[str, Any]) -> str:
    if client is ClientApp.HERMES_AGENT:
        import yaml

        return yaml.safe_dump({"mcp_servers": {_NAME: entry}}, sort_keys=False, allow_unicode=True).rstrip()
    return json.dumps({"mcpServers": {_NAME: entry}}, indent=2, ensure_ascii=False)
