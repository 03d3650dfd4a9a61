"""The messages from the parent to a worker. Each goes as the array of its fields, of which the last is its tag."""

from typing import Any, NamedTuple

LOAD_CALL = 0  # A new worker reports what it loaded under this id, unasked.


class Request(NamedTuple):
    call_id: int
    request: Any  # Only the worker's program reads this.
    max_body: int
    tag: str = "request"


class Cancel(NamedTuple):
    """Only a worker that runs several calls at once is sent this. The call still gets its one reply."""

    call_id: int
    timed_out: bool  # If not, its caller has left.
    tag: str = "cancel"


def decode(fields: tuple[Any, ...]) -> Request | Cancel:
    return Cancel(*fields) if fields[-1] == "cancel" else Request(*fields)
