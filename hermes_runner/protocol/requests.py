"""What the runner can ask of a worker that has tools. Arguments are always JSON text, which only the worker parses."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Invoke(NamedTuple):
    """The reply is the tool's result."""

    tool: str
    arguments: bytes
    timeout: float
    # A handler gets those of these keywords that it takes.
    task_id: str | None
    session_id: str | None
    user_task: str | None
    meta: bytes | None = None  # With an MCP client's `_meta`, the reply is the server's whole answer, as in `Forward`.
    tag: str = "invoke"


class Forward(NamedTuple):
    """Any other MCP request. The reply is an object with the server's `result` or its `error`."""

    server: int
    method: str
    params: bytes
    meta: bytes
    session_id: str | None
    tag: str = "forward"


class CheckArguments(NamedTuple):
    """The reply is the arguments as the handler would get them, repaired if need be. The handler isn't called."""

    tool: str
    arguments: bytes
    tag: str = "check arguments"


class CheckAvailability(NamedTuple):
    """The reply maps each tool to the reason why it is unavailable, or to an empty string.

    Servers are first asked for any lists that they have changed.
    """

    tag: str = "check availability"


class DescribeResults(NamedTuple):
    """The reply maps typed functions to the JSON Schemas of their results, where their annotations give one."""

    tag: str = "describe results"


ToolRequest = Invoke | Forward | CheckArguments | CheckAvailability | DescribeResults

_TYPES: dict[str, type[ToolRequest]] = {
    each._field_defaults["tag"]: each for each in (Invoke, Forward, CheckArguments, CheckAvailability, DescribeResults)
}


def decode(fields: Sequence[Any]) -> ToolRequest:
    """A request travels as the array of its fields, of which the last is its tag."""
    return tuple.__new__(_TYPES[fields[-1]], fields)
