"""One worker's cgroup: the limits that the kernel holds it to, and the kernel's account of what it has used.

The keeper stays outside, so that a kill for memory leaves it to report the end and to tidy up.
"""

import contextlib
import os
from time import monotonic

from hermes_sandbox.cgroups import control_files
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import Usage
from hermes_sandbox.policy import Policy

_REMOVAL_TIMEOUT = 0.1  # The monitor's thread waits this long. A slower leaf is removed with its runner's group.


class Leaf:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._refusals = 0
        self._refused_at = 0.0

    def create(self, policy: Policy) -> None:
        os.mkdir(self.folder)
        control_files.write(self.folder, "memory.max", policy.limits.memory)
        with contextlib.suppress(FileNotFoundError):  # a kernel that doesn't count swap, and then none is in use
            control_files.write(self.folder, "memory.swap.max", 0)
        # Otherwise only a child might be killed, and the call would go on without it.
        control_files.write(self.folder, "memory.oom.group", 1)
        control_files.write(self.folder, "pids.max", policy.max_tasks)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            control_files.destroy(self.folder, _REMOVAL_TIMEOUT)

    def pids(self) -> list[int]:
        return control_files.members(self.folder)

    def memory(self) -> int:
        """Less the cache of files, which the kernel drops before it kills."""
        kinds = control_files.counters(self.folder, "memory.stat")
        charged = int(control_files.read(self.folder, "memory.current"))
        return max(charged - kinds["active_file"] - kinds["inactive_file"], 0)

    def cpu(self) -> float:
        """The CPU time of every process that has ever been in this group."""
        return control_files.counters(self.folder, "cpu.stat")["usage_usec"] / 1e6

    def correct(self, sampled: Usage, keeper: int) -> Usage:
        """Correct a sample with the kernel's figures. The keeper's CPU time counts too, as it works for the worker."""
        self.refused_process_at()  # Note any refusal now, so that it isn't blamed for a later call's failure.
        keeper_cpu = (processes.table.cpu_clock(keeper) or 0) / 1e9
        return sampled._replace(memory=self.memory(), cpu=self.cpu() + keeper_cpu)

    def was_killed_for_memory(self) -> bool:
        """Whether it hit its own limit. When the machine or a parent group runs out, only `oom_kill` counts that."""
        try:
            events = control_files.counters(self.folder, "memory.events")
        except OSError:
            return False
        return events["oom"] > 0 and events["oom_kill"] > 0

    def refused_process_at(self) -> float:
        """When the kernel's latest refusal of a fork or a thread was first noticed here."""
        with contextlib.suppress(OSError):
            refusals = control_files.counters(self.folder, "pids.events")["max"]
            if refusals > self._refusals:
                self._refusals, self._refused_at = refusals, monotonic()
        return self._refused_at
