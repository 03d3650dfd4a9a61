"""Where the HTTP server is, and the token that opens it."""

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError

HOST = "127.0.0.1"
PATH = "/mcp"
TOKEN_VARIABLE = "HERMES_MCP_TOKEN"


def url(port: int) -> str:
    return f"http://{HOST}:{port}{PATH}"


def chosen_token(settings: Settings) -> str | None:
    token = (settings.variable(TOKEN_VARIABLE) or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{TOKEN_VARIABLE} has characters that can't go in an HTTP header. Use printable ASCII.")
    return token or None
