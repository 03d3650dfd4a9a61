"""A sandbox: one source of tools, with its grants, its workers and what it registered."""

from dataclasses import dataclass
from typing import Protocol

from hermes_runner.catalog.error_messages import ErrorMessages
from hermes_runner.catalog.manifest import Registration
from hermes_runner.config.settings import Grants
from hermes_runner.project.discovery import Source
from hermes_runner.project.lock_file import Pin
from hermes_sandbox.faults import Fault
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.scheduler import Backlog
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement, Policy, Program


class Pool(Protocol):
    """A sandbox's workers, wherever its back end puts them. `load` and `call` raise FaultError."""

    @property
    def max_calls(self) -> int:
        """How many calls can usefully be under way."""

    @property
    def restarts(self) -> int: ...

    @property
    def backlog(self) -> Backlog: ...

    @property
    def confinement(self) -> Confinement | None: ...

    def load(self) -> Steps[bytes]:
        """Returns the program's manifest."""

    def call(self, call: Call) -> Steps[bytes]: ...

    def drain(self) -> None:
        """Let running and waiting calls finish, and keep no worker after them."""


@dataclass(frozen=True)
class Sandbox:
    source: Source
    granted: Grants
    policy: Policy
    program: Program
    messages: ErrorMessages
    pool: Pool
    manifest_pool: Pool  # the one to ask what it registers, which is nearly always the same
    registrations: tuple[Registration, ...] = ()
    needs_jsonschema: bool = False
    fault: Fault | None = None  # why it didn't load
    pin: Pin | None = None
    unpinned: tuple[Registration, ...] = ()  # what it registered that its pin doesn't have

    @property
    def name(self) -> str:
        return self.source.name
