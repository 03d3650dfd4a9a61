"""What passes between the driver and a node during a call. It is msgpack, which Ray carries without unpickling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from hermes_runner.catalog.sandbox import SessionSpec
from hermes_sandbox.faults import Action, Cause, Denial, Fault
from hermes_sandbox.parent.call import Reply

# A progress report has its number within the call, a message, done and total.
Report = tuple[int, str, float | None, float | None]


class RemoteCall(NamedTuple):
    """A `Call`, less what can't travel, with its place on the node."""

    slot: int
    number: int  # A slot's calls run in this order, whatever order they arrive in.
    patience: float  # how long it may wait for those before it
    # The slot's sandbox, variables, concurrency and session are sent until it has answered.
    opening: tuple[str, dict[str, str], int, SessionSpec | None] | None
    name: str
    request: Any  # None asks what the sandbox registers.
    limits: tuple[Any, ...]
    wants_progress: bool
    wants_output: bool
    read_only: bool
    within: Sequence[str]
    has_answerer: bool


class RemoteAsk(NamedTuple):
    """What a call's program has sent to its caller."""

    slot: int
    call: int
    number: int  # They are counted within the call.
    wants_answer: bool
    body: bytes


class Receipt(NamedTuple):
    reply: Reply | None = None  # It is None if the call's turn didn't come, so that it never reached a worker.
    seconds: float = 0.0
    restarts: int = 0
    progress: Sequence[Report] = ()  # the latest, since the node's report of them may come after this, or never
    has_jobs: bool = False
    asks: int = 0  # how many it sent, of which some may still be on their way


def encode(message: object) -> bytes:
    """A fault goes as a map of its fields."""
    data: bytes = msgpack.packb(message, unicode_errors="surrogatepass", default=vars)
    return data


def decode(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def to_receipt(plain: Sequence[Any]) -> Receipt:
    receipt = Receipt(*plain)
    if receipt.reply is None:
        return receipt
    reply = Reply(*receipt.reply)
    denials = tuple(to_denial(*denial) for denial in reply.denials)
    return receipt._replace(reply=reply._replace(fault=reply.fault and to_fault(reply.fault), denials=denials))


def to_fault(plain: Any) -> Fault:
    denials = tuple(to_denial(*denial) for denial in plain["denials"])
    culprit = plain["culprit"] and to_denial(*plain["culprit"])
    return Fault(**{**plain, "cause": Cause(plain["cause"]), "denials": denials, "culprit": culprit})


def to_denial(action: str, target: str) -> Denial:
    return Denial(Action(action), target)
