"""How the runner and a worker agree on the era of MCP in which a server is opened."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from hermes_runner.protocol import requests

REVISION = "io.modelcontextprotocol/protocolVersion"  # A stateless client's `_meta` has this.
HAS_BOTH = "its server must be opened again for a stateless client"  # The worker has not passed that request on.

_REVISION = REVISION.encode()


class Era(IntEnum):
    UNDECIDED = 0  # It shakes hands, and gives way if its first request is stateless and its server has both eras.
    STATELESS = 1  # It shakes hands only with a server that has no other era.
    HANDSHAKE = 2  # It is stateless only with a server that has no other era.


def is_stateless(request: Sequence[Any]) -> bool:
    """A node of a cluster has only the request's fields."""
    meta = getattr(requests.decode(request), "meta", None)
    return meta is not None and _REVISION in meta
