"""Parsers for `secrets`, `http`, `proxy` and `no_proxy`. Each raises ValueError, as those in `values` do."""

from typing import Any

from hermes_runner.config import values
from hermes_sandbox.network import hosts

_LONGEST_BARE_NAME = 24  # with no dot and no port, a longer one is more likely a token


def secrets(value: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, dict):
        raise ValueError('expected each variable with its hosts, as in { TOKEN = ["api.example.com:443"] }')
    # This refuses the variables that the runner sets.
    values.variable_values(dict.fromkeys(map(values.variable, value), ""))
    return {name: _hosts_of(name, listed) for name, listed in value.items()}


def _hosts_of(name: str, listed: Any) -> tuple[str, ...]:
    """The entries aren't quoted, as one may be the secret itself."""
    expected = (
        f'{name} needs its own hosts, such as ["api.example.com:443"], with no https:// or path. '
        "Its value goes in the environment or in .env"
    )
    try:
        rules = [str(hosts.parse_rule(entry)) for entry in values.texts(listed)]
    except ValueError:
        raise ValueError(expected) from None
    bare = [rule for rule in rules if "." not in rule and ":" not in rule]
    if not rules or any(rule in (hosts.PUBLIC, "true") or len(rule) > _LONGEST_BARE_NAME for rule in bare):
        raise ValueError(expected)
    return tuple(rules)


def http(value: Any) -> tuple[str, ...]:
    from hermes_sandbox.network import http_rules

    rules = []
    for rule in values.texts(value):
        try:
            rules.append(str(http_rules.parse_rule(rule)))
        except ValueError as error:
            raise ValueError(f'{rule!r} should look like "GET https://example.com/api/*": {error}') from None
    return tuple(rules)


def proxy(value: Any) -> str:
    from hermes_sandbox.network import proxies

    proxies.parse(values.text(value))
    return values.text(value)


def no_proxy(value: Any) -> tuple[str, ...]:
    from hermes_sandbox.network import proxies

    entries = tuple(entry.strip() for text in values.texts(value) for entry in text.split(",") if entry.strip())
    proxies.Exceptions(entries)
    return entries
