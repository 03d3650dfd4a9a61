"""What a worker's program can send the runner besides a reply: a short heading, and then JSON on the next line."""

from enum import StrEnum
from typing import NamedTuple

STARTED = "started"  # This notification is the worker's own. A new copy of a server has no subscriptions.
LISTS_CHANGED = "lists changed"  # So is this one, for a server's tools and prompts.

_LONGEST_HEADING = 300


class Kind(StrEnum):
    NOTIFY = "notify"  # The name is an MCP method. It gets no answer.
    ELICIT = "elicit"  # The name is the server's key for the question. The answer has a `result` or an `error`.
    CALL = "call"  # The name is a tool's. The answer's heading is the outcome's label.
    LIST = "list"  # The name is the version of the list that the worker has, and the answer's heading is the latest.
    SHAPE = "shape"  # The name is a tool's. The answer is the JSON Schema of its result.


class Ask(NamedTuple):
    kind: Kind
    name: str
    json: bytes
    server: int = 0  # which of its sandbox's servers it comes from

    def encode(self) -> bytes:
        heading = f"{self.kind} {self.server} {self.name}".replace("\n", " ").encode(errors="replace")
        return heading[:_LONGEST_HEADING] + b"\n" + self.json


def decode(data: bytes) -> Ask | None:
    """Returns None for nonsense. The JSON is not checked."""
    try:
        end = data.index(b"\n", 0, _LONGEST_HEADING + 1)
        kind, server, name = data[:end].decode(errors="replace").split(" ", 2)
        return Ask(Kind(kind), name, data[end + 1 :], int(server))
    except ValueError:
        return None


def answer(heading: str, json: bytes) -> bytes:
    return heading.encode() + b"\n" + json


def split_answer(data: bytes) -> tuple[str, bytes]:
    heading, _, json = data.partition(b"\n")
    return heading.decode(), json
