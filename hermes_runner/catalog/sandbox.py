"""A sandbox: one source of tools, with its grants, its workers and what it registered."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hermes_runner.catalog.manifest import Registration, ServerOffer
from hermes_runner.config.settings import SandboxConfig
from hermes_runner.hints.error_messages import ErrorMessages
from hermes_runner.project.lock_file import Pin
from hermes_runner.sources.source import Source
from hermes_sandbox.faults import Fault
from hermes_sandbox.parent.call import Call, IsCurrent, Reply
from hermes_sandbox.parent.scheduler import Backlog
from hermes_sandbox.parent.waiting import Steps
from hermes_sandbox.policy import Confinement, Policy, Program


class Pool(Protocol):
    """A sandbox's workers, wherever its back end puts them."""

    @property
    def max_calls(self) -> int:
        """How many calls can usefully be under way."""

    @property
    def restarts(self) -> int: ...

    @property
    def backlog(self) -> Backlog: ...

    @property
    def confinement(self) -> Confinement | None: ...

    @property
    def has_workers(self) -> bool: ...

    def load(self, is_current: IsCurrent | None = None) -> Steps[bytes]:
        """Returns the program's manifest. Raises FaultError or OutdatedError."""

    def call(self, call: Call) -> Steps[Reply]:
        """Raises OutdatedError. Whatever else goes wrong is the reply's fault."""

    def drain(self) -> None:
        """Keep no worker once its calls are over. Those that are waiting check that they still belong here."""

    def close(self) -> None:
        """Returns once its workers have ended. Calls in progress, and any made later, fail as cancelled."""


class SessionSpec(NamedTuple):
    """All that makes one session's workers differ from their sandbox's others."""

    id: str
    values: Mapping[str, str]  # for those of its variables that the sandbox is granted
    workspace: str | None = None  # a folder that the host named, in place of one in the state folder
    shares_workspace: bool = False  # It has the project's workspace.

    def __repr__(self) -> str:
        return f"SessionSpec({self.id!r})"  # The values may be tokens.


@dataclass(frozen=True)
class SandboxSpec:
    """All that makes a sandbox's workers what they are. Equal specs can share workers, in every session."""

    name: str
    config: SandboxConfig
    policy: Policy
    program: Program


@dataclass(frozen=True)
class Sandbox:
    source: Source
    spec: SandboxSpec
    messages: ErrorMessages
    pool: Pool
    manifest_pool: Pool  # the one to ask what it registers, which is nearly always the same
    registrations: tuple[Registration, ...] = ()
    servers: tuple[ServerOffer, ...] = ()
    fault: Fault | None = None  # why it didn't load
    pin: Pin | None = None
    unpinned: tuple[Registration, ...] = ()  # what it registered that its pin doesn't have
    withheld: tuple[str, ...] = ()  # These parts of its servers aren't as pinned, so `servers` doesn't have them.
    is_presumed: bool = False  # A reload has replaced its workers, and has yet to ask them for their tools.

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def config(self) -> SandboxConfig:
        return self.spec.config

    @property
    def policy(self) -> Policy:
        return self.spec.policy

    @property
    def needs_gateway(self) -> bool:
        """A secret may have a value only in sessions, and then the policy doesn't show it."""
        return bool(self.policy.egress or self.config.secrets)
