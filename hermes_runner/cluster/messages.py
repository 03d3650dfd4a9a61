"""What passes between the driver and a node during a call. It is msgpack, which Ray carries without unpickling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from hermes_sandbox.faults import Action, Cause, Denial, Fault

PlainFault = dict[str, Any]
Report = tuple[int, str, float | None, float | None]  # of progress: its number within the call, message, done, total


class Request(NamedTuple):
    slot: int
    number: int  # a slot's calls run in this order, whatever order they arrive in
    patience: float  # how long it may wait for those before it
    tool: str | None  # None asks what the sandbox registers
    arguments: Any
    context: dict[str, str] | None
    limits: tuple[Any, ...]
    opening: tuple[str, dict[str, str], int] | None  # until the slot has answered: its sandbox, variables, concurrency
    wants_progress: bool
    wants_output: bool


class Reply(NamedTuple):
    result: bytes | PlainFault | None = None  # None: its turn didn't come, so it never reached a worker
    seconds: float = 0.0
    restarts: int = 0
    progress: Sequence[Report] = ()  # the latest, since the node's report of them may come after this, or never
    output: str = ""


def encode(message: object) -> bytes:
    data: bytes = msgpack.packb(message, unicode_errors="surrogatepass")
    return data


def decode(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def to_fault(plain: PlainFault) -> Fault:
    denials = tuple(to_denial(*denial) for denial in plain["denials"])
    culprit = plain["culprit"] and to_denial(*plain["culprit"])
    return Fault(**{**plain, "cause": Cause(plain["cause"]), "denials": denials, "culprit": culprit})


def to_denial(action: str, target: str) -> Denial:
    return Denial(Action(action), target)
