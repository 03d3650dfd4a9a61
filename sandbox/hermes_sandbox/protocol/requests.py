"""The messages from the parent to a worker. Each goes as the array of its fields, of which the last is its tag."""

from typing import Any, NamedTuple

LOAD_CALL = 0  # A new worker reports what it loaded under this id, unasked.


class Request(NamedTuple):
    call_id: int
    request: Any  # Only the worker's program reads this.
    max_body: int
    tag: str = "request"


class Cancel(NamedTuple):
    """Only a worker whose policy `can_cancel` is sent this. The call still gets its one reply."""

    call_id: int
    tag: str = "cancel"


class Answer(NamedTuple):
    """This is for a worker's `Ask`. It may cross with the call's reply."""

    number: int
    body: bytes  # It is empty if the call has nobody to answer.
    tag: str = "answer"


_TYPES: dict[str, type[Request | Cancel | Answer]] = {"request": Request, "cancel": Cancel, "answer": Answer}


def decode(fields: tuple[Any, ...]) -> Request | Cancel | Answer:
    return _TYPES[fields[-1]](*fields)
