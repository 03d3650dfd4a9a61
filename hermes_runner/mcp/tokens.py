"""The bearer tokens that open the HTTP server: its own, and one for each `[client.NAME]`."""

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError

VARIABLE = "HERMES_MCP_TOKEN"

Tokens = dict[str | None, str]
"""By the client's name. The server's own is under None."""


def read(settings: Settings) -> tuple[Tokens, list[str]]:
    """The usable tokens, and what is wrong with the others. A token that two clients share is valid for neither."""
    tokens: Tokens = {}
    mistakes = []
    variables = {None: VARIABLE} | {name: client.token_env for name, client in settings.clients.items()}
    for name, variable in variables.items():
        try:
            if token := _value(settings, variable):
                tokens[name] = token
            elif name is not None:
                mistakes.append(
                    f"[client.{name}] has no token, because {variable} is not set. "
                    "Set it in the environment, or in the project's .env."
                )
        except ConfigError as error:
            mistakes.append(str(error))
    owners: dict[str, list[str]] = {}
    for name, token in tokens.items():
        owners.setdefault(token, []).append(VARIABLE if name is None else f"[client.{name}]")
    for sharing in owners.values():
        if len(sharing) > 1:
            mistakes.append(f"{' and '.join(sharing)} have the same token. Give each its own.")
    return {name: token for name, token in tokens.items() if len(owners[token]) == 1}, mistakes


def _value(settings: Settings, variable: str) -> str:
    token = (settings.variable(variable) or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{variable} has characters that can't go in an HTTP header. Use printable ASCII.")
    return token
