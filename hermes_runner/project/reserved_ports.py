"""The places that grants and the runner connect to. No sandbox may listen there, or it could pose as the service."""

import contextlib
import os
import urllib.parse
from collections.abc import Iterator

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_sandbox.network import hosts, ports

_TRACING_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

_from_flags: list[str] = []


def reserve(url: str) -> None:
    """Note where this process will listen or connect. It must come before any sandbox is built."""
    _from_flags.append(url)


def of(settings: Settings) -> tuple[str, ...]:
    """Host rules. Those with a name reserve their port only if it leads to loopback."""
    return tuple(sorted({str(rule) for rule in (*_of_grants(settings), *_of_runner(settings))}))


def _of_grants(settings: Settings) -> Iterator[hosts.HostRule]:
    for name in settings.sandboxes:
        config = settings.config_for(name, builtin=False)
        named = (hosts.parse_rule(rule) for rule in config.network if rule != hosts.ANY)
        yield from (rule for rule in named if rule.port)
        if config.http:
            from hermes_sandbox.network import http_rules

            yield from (http_rules.parse_rule(text).host_rule for text in config.http)
        # A secret for every port of loopback would be handed to any listener.
        secret = (hosts.parse_rule(host) for listed in config.secrets.values() for host in listed)
        yield from (rule for rule in secret if rule.port or ports.is_loopback(rule.host))


def _of_runner(settings: Settings) -> Iterator[hosts.HostRule]:
    urls = [*_from_flags, settings.runner.proxy, settings.model.base_url, *map(os.environ.get, _TRACING_VARIABLES)]
    with contextlib.suppress(ConfigError):  # The agent can't read that line of .env either.
        urls.append(settings.variable("OPENAI_BASE_URL"))
    for url in filter(None, urls):
        with contextlib.suppress(ValueError):  # Whatever uses the URL says what is wrong with it.
            parts = urllib.parse.urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            yield hosts.parse_rule(parts.hostname or "")._replace(port=port)
