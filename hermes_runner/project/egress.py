"""Adds `secrets`, `http`, `proxy` and `ca_bundle` to a sandbox's policy. It is imported only where one is set."""

import hashlib
import os
import re
import ssl
import string
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hermes_runner.config.settings import SandboxConfig, Settings
from hermes_runner.errors import ConfigError
from hermes_runner.text import textfiles
from hermes_sandbox.network import http_rules
from hermes_sandbox.policy import Egress, Policy, Secret

_SHORTEST, _LONGEST = 6, 16384  # a shorter one would turn up in replies by chance, and be replaced
_LETTERS = string.ascii_letters + string.digits
_LEAST_RANDOM = 12  # characters after a prefix
# Clients check these, and they say nothing that the variable's name doesn't.
_PUBLIC_PREFIX = re.compile(
    r"xox[abeprs]-|xapp-|gh[opsur]_|github_pat_|glpat-|sk-(ant-(api|oat)0\d-|proj-|or-v1-)?|[srp]k_(live|test)_|"
    r"hf_|npm_|pypi-|AIza|lin_api_|ntn_|secret_|shpat_|dop_v1_|tvly-|gsk_|xai-|pplx-|Bearer "
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SALT = os.urandom(32)


def added_to(policy: Policy, sandbox: str, config: SandboxConfig, settings: Settings) -> Policy:
    """Raises ConfigError."""
    implied = [host for hosts in config.secrets.values() for host in hosts]
    implied += [str(http_rules.parse_rule(rule).host_rule) for rule in config.http]
    network = tuple(dict.fromkeys([*policy.network, *implied]))
    if not network:
        return policy
    runner, secrets = settings.runner, tuple(_secrets(sandbox, config, settings))
    egress = Egress(secrets, config.http, runner.proxy or "", runner.no_proxy)
    return replace(
        policy,
        network=network,
        env={**policy.env, **{secret.name: secret.placeholder for secret in secrets}},
        secrets=(*policy.secrets, *(secret.value for secret in secrets)),
        egress=egress if secrets or config.http or runner.proxy else None,
        ca_bundle=authorities(settings),
    )


def _secrets(sandbox: str, config: SandboxConfig, settings: Settings) -> Iterator[Secret]:
    for name, hosts in config.secrets.items():
        value = (settings.variable(name) or "").strip()
        if not value:
            continue
        if reason := objection(value):
            refusal = f"{name}, in secrets under [sandbox.{sandbox}], can't be given a placeholder"
            raise ConfigError(f"{refusal}, because {reason}. Use env.")
        yield Secret(name, hosts, placeholder(sandbox, name, value), value)


def objection(value: str) -> str:
    """Why it can't be a secret, if it can't."""
    if not value.isprintable():
        return "no HTTP header can hold its line breaks or control characters"
    if not _SHORTEST <= len(value) <= _LONGEST:
        return f"its value isn't from {_SHORTEST} to {_LONGEST} characters long"
    return ""


def placeholder(sandbox: str, name: str, value: str) -> str:
    """A random-looking stand-in of the value's length. It changes with the value, so a reload can tell."""
    length, known = len(os.fsencode(value)), _PUBLIC_PREFIX.match(value)
    prefix = known[0] if known and length - known.end() >= _LEAST_RANDOM else ""
    noise = hashlib.shake_256(_SALT + os.fsencode(f"{sandbox}\0{name}\0{value}")).digest(length - len(prefix))
    return prefix + "".join(_LETTERS[byte % len(_LETTERS)] for byte in noise)


def authorities(settings: Settings) -> str:
    """Only the certificates in `ca_bundle`: a private key may be in the same file, and every sandbox can read these."""
    written = settings.runner.ca_bundle
    if not written:
        return ""
    path = Path(settings.path(written))
    refusal = f"{settings.file}: ca_bundle = {written!r} in [runner]"
    try:
        data = path.read_bytes()
        is_binary = data.startswith(b"\x30\x82")  # Windows exports certificates in this form.
        text = ssl.DER_cert_to_PEM_cert(data) if is_binary else data.decode(textfiles.encoding_of(data), "replace")
        certificates = "".join(f"{found}\n" for found in _CERTIFICATE.findall(textfiles.with_plain_newlines(text)))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (ssl.SSLError, ValueError, TypeError):
        raise ConfigError(f"{refusal} has no certificate, or a damaged one. Export it in PEM format.") from None
    except OSError as error:
        raise ConfigError(f"{refusal} can't be read: {error.strerror}.") from None
    return certificates
