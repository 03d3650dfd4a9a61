"""Tells which host a token is for, so that it can be granted as a secret, which the tool never sees."""

import re
from collections.abc import Collection, Iterable

from hermes_runner.config.settings import Settings
from hermes_runner.errors import ConfigError
from hermes_runner.project import egress
from hermes_sandbox.network import hosts

_TOKEN = re.compile(r"(?i)(\w+_)?(TOKEN|API_?KEY|KEY|PAT)(_\w+)?")
# These sign or encrypt, travel in a body, or only say where a token is. A placeholder would break them.
_NOT_SENT_AS_IT_IS = re.compile(r"(?i)SECRET|SIGN|PRIVATE|CRYPT|HMAC|REFRESH|SSH|_(FILE|PATH|URL|ID)$")
# FTP, SSH, mail, LDAP, message brokers and databases, and plain HTTP, over which no secret is sent.
_OTHER_PROTOCOLS = (21, 22, 25, 80, 143, 389, 465, 587, 636, 993, 1433, 1883, 3306, 4222, 5432, 5672, 6379, 9092, 27017)
_COMMON_WORDS = {"api", "key", "token", "app", "auth"}
_SAYS_NO_SERVICE = re.compile(
    r"api|apikey|key|token|pat|app|auth|access|personal|bearer|bot|service|account|mcp|"
    r"base|ur[il]|host(name)?|server|endpoint|instance"
)


def hosts_of(variables: Iterable[str], network: Collection[str], settings: Settings) -> dict[str, tuple[str, ...]]:
    """Map each token to the `network` rules that bear its name. A sandbox's only token is for its only host."""
    tokens = [name for name in dict.fromkeys(variables) if _is_token(name, settings)]
    found = {}
    for name in tokens:
        words = set(name.lower().split("_")) - _COMMON_WORDS
        named = [rule for rule in network if _may_serve_http(rule) and words & _site(rule)]
        only = list(filter(_may_serve_http, network)) if len(tokens) == len(network) == 1 else []
        if named or only:
            found[name] = tuple(named or only)
    return found


def belongs_to(token: str, rule: str, source: str) -> bool:
    """Whether a token is named after the host, or after the variable or option that gives the host."""
    own, sources = _stems(token), _stems(source)
    return bool(own & _site(rule)) or own == sources or bool(own and own <= sources)


def _stems(name: str) -> set[str]:
    return {word for word in re.findall(r"[a-z0-9]+", name.lower()) if not _SAYS_NO_SERVICE.fullmatch(word)}


def _is_token(name: str, settings: Settings) -> bool:
    if not _TOKEN.fullmatch(name) or _NOT_SENT_AS_IT_IS.search(name):
        return False
    try:
        return not egress.objection((settings.variable(name) or "").strip())
    except ConfigError:  # its line in .env can't be read
        return False


def _may_serve_http(written: str) -> bool:
    if written in (hosts.ANY, hosts.PUBLIC):
        return False
    rule = hosts.parse_rule(written)
    return not rule.is_wildcard and rule.port not in _OTHER_PROTOCOLS


def _site(written: str) -> set[str]:
    """`github` of api.github.com, and nothing of github.example.org."""
    return set(hosts.parse_rule(written).host.split(".")[-2:-1])
