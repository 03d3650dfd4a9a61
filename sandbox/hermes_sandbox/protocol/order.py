"""What a new worker is started with."""

import mmap
from enum import IntEnum
from typing import Any, NamedTuple

from hermes_sandbox.policy import Policy, Program
from hermes_sandbox.storage.scratch import Scratch


class Pipes(NamedTuple):
    requests: int
    replies: int
    output: int


class ExitReason(IntEnum):
    NONE = 0
    OUT_OF_MEMORY = 1  # it had too little left even to say so
    BROKEN_PIPES = 2  # the tool took them away


class ExitNote:
    """A byte that a worker shares with its keeper. An exit status can't say why it ended: a tool may choose any."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def write(self, reason: ExitReason) -> None:
        self._byte[0] = reason

    def read(self) -> int:
        return self._byte[0]


class Order(NamedTuple):
    policy: Policy
    program: Program
    scratch: Scratch
    cgroup: str | None = None  # the folder of the one that it is to join

    def to_wire(self) -> tuple[Any, ...]:
        return (self.policy.to_wire(), self.program.entry, dict(self.program.setup), self.scratch.root, self.cgroup)

    @classmethod
    def from_wire(
        cls, policy: dict[str, Any], entry: str, setup: dict[str, Any], scratch: str, cgroup: str | None
    ) -> "Order":
        return cls(Policy.from_wire(policy), Program(entry, setup), Scratch(scratch), cgroup)

    def lending(self, fds: list[int]) -> "Order":
        """Tell the program the numbers of its lent descriptors, which only the worker knows."""
        return self._replace(program=Program(self.program.entry, {**self.program.setup, "lent": fds}))

    @property
    def home(self) -> str:
        return self.policy.home or self.scratch.home

    @property
    def writable(self) -> list[str]:
        own = self.scratch.root if self.policy.fresh else self.scratch.tmp
        return [own, self.home, *self.policy.write]
