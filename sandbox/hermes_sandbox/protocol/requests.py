"""From the parent to a worker. Each goes as the array of its fields."""

from typing import Any, NamedTuple

LOAD_CALL = 0  # the id under which a new worker reports what it loaded, unasked


class Request(NamedTuple):
    call_id: int
    name: str
    arguments: Any
    context: Any
    max_body: int


RequestFields = tuple[int, str, Any, Any, int]  # what the parent makes, as a `Request` would slow a quick call by 3%


class Cancel(NamedTuple):
    """Only for a worker that runs several calls at once. The call still gets its one reply."""

    call_id: int
    timed_out: bool  # or else its caller has left


def decode(fields: tuple[Any, ...]) -> Request | Cancel:
    return Cancel(*fields) if len(fields) == len(Cancel._fields) else Request(*fields)
