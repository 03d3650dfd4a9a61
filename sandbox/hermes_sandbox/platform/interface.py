"""What an operating system must provide. A module implements each protocol with plain functions."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from hermes_sandbox.faults import Cause, Denial, start_failure
from hermes_sandbox.policy import Confinement, Layer, Policy, Reach

if TYPE_CHECKING:
    import socket

Missing = dict[Layer, str]  # the layers that the kernel lacks, each with the reason


class Sample(NamedTuple):
    """One process's use."""

    pid: int
    cpu: float  # includes the children that it has reaped
    threads: int
    stopped: bool
    memory: int  # resident: an upper bound, with mapped files and all that it shares with others
    thread: int  # a thread under which /proc shows the process's memory and descriptors
    reaped_cpu: float = 0.0  # the part of `cpu` that is its children's


class HiddenUsage(NamedTuple):
    """What a family of processes holds that shows in no process's size, and in no folder."""

    shared_memory: int
    kernel_memory: int
    deleted_mappings: Mapping[int, str]  # by inode, the paths that mapped files had
    has_descriptors_in_flight: bool  # sent over a socket, and not yet received


class Usage(NamedTuple):
    """What a worker's whole family uses."""

    pids: list[int]
    memory: int
    cpu: float
    tasks: int
    stopped: list[int]
    samples: list[Sample]  # includes the keeper's
    holdings: HiddenUsage


class ProcessTable(Protocol):
    """Finding and measuring processes. What can't be found out raises, unless a function says otherwise."""

    def open_process(self, pid: int) -> int:
        """A descriptor that stands for it. Raises OSError where there are none."""

    def send_signal(self, pidfd: int, number: int) -> None: ...

    def start_time(self, pid: int) -> float | None:
        """With the pid, this identifies a live process. None if it can't be seen."""

    def threads(self, pid: int) -> int:
        """0 if it has ended."""

    def is_dying(self, pid: int) -> bool:
        """True from before its descriptors close until it is reaped. False where that can't be seen."""

    def children(self, pid: int) -> list[int]: ...

    def cpu_clock(self, pid: int) -> int | None:
        """A number that grows whenever the process runs, for a microsecond's work. None where there is none."""

    def thread_times(self, pid: int) -> dict[int, tuple[float, bool]]:
        """By thread, its CPU time and whether it is awake. Empty where that can't be seen."""

    def sample(self, pid: int) -> Sample:
        """Raises ProcessLookupError if it has ended."""

    def exact_memory(self, sample: Sample) -> int:
        """Slow. It has only the process's share of the pages that it has in common with others."""

    def held_files(self, pid: int) -> Iterator[os.stat_result]:
        """The files that the process keeps on the disk by having them open, or by running them."""

    def holdings(self, family: Sequence[Sample], limit: int) -> HiddenUsage:
        """What is slow to measure is left out where it couldn't amount to `limit`."""

    def most_written(self, pid: int) -> int:
        """A bound on the bytes that it, and the children that it has reaped, have ever put in files."""


class BrokerListener(Protocol):
    def denied(self, denial: Denial) -> None: ...
    def refused_process(self) -> None: ...
    def started_unwaited(self, count: int) -> None: ...


class Broker(Protocol):
    """Answers the system calls that the kernel holds for the keeper."""

    worker_is_template: bool

    def answer_next(self) -> None: ...
    def release_files(self) -> None: ...


class ConfinedWorker(NamedTuple):
    """The worker whose calls a broker answers."""

    worker: int
    policy: Policy
    reach: Reach
    confinement: Confinement
    writable: list[str]  # its own and its granted folders
    scratch: str
    gateway: "socket.socket | None" = None  # takes the connections that the policy's `routing` names
    lent_terminals: tuple[int, ...] = ()  # These are descriptors of terminals that were made for this worker.


class Confiner(Protocol):
    """The steps of confinement. Each that the kernel lacks raises OSError, unless it takes `missing`."""

    def prepare(self, abi_ceiling: int) -> int:
        """Do once, in the launcher, what is the same for every worker. Returns the Landlock version to use."""

    def adopt_orphans(self) -> None:
        """From here on, a descendant whose parent dies becomes our child. Neither setsid nor a double fork escapes."""

    def drop_privileges(self) -> None: ...

    def die_with(self, parent: int) -> None: ...

    def wake_when_orphaned(self) -> None: ...

    def try_private_shared_memory(self, folder: str) -> bool:
        """Show `folder` to this process as /dev/shm, if the host allows it."""

    def needs_user_namespace(self) -> bool:
        """Whether the keeper can answer a worker only in the one that comes with a private /dev/shm."""

    def confine(self, policy: Policy, reach: Reach, granted: Collection[str], abi: int, missing: Missing) -> int | None:
        """Apply every layer that there is to this process. Returns the descriptor on which held calls arrive."""

    def new_broker(self, fd: int, confined: ConfinedWorker, listener: BrokerListener) -> Broker:
        """Make a broker for the descriptor that `confine` returned."""


@contextlib.contextmanager
def attempting(layer: Layer, missing: Missing) -> Iterator[None]:
    """Adds the layer to `missing`, with the reason, if the kernel refuses it."""
    try:
        yield
    except OSError as error:
        if start_failure(error) is Cause.SHORTAGE:
            raise
        missing[layer] = f"{layer} ({error.strerror})"


def refuse_link(path: str, leads_to: str) -> None:
    """A policy's paths hold no links, so this one was planted after they were checked."""
    if leads_to != path:
        raise OSError(f"the granted path {path} has become a link to {leads_to}; remove the link")
