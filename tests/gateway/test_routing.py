"""Which connections the keeper gives to the gateway. Look-ups come from a table, and nothing is connected to."""

import ipaddress
import socket

import pytest

from hermes_sandbox.network.gate import Gate
from hermes_sandbox.policy import Routing

API, ELSEWHERE, UNSEEN = "93.184.216.34", "93.184.216.35", "93.184.216.36"
NAMES = {
    "api.test": [API],
    "alias.test": [API],
    "both.test": [ELSEWHERE, API],
    "other.test": [ELSEWHERE],
    "intranet.test": ["10.0.0.1"],
}


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    def look_up(name, *_, **__):
        if name not in NAMES and not name[0].isdigit():
            raise socket.gaierror
        return [(0, 0, 0, "", (address, 0)) for address in NAMES.get(name, [name])]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


def new_gate(network, ruled=(), secret=(), proxy=False, no_proxy=()):
    return Gate([*network, *ruled, *secret], lambda _: None, Routing(secret, ruled, proxy, no_proxy))


def connect(gate, host, port=443):
    is_name = host[0].isalpha()
    return gate.check(gate.look_up(host)[0] if is_name else ipaddress.ip_address(host), port)


@pytest.mark.parametrize("proxy", [False, True])
@pytest.mark.parametrize("host", ["api.test", "alias.test", "both.test", API, UNSEEN, f"64:ff9b::{API}"])
def test_whatever_may_be_a_host_with_rules_is_judged(host, proxy):
    assert connect(new_gate(["public"], ruled=["api.test:443"], proxy=proxy), host).is_ruled


def test_other_hosts_and_ports_are_left_alone():
    gate = new_gate(["public", f"{UNSEEN}:443"], ruled=["api.test:443"], secret=["alias.test:8443"])

    assert connect(gate, "api.test", 22) is None
    for host in ("other.test", UNSEEN):  # the gateway looks only at the name that its client gives
        assert not connect(gate, host).is_ruled
    assert not connect(gate, "alias.test", 8443).is_ruled


def test_looking_up_an_address_does_not_give_it_a_name():
    gate = new_gate(["public"], ruled=["api.test:443"])
    gate.look_up(UNSEEN)

    assert connect(gate, UNSEEN).is_ruled


def test_looking_up_many_names_does_not_make_it_forget(monkeypatch):
    monkeypatch.setattr("hermes_sandbox.network.hosts.AllowList._REMEMBERED", 1)
    gate = new_gate(["public"], ruled=["api.test:443"])
    connect(gate, "api.test")
    gate.look_up("other.test")

    assert connect(gate, "alias.test").is_ruled


def test_behind_a_proxy_a_name_needs_no_address_here():
    assert connect(new_gate(["public"], proxy=True), "unknown.test")[:2] == ("unknown.test", 443)


@pytest.mark.parametrize("host", ["intranet.test", "intranet", "wiki.internal", "10.0.0.1"])
def test_behind_a_proxy_public_still_means_public(host):
    with pytest.raises(PermissionError):
        connect(new_gate(["public"], proxy=True), host)


@pytest.mark.parametrize(
    ("entry", "host", "is_direct"),
    [
        ("other.test", "other.test", True),
        (".test", "other.test", True),
        ("*.test", "other.test", True),
        ("her.test", "other.test", False),
        ("93.184.216.0/24", ELSEWHERE, True),
        ("93.184.217.0/24", ELSEWHERE, False),
    ],
)
def test_no_proxy(entry, host, is_direct):
    destination = connect(new_gate(["*"], proxy=True, no_proxy=[entry]), host)

    assert destination is None if is_direct else destination.is_proxied
