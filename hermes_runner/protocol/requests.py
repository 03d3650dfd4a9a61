"""What the runner can ask of a worker that has tools. Arguments are always JSON text, which only the worker parses."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from hermes_sandbox.protocol.requests import tagged


class Invoke(NamedTuple):
    """The reply is the tool's result."""

    tool: str
    arguments: bytes
    context: Mapping[str, str | None]  # A handler gets those of these keywords that it takes.


class CheckArguments(NamedTuple):
    """The reply is the arguments as the handler would get them, repaired if need be. The handler isn't called."""

    tool: str
    arguments: bytes


class CheckAvailability(NamedTuple):
    """The reply maps each tool to the reason why it is unavailable, or to an empty string."""


ToolRequest = Invoke | CheckArguments | CheckAvailability

_TYPES: dict[str, type[ToolRequest]] = {each.__name__: each for each in get_args(ToolRequest)}


def encode(request: ToolRequest) -> Sequence[Any]:
    return tagged(request)


def decode(fields: Sequence[Any]) -> ToolRequest:
    return _TYPES[fields[0]](*fields[1:])
