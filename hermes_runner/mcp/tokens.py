"""The bearer tokens that open the HTTP server: its own, and one for each `[client.NAME]`."""

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError

VARIABLE = "HERMES_MCP_TOKEN"

Tokens = dict[str | None, str]
"""By the client's name. The server's own is under None."""


def read(settings: Settings) -> Tokens:
    tokens: Tokens = {}
    if own := _value(settings, VARIABLE):
        tokens[None] = own
    for name, client in settings.clients.items():
        token = _value(settings, client.token_env)
        if not token:
            raise ConfigError(
                f"[client.{name}] has no token, because {client.token_env} is not set. "
                "Set it in the environment, or in the project's .env."
            )
        for other, taken in tokens.items():
            if taken == token:
                owner = VARIABLE if other is None else f"[client.{other}]"
                raise ConfigError(f"{owner} and [client.{name}] have the same token. Give each its own.")
        tokens[name] = token
    return tokens


def is_current(settings: Settings, name: str, token: str) -> bool:
    """A reload may have removed the client, or replaced its token."""
    try:
        return name in settings.clients and _value(settings, settings.clients[name].token_env) == token
    except ConfigError:
        return False


def _value(settings: Settings, variable: str) -> str:
    token = (settings.variable(variable) or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{variable} has characters that can't go in an HTTP header. Use printable ASCII.")
    return token
