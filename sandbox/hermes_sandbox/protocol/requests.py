"""From the parent to a worker. Each message goes as an array: the name of its type, and then its fields."""

from typing import Any, NamedTuple

LOAD_CALL = 0  # A new worker reports what it loaded under this id, unasked.


class Request(NamedTuple):
    call_id: int
    request: Any  # Only the worker's program reads this.
    max_body: int


class Cancel(NamedTuple):
    """Only a worker that runs several calls at once is sent this. The call still gets its one reply."""

    call_id: int
    timed_out: bool  # If not, its caller has left.


_TYPES: dict[str, type[Request | Cancel]] = {"Request": Request, "Cancel": Cancel}


def tagged(message: tuple[Any, ...]) -> tuple[Any, ...]:
    return (type(message).__name__, *message)


def decode(fields: tuple[Any, ...]) -> Request | Cancel:
    return _TYPES[fields[0]](*fields[1:])
