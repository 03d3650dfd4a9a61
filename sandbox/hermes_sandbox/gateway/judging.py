"""Decides whether a request may leave, and writes the one that does. There is no I/O here."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

import h11

from hermes_sandbox.gateway.swapping import Scrubber, Swapper
from hermes_sandbox.network import hosts, http_rules
from hermes_sandbox.network.http_rules import Origin
from hermes_sandbox.network.routing import Destination
from hermes_sandbox.policy import KB, Egress, Secret

Headers = list[tuple[bytes, bytes]]

# These describe one connection, and the gateway has two.
HOP_HEADERS = frozenset(b"connection keep-alive proxy-connection te trailer upgrade http2-settings".split())
_COMPRESSION_HEADERS = frozenset({b"accept-encoding", b"sec-websocket-extensions"})
_METHOD_HEADERS = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_PATH_HEADERS = (b"x-original-url", b"x-rewrite-url")
_METHOD = re.compile(r"[A-Z-]{0,32}")
_LONGEST_HELD_BODY = 64 * KB
_NO_REQUEST = re.compile(rb'[\w.%+-]*[{["<=][^\r\n]*')  # one line, which no method starts: most JSON, and forms
_DROPPED = HOP_HEADERS | {b"host"}
_IN_CLEAR = "Plain HTTP gets a secret only on loopback, so any placeholder was sent as it is."


class MalformedError(Exception):
    """The message completes "The request"."""


class RefusedError(Exception):
    """The message completes "The tool tried to send"."""


class Approved(NamedTuple):
    origin: Origin
    request: h11.Request  # with the secrets in it
    scrubber: Scrubber
    has_body: bool
    is_streamed: bool  # If false, the body is read whole before any of it leaves.
    note: str


class Placeholders:
    """Finds placeholders in what is sent as it is, which may come in pieces. Each is found once."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        self._unseen = {secret.name: secret.placeholder.encode() for secret in secrets}
        self._overlap = max(map(len, self._unseen.values()), default=1)
        self._tail = b""

    def names_in(self, piece: bytes) -> list[str]:
        if not self._unseen:
            return []
        data = self._tail + piece
        self._tail = data[-self._overlap :]
        found = [name for name, placeholder in self._unseen.items() if placeholder in data]
        for name in found:
            del self._unseen[name]
        return found


class Rules:
    """One route's secrets and `http` rules."""

    def __init__(self, egress: Egress) -> None:
        self._http = list(map(http_rules.parse_rule, egress.http))
        self._secrets = {secret: list(map(hosts.parse_rule, secret.hosts)) for secret in egress.secrets}
        self._swappers: dict[tuple[str, ...], Swapper] = {}

    def intercepts(self, name: str, port: int) -> bool:
        return self._has_rules(name, port) or self._swapper(name, port) is not None

    def secrets_of(self, destination: Destination) -> list[str]:
        names, port = destination.names, destination.port
        return [s.name for s, rules in self._secrets.items() if any(r.covers(n, port) for r in rules for n in names)]

    def placeholders(self) -> Placeholders:
        return Placeholders(self._secrets)

    def schemes_at(self, port: int) -> set[str]:
        return {rule.origin.scheme for rule in self._http if rule.origin.port == port}

    def judge(self, request: h11.Request, destination: Destination, tls_name: str | None) -> Approved:
        """Raises MalformedError or RefusedError. `tls_name` is in the certificate that the worker was shown."""
        headers = dict(request.headers)
        if b"transfer-encoding" in headers and b"content-length" in headers:
            raise MalformedError("has both Content-Length and Transfer-Encoding")
        is_chunked, length = b"transfer-encoding" in headers, int(headers.get(b"content-length", 0))
        has_body = is_chunked or length > 0
        is_streamed = is_chunked or length > _LONGEST_HELD_BODY or (has_body and b"expect" in headers)
        origin = _origin(headers.get(b"host", b""), destination, tls_name)
        method, path = request.method.decode(), path_of(request)
        overriding = _overriding_methods(request)
        for each in (method.upper(), *overriding):
            if each in http_rules.NEVER_ALLOWED:
                raise RefusedError(f"a {each} request to {origin}")
        if not path.startswith("/"):
            raise MalformedError("has a target that is not a path")
        if destination.is_ruled or self._has_rules(origin.host, origin.port):
            if has_body and method in ("GET", "HEAD"):
                raise RefusedError(f"a {method} request with a body to {origin}")
            if _header_values(request, _PATH_HEADERS):
                raise RefusedError(f"a request to {origin} with a header that overrides its path")
            if not all(map(_METHOD.fullmatch, overriding)):  # The value is never quoted, as it may come from the query.
                raise RefusedError(f"a request to {origin} that overrides its method with what is not one")
            self._check([method, *overriding], origin, path)

        swapper = self._swapper(origin.host, origin.port)
        may_swap = tls_name is not None or _is_loopback(destination, origin.host)
        outgoing = _rewritten(request, origin, swapper if may_swap else None, is_scrubbed=swapper is not None)
        scrubber = swapper.scrubber() if swapper else Scrubber({})
        note = _IN_CLEAR if swapper and not may_swap else self._note_of_unswapped(outgoing)
        return Approved(origin, outgoing, scrubber, has_body, is_streamed, note)

    def _check(self, methods: Sequence[str], origin: Origin, path: str) -> None:
        if http_rules.is_odd(path):
            raise RefusedError(f"a request to {origin} with the ambiguous path {path}")
        for method in methods:
            if not any(rule.allows(method, origin, path) for rule in self._http):
                raise RefusedError(f"{method} {origin}{path}")

    def _note_of_unswapped(self, outgoing: h11.Request) -> str:
        """The host will answer 401, and the operator needs to know why."""
        sent = b"\n".join([outgoing.target.partition(b"?")[2], *(value for _, value in outgoing.headers.raw_items())])
        for secret in self._secrets:
            if secret.placeholder.encode() in sent:
                return f"It has the placeholder of {secret.name}, whose value goes only to {', '.join(secret.hosts)}."
        return ""

    def _has_rules(self, name: str, port: int) -> bool:
        return any(rule.host_rule.covers(name, port) for rule in self._http)

    def _swapper(self, name: str, port: int) -> Swapper | None:
        secrets = [secret for secret, rules in self._secrets.items() if any(r.covers(name, port) for r in rules)]
        key = tuple(secret.name for secret in secrets)
        if secrets and key not in self._swappers:
            self._swappers[key] = Swapper(secrets)
        return self._swappers.get(key)


def path_of(request: h11.Request) -> str:
    """h11 lets only visible ASCII into a target."""
    return request.target.partition(b"?")[0].decode()


def with_body_contained(request: h11.Request, body: bytes | None) -> h11.Request:
    """A host that leaves a body unread takes it for the next request, which nobody has judged.

    So a request is the last of its connection, unless its body can't be taken for one. None is a body not yet seen.
    """
    if body is not None and (not body or _NO_REQUEST.fullmatch(body)):
        return request
    headers = [*request.headers.raw_items(), (b"Connection", b"close")]
    return h11.Request(method=request.method, target=request.target, headers=headers)


def is_websocket(headers: Sequence[tuple[bytes, bytes]]) -> bool:
    return [value.lower() for name, value in headers if name == b"upgrade"] == [b"websocket"]


def _header_values(request: h11.Request, names: Sequence[bytes]) -> list[bytes]:
    """CGI and PHP read `-`, `_` and `.` in a name alike."""
    return [value for name, value in request.headers if name.replace(b"_", b"-").replace(b".", b"-") in names]


def _overriding_methods(request: h11.Request) -> list[str]:
    """Many frameworks act on these in place of the request's own. PHP reads a dot in a name as an underscore."""
    headers = _header_values(request, _METHOD_HEADERS)
    query = parse_qsl(request.target.partition(b"?")[2].decode().replace(";", "&"))
    fields = [value for name, value in query if name.strip().lower() in ("_method", ".method")]
    return [method.upper() for method in (*(value.decode("latin-1") for value in headers), *fields)]


def _origin(host_header: bytes, destination: Destination, tls_name: str | None) -> Origin:
    """The granted name, the SNI and Host must agree. `dial` then has the certificate agree too."""
    try:
        origin = http_rules.parse_origin("https" if tls_name else "http", host_header.decode("ascii"))
    except ValueError:
        raise MalformedError("has no valid Host header") from None
    if origin.port != destination.port or origin.host not in destination.names or tls_name not in (None, origin.host):
        connected = hosts.HostRule(destination.called(tls_name), destination.port)
        raise RefusedError(f"a request for {origin} over a connection to {connected}")
    return origin


def _is_loopback(destination: Destination, name: str) -> bool:
    addresses = map(ipaddress.ip_address, destination.names[name])
    return not destination.is_proxied and all(address.is_loopback for address in addresses)


def _rewritten(request: h11.Request, origin: Origin, swapper: Swapper | None, is_scrubbed: bool) -> h11.Request:
    """Made anew from what was judged. Any upgrade but a WebSocket's is dropped, and the request stays HTTP/1.1."""
    headers: Headers = [(b"Host", origin.authority.encode())]
    for name, value in request.headers.raw_items():
        if name.lower() not in _DROPPED and not (is_scrubbed and name.lower() in _COMPRESSION_HEADERS):
            headers.append((name, swapper.in_header(value) if swapper else value))
    if is_scrubbed:
        headers.append((b"Accept-Encoding", b"identity"))
    if request.method == b"GET" and is_websocket(request.headers):
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    path, mark, query = request.target.partition(b"?")
    target = path + mark + (swapper.in_query(query) if swapper else query)
    return h11.Request(method=request.method, target=target, headers=headers)
