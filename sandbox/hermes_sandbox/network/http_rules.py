"""Rules of `http`, such as `GET https://example.com/api/*`. A `*` stays within a segment, unless it ends the path."""

import re
import unicodedata
from typing import NamedTuple
from urllib.parse import unquote

from hermes_sandbox.network import hosts

ANY_METHOD = "*"
NEVER_ALLOWED = ("CONNECT", "TRACE", "TRACK")  # a tunnel can't be judged, and the others echo the request

_RULE = re.compile(r"(\*|[A-Za-z-]+) +(https?)://([^/\s]+)(/\S*)?")
_PORTS = {"http": 80, "https": 443}
_MAX_DECODINGS = 3
_ESCAPED_SLASH = re.compile("%(?:25)*2[Ff]")
_ESCAPED_QUESTION_MARK = re.compile("%(?:25)*3[Ff]")
_ODD = re.compile(r"[\x00-\x1f\x7f\\]|//|/ *\.[. ]*(?:[/;?#]|\Z)|/;")


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def authority(self) -> str:
        return str(hosts.HostRule(self.host, None if self.port == _PORTS[self.scheme] else self.port))


class HttpRule(NamedTuple):
    method: str
    origin: Origin
    path: str

    def __str__(self) -> str:
        return f"{self.method} {self.origin}{self.path}"

    @property
    def host_rule(self) -> hosts.HostRule:
        return hosts.HostRule(self.origin.host, self.origin.port)

    def allows(self, method: str, origin: Origin, path: str) -> bool:
        return (
            (self.method in (ANY_METHOD, method) or (self.method, method) == ("GET", "HEAD"))
            and self.origin.scheme == origin.scheme
            and self.host_rule.covers(origin.host, origin.port)
            and all(map(_matches, _readings(self.path), _readings(path)))
        )


def parse_rule(text: str) -> HttpRule:
    """Raises ValueError with the reason."""
    match = _RULE.fullmatch(text.strip())
    if not match:
        raise ValueError("give a method, a space, and a URL that starts with https:// or http://")
    method, scheme, authority, path = match.groups("")
    if method.upper() in NEVER_ALLOWED:
        raise ValueError(f"{method.upper()} is never allowed")
    if "?" in authority + path:
        raise ValueError("a rule has no query, and allows any")
    if not path:
        raise ValueError("it has no path. For every path, end it with /*")
    if not path.isascii():
        raise ValueError("write the path as it is sent, with percent escapes")
    if is_odd(path):
        raise ValueError("servers disagree on what such a path means, so it is always refused")
    if any(segment.count("*") > 1 for segment in path.split("/")):
        raise ValueError("a segment of the path can have one *. At the end, one covers all that follows")
    return HttpRule(method.upper(), parse_origin(scheme, authority), path)


def parse_origin(scheme: str, authority: str) -> Origin:
    """Raises ValueError."""
    host, port = hosts.parse_rule(authority)
    return Origin(scheme, host, port or _PORTS[scheme])


def is_odd(path: str) -> bool:
    """Whether some server could take it for a path elsewhere, however often that server decodes it."""
    if not path.startswith("/") or "#" in path:
        return True
    for _ in range(_MAX_DECODINGS):
        try:
            decoded = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
        except UnicodeError:
            return True
        if _ODD.search(decoded) or re.search("%u[0-9A-Fa-f]{4}", decoded):
            return True
        if decoded == path:
            return False
        path = decoded
    return True


def _readings(path: str) -> tuple[str, str, str]:
    """A server may decode a slash or a question mark before it routes, so a path has to match in each way."""
    return path, _ESCAPED_SLASH.sub("/", path), _ESCAPED_QUESTION_MARK.split(path)[0]


def _matches(pattern: str, path: str) -> bool:
    wanted = pattern.split("/")
    given = path.split("/", len(wanted) - 1 if pattern.endswith("*") else -1)
    return len(wanted) == len(given) and all(map(_matches_segment, wanted, given))


def _matches_segment(pattern: str, segment: str) -> bool:
    start, star, end = pattern.partition("*")
    if not star:
        return segment == pattern
    if end and ";" in unquote(segment):  # some servers drop all that follows it
        return False
    return segment.startswith(start) and segment[len(start) :].endswith(end)
