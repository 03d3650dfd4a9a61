"""What to say where the runner's environment names a proxy, which no sandbox uses unless `proxy` is set."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hermes_runner.config.settings import Settings
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import Policy

if TYPE_CHECKING:
    from hermes_sandbox.network.proxies import Proxy

_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
_NO_CONNECTION = re.compile(
    r"connect(ion)? ?(error|timeout|refused|call failed)|(failed|unable|cannot|could not) (to )?(connect|resolve)|"
    r"unreachable|no route|name or service|name resolution|urlopen error|ENOTFOUND|fetch failed|bad gateway",
    re.IGNORECASE,
)


def is_proxy(rule: hosts.HostRule, settings: Settings) -> bool:
    return any(_covers(rule, proxy) for proxy in _proxies(settings))


def for_failure(detail: str, policy: Policy, settings: Settings) -> str:
    """Empty unless a granted connection may have failed for want of the proxy."""
    variable = next(filter(os.environ.get, _VARIABLES), None)
    if not variable or settings.runner.proxy or not policy.network or not _NO_CONNECTION.search(detail):
        return ""
    return f"The runner has {variable}, which sandboxes don't use. If they need that proxy, set proxy under [runner]."


def warnings(policy: Policy, settings: Settings) -> Iterator[str]:
    """Yield warnings, each worded to follow the sandbox's name."""
    if not policy.network:
        return
    listed = [hosts.parse_rule(rule) for rule in policy.network if rule not in (hosts.ANY, hosts.PUBLIC)]
    is_unlimited = hosts.ANY in policy.network and not (policy.egress and policy.egress.http)
    for proxy in _proxies(settings):
        address = hosts.parse_address(proxy.host)
        is_public = hosts.PUBLIC in policy.network and address is not None and hosts.is_public(address)
        is_covered = hosts.ANY in policy.network or is_public or any(_covers(rule, proxy) for rule in listed)
        if is_covered and not is_unlimited:
            yield (
                f"may connect to the proxy {proxy}, and through it to any host, whatever else it is granted. "
                "Take that out of its network grant, and have proxy under [runner] name it"
            )


def _proxies(settings: Settings) -> Iterator["Proxy"]:
    for url in dict.fromkeys(filter(None, [settings.runner.proxy, *map(os.environ.get, _VARIABLES)])):
        from hermes_sandbox.network import proxies

        try:
            yield proxies.parse(url.rpartition("://")[2])  # The scheme doesn't matter here.
        except ValueError:
            continue


def _covers(rule: hosts.HostRule, proxy: "Proxy") -> bool:
    is_this_machine = _is_loopback(rule.host) and _is_loopback(proxy.host)
    return rule.covers_port(proxy.port) and (rule.covers_name(proxy.host) or is_this_machine)


def _is_loopback(host: str) -> bool:
    address = hosts.parse_address(host)
    return address.is_loopback if address else host == "localhost"
