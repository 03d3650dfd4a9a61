"""Measures a worker's family: memory, CPU time and processes. What can't be measured raises, and is never left out."""

import contextlib

from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import Usage
from hermes_sandbox.policy import MB


def measure(keeper: int, exact_above: int) -> Usage:
    """The keeper's CPU counts, as it works for the worker and reaps its orphans. Its memory doesn't.

    Leaving out mapped files and sharing out common pages is slow, so it is done only above `exact_above`.
    """
    samples = []
    for pid in (keeper, *processes.descendants(keeper)):
        with contextlib.suppress(ProcessLookupError):
            samples.append(processes.table.sample(pid))
    family = [each for each in samples if each.pid != keeper]
    holdings = processes.table.holdings(family, exact_above)
    held = holdings.shared_memory + holdings.kernel_memory
    memory = held + sum(each.memory for each in family)
    if memory > exact_above or holdings.shared_memory > MB:  # its resident part has just been counted twice
        memory = held + sum(map(processes.table.exact_memory, family))
    return Usage(
        pids=[each.pid for each in family],
        memory=memory,
        cpu=sum(each.cpu for each in samples),
        tasks=sum(each.threads for each in family),
        stopped=[each.pid for each in samples if each.stopped],
        samples=samples,
        holdings=holdings,
    )
