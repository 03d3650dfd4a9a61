"""The messages between the parent and a gateway, which trust each other. Each message is one packet.

The gateway begins with `Ready` or `GatewayFailed`. The parent sends a `NewRoute` for each worker, with a socket whose
other end goes to that worker's keeper. The route lasts until the keeper closes its end.
"""

from typing import NamedTuple, get_args

from hermes_sandbox.policy import KB, Egress, Secret
from hermes_sandbox.protocol import frames

LONGEST = 192 * KB


class NewRoute(NamedTuple):
    route: int
    egress: Egress
    authorities: str  # the file of those that may vouch for a host
    max_connections: int


class Noted(NamedTuple):
    """A worker is told of a refusal only after this, so that the parent knows of it before the call fails."""

    total: int  # how many `Refused` messages there have been so far


class Ping(NamedTuple):
    """The gateway sends it back, to show that it isn't hung."""


class Ready(NamedTuple):
    certificate: str  # the certificate of the gateway's authority


class GatewayFailed(NamedTuple):
    reason: str


class Requested(NamedTuple):
    route: int
    method: str
    host: str
    path: str
    status: int  # 0 if there was no reply
    note: str


class Refused(NamedTuple):
    route: int
    action: str  # of a denial
    target: str


class Remarked(NamedTuple):
    route: int
    text: str


class RouteEnded(NamedTuple):
    route: int


Message = NewRoute | Noted | Ping | Ready | GatewayFailed | Requested | Refused | Remarked | RouteEnded

_KINDS = {kind.__name__: kind for kind in get_args(Message)}


def encode(message: Message) -> bytes:
    return frames.frame((type(message).__name__, *message))


def decode(packet: bytes) -> Message:
    name, *fields = frames.unpack_trusted(packet[frames.HEADER_SIZE :])
    message: Message = _KINDS[name](*fields)
    if isinstance(message, NewRoute):
        egress = Egress(*message.egress)
        return message._replace(egress=egress._replace(secrets=tuple(map(Secret._make, egress.secrets))))
    return message
