"""Who makes a call, and what they want of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hermes_runner.catalog.catalog import Catalog
from hermes_runner.results.outcome import Failure
from hermes_sandbox.parent.call import OnProgress, StopClock

Arguments = dict[str, Any] | str | None

Approver = Callable[[str, dict[str, Any], str | None], bool | Awaitable[bool]]
"""Takes the tool's name, its arguments and the session's id. Only True is a yes."""


class Handle:
    """Stands for one `Session` object. Several may share an id, and the session ends when the last is closed."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.is_open = True


class Answer(NamedTuple):
    """What was said to a pause, perhaps long after it and in another process."""

    is_yes: bool
    terms: str  # These are the pause's.
    arguments: dict[str, Any] | None = None  # They are None where the framework itself ties the answer to them.


class Client(NamedTuple):
    """An MCP client, which gets a server's answers whole. Its calls are driven by an event loop."""

    meta: bytes  # the request's `_meta`, as JSON
    notify: Callable[[str, bytes], None]  # It takes a method and its params.
    # It takes the sandbox's name, the server's key for the question, and its params. It raises if it can't ask.
    elicit: Callable[[str, str, bytes], Awaitable[bytes]]


@dataclass
class Family:
    """What the calls that come from one outer call share, however deep. One thread drives them all."""

    calls: int = 0
    is_asking: bool = False  # One of them is waiting for approval.
    had_a_no: bool = False
    notices: dict[str, None] = field(default_factory=dict)  # They go to the model, with the outer call's result.


class Parent(NamedTuple):
    """The call whose code is making this one."""

    id: int
    within: tuple[str, ...]  # These are the sandboxes of that call and of those above it.
    stop_clock: StopClock  # It stops all their timeouts.
    family: Family


class Caller(NamedTuple):
    session: str | None = None
    task_id: str | None = None
    user_task: str | None = None
    on_progress: OnProgress | None = None
    on_loop: bool = False  # An event loop drives the call, and goes on running while it waits.
    tool_call_id: str | None = None  # This is the model's own id for the call.
    is_operator: bool = False  # It is the user of `hermes run`, whose sessions share workers by default.
    handle: Handle | None = None  # It is set if a `Session` makes the call. Once it is closed, new calls fail.
    approver: Approver | None = None  # It is asked in place of the runner's.
    can_pause: bool = False  # With no approver, a call that needs approval ends in a `Pause`.
    only_asks: bool = False  # The call goes through approval even if a reload has just made that needless.
    answer: Answer | None = None  # The call resumes a pause.
    refusal: Callable[[str], Failure | None] | None = None  # It says why this caller may not have the named tool.
    reach: Callable[[], Catalog] | None = None  # It gives the tools that `refusal` lets through.
    wants_output: bool = False  # Someone is there to read what the tool printed.
    client: Client | None = None
    parent: Parent | None = None


ANYONE = Caller()


def from_keywords(
    session: object, task_id: object, user_task: object, tool_call_id: object, on_progress: OnProgress | None
) -> Caller:
    """The caller that the keywords of a program's `call` describe."""
    if session is None and task_id is None and user_task is None and tool_call_id is None and on_progress is None:
        return ANYONE
    return Caller(_text(session), _text(task_id), _text(user_task), on_progress, tool_call_id=_text(tool_call_id))


def _text(value: object) -> str | None:
    """A program may name a task or a session by a number or a UUID."""
    return None if value is None else str(value)
