"""Checks an address before Ray is given it, as Ray keeps trying a wrong one for minutes."""

import os
import re
import socket
from importlib.util import find_spec

from hermes_runner.errors import ConfigError, RunnerError
from hermes_runner.installation import missing_extra

AUTO = "auto"
ADVICE = "Give the head node's HOST:PORT, as `ray start --head` prints it, and run this on one of the cluster's nodes."

_TIMEOUT = 4.0
_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")
# Ray speaks gRPC. An HTTP/2 server answers a client's preface and settings with settings of its own (RFC 9113).
_SETTINGS = b"\x04"
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0" + _SETTINGS + b"\0\0\0\0\0"


def check(address: str) -> None:
    if not ((spec := find_spec("ray")) and spec.origin):  # a stray folder of that name has no origin
        raise missing_extra("ray", "--ray")
    if address == AUTO and not (address := os.environ.get("RAY_ADDRESS", "")).replace(AUTO, ""):
        return
    found = _HOST_AND_PORT.fullmatch(address) if isinstance(address, str) else None
    if not found or not 0 < int(found[3]) < 65536:
        raise ConfigError(f"{address!r} is not the address of a Ray cluster's head node, or `auto`. {ADVICE}")
    if trouble := _knock(found[1] or found[2], int(found[3])):
        raise RunnerError(f"No Ray cluster answers at {address}: {trouble}. {ADVICE}")


def _knock(host: str, port: int) -> str | None:
    try:
        with socket.create_connection((host, port), _TIMEOUT) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return None
            connection.sendall(_GREETING)
            with connection.makefile("rb") as answer:
                return None if answer.read(4)[3:] == _SETTINGS else "what listens there is something else"
    except TimeoutError:
        return f"there was no reply in {_TIMEOUT:g}s"
    except (OSError, UnicodeError) as error:
        return getattr(error, "strerror", None) or str(error)
