"""What the parent tells a new keeper."""

from typing import Any, NamedTuple

from sandbox.policy import Policy, Program
from sandbox.scratch import Scratch


class Pipes(NamedTuple):
    requests: int
    replies: int
    output: int


class Order(NamedTuple):
    policy: Policy
    program: Program
    scratch: Scratch

    @classmethod
    def from_wire(cls, message: Any) -> "Order":
        policy, entry, setup, scratch = message
        return cls(Policy.from_wire(policy), Program(entry, setup), Scratch(scratch))

    @property
    def home(self) -> str:
        return self.policy.home or self.scratch.home

    @property
    def writable(self) -> list[str]:
        own = self.scratch.root if self.policy.fresh else self.scratch.tmp
        return [own, self.home, *self.policy.write]
