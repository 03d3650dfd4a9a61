"""The hosts and paths that an entry's values name, and which of them may be granted.

A value may be a token, so nothing of it is returned unless it is plainly a host or a path.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from hermes_runner.config import values
from hermes_runner.project import state
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import is_within
from hermes_sandbox.protection import rules

_URL = re.compile(r"(jdbc:)?(?P<scheme>[a-z][a-z0-9]*)(\+\w+)?://(?P<authority>[^/?#]*)(?P<rest>.*)", re.I | re.S)
_SCHEMES = {
    80: "http ws",
    443: "https wss",
    1433: "mssql sqlserver",
    3306: "mysql mariadb",
    5432: "postgres postgresql pg",
    5671: "amqps",
    5672: "amqp",
    6379: "redis rediss",
    7687: "bolt neo4j",
    27017: "mongodb mongo",
}
_PORTS = {scheme: port for port, schemes in _SCHEMES.items() for scheme in schemes.split()}
_NOT_HTTPS = re.compile(r"(?i)db|database|sql|smtp|imap|mail|ldap|ssh|ftp|mqtt|broker|kafka|cache")
_NAMES_ADDRESS = re.compile(r"(?i)(addr(ess)?|server|endpoint|broker|host|ur[il])(e?s)?$")
_METADATA_NAMES = ("metadata", "metadata.google.internal", "metadata.goog", "instance-data")
_SYSTEM = ("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr/bin", "/usr/lib")
# Each of these holds many programs' files, and so does whatever is above it.
_SHARED = ("/home", "/opt", "/usr/local", "/var/lib", "~/.cache", "~/.config", "~/.local/share", "~/.local/state")
_PROGRAMS = ("/usr/local/bin", "/usr/local/lib", "/usr/sbin", "/var/spool", "~/.local/bin", "~/.local/lib", "~/bin")


class Host(NamedTuple):
    rule: str  # It always has a port.
    takes_secrets: bool  # The gateway sends a secret only by HTTPS, or on loopback.


def hosts_in_url(text: str) -> list[Host]:
    url = _URL.fullmatch(text.strip())
    if not url:
        return []
    scheme, listed = url["scheme"].lower(), url["authority"].rpartition("@")[2]
    # A password with a bare / or # in it ends the authority early, and its start would pass for a host.
    if "@" in url["rest"] and not re.fullmatch(r"[\w-]+(\.[\w-]+)+", url["authority"]):
        return []
    found = (_host(each, _PORTS.get(scheme), scheme) for each in listed.partition(";")[0].split(","))
    return [host for host in found if host]


def named_host(name: str, text: str, port: str | None) -> list[Host]:
    """For a variable such as PGHOST, whose name may be all that tells the port."""
    schemes = [scheme for scheme in _PORTS if re.search(rf"(?i)(^|[_-]){scheme}", name)]
    scheme = max(schemes, key=len) if schemes else "" if _NOT_HTTPS.search(name) else "https"
    usual = _PORTS.get(scheme) if schemes or not _is_loopback(text) else None  # A local service may have any port.
    host = _host(text, int(port) if port and re.fullmatch(r"[0-9]{1,5}", port) else usual, scheme)
    return [host] if host else []


def addresses(name: str, text: str) -> list[Host]:
    """For `localhost:6379`, or a list of such. `admin:1234` has that form too, so other hosts need a telling name."""
    found = [re.fullmatch(r"([\w.-]+|\[[0-9a-f:]+\]):[0-9]{1,5}", each.strip()) for each in text.split(",")]
    if not all(found) or re.search(r"(?i)listen|bind", name):
        return []
    plain = (each[0] for each in found if each and (_NAMES_ADDRESS.search(name) or _is_loopback(each[1])))
    return [host for each in plain if (host := _host(each, None, ""))]


def _is_loopback(name: str) -> bool:
    address = hosts.parse_address(name.strip("[]"))
    return name == "localhost" or bool(address and address.is_loopback)


def _host(text: str, usual_port: int | None, scheme: str) -> Host | None:
    try:
        name, port = hosts.parse_rule(text)
        rule = hosts.parse_rule(str(hosts.HostRule(name, port or usual_port)))
    except ValueError:
        return None
    address = hosts.parse_address(name)
    if rule.port is None or rule.is_wildcard or name in _METADATA_NAMES:
        return None
    if address and (hosts.is_metadata(address) or address.is_unspecified):
        return None
    if not address and re.fullmatch(r"[0-9]+|0x[0-9a-f]*", name.rpartition(".")[2]):  # It is an address in disguise.
        return None
    return Host(str(rule), scheme == "https" or (scheme == "http" and _is_loopback(name)))


def path_in_url(text: str) -> str | None:
    """As in SQLAlchemy, a database's path starts after the third slash."""
    found = re.fullmatch(r"file://(?:localhost)?(/[^?#]*)|(?:sqlite|duckdb)\S*?:///([^?#%]+)(\?.*)?", text)
    return found[2] or unquote(found[1]) if found else None


def objection(path: str, is_shared: bool) -> str:
    """Why a path with no links in it is not granted on an entry's word, if it isn't."""
    home = os.path.realpath(Path.home())
    shared, programs = (
        [os.path.realpath(os.path.expanduser(each)) for each in group] for group in (_SHARED, _PROGRAMS)
    )
    own_state = [os.path.realpath(folder) for folder in state.usual().folders]
    if is_within(home, [path]):
        return "it holds your whole home"
    if is_within(path, [*_SYSTEM, *programs]) or any(is_within(folder, [path]) for folder in shared):
        return "it belongs to the system, or to other programs"
    if is_within(path, own_state) or any(is_within(folder, [path]) for folder in own_state):
        return "it holds the runner's own state"
    if is_protected(path):
        return "it is protected"
    if is_shared and path.startswith(f"{home}/."):
        return "a project's file can't open a hidden folder of your home"
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return "it is neither a file nor a folder"
    try:
        values.path(path)
    except ValueError:
        return "hermes.toml can't spell it"
    return ""


def is_protected(path: str) -> bool:
    """A grant that names a protected path opens it."""
    return bool(rules.by_name(path) or rules.by_name(f"{path}/any"))
