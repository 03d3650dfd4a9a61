"""Measures a worker's family: memory, CPU time and processes. What can't be measured raises, and is never left out.

Memory is what the family has made the machine hold: its private pages, and shared ones that no file backs. Pages of a
mapped file don't count, since the kernel can drop them, and `disk` limits what is written.
"""

import contextlib
import errno
import os
import sys
from typing import NamedTuple

from hermes_sandbox.platform import processes
from hermes_sandbox.policy import KB

_TICKS = os.sysconf("SC_CLK_TCK")


class Usage(NamedTuple):
    pids: list[int]
    memory: int
    cpu: float
    tasks: int
    stopped: list[int]


class _Sample(NamedTuple):
    pid: int
    cpu: float  # with that of the children that it has reaped
    threads: int
    stopped: bool
    memory: int  # counts in full what it shares with others
    folder: str = ""  # in /proc, where its memory shows


def measure(keeper: int, exact_above: int) -> Usage:
    """The keeper's CPU counts, as it works for the worker and reaps its orphans. Its memory doesn't.

    Sharing out the pages that processes have in common is slow, so it is done only above `exact_above`.
    """
    sample = _sample if sys.platform == "linux" else _sample_with_psutil
    samples = []
    for pid in (keeper, *processes.descendants(keeper)):
        with contextlib.suppress(ProcessLookupError):
            samples.append(sample(pid))
    family = [each for each in samples if each.pid != keeper]
    memory = sum(each.memory for each in family)
    if memory > exact_above and sys.platform == "linux":
        memory = sum(map(_exact_memory, family))
    return Usage(
        pids=[each.pid for each in family],
        memory=memory,
        cpu=sum(each.cpu for each in samples),
        tasks=sum(each.threads for each in family),
        stopped=[each.pid for each in samples if each.stopped],
    )


def _sample(pid: int) -> _Sample:
    """See proc_pid_stat(5). Raises ProcessLookupError if it has ended."""
    folder = f"/proc/{pid}"
    try:
        fields = _read(f"{folder}/stat").rpartition(b")")[2].split()
    except FileNotFoundError:
        os.kill(pid, 0)
        raise PermissionError(errno.EACCES, f"/proc hides process {pid}") from None
    state, threads = fields[0], int(fields[17])
    cpu = sum(map(int, fields[11:15])) / _TICKS
    memory = 0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if state == b"Z" and threads > 1:  # its memory shows only under a thread that lives
            others = [name for name in os.listdir(f"{folder}/task") if name != str(pid)]
            folder += f"/task/{others[0]}" if others else ""
        memory = _total(_read(f"{folder}/status"), b"RssAnon", b"RssShmem", b"VmSwap")
    return _Sample(pid, cpu, threads, state == b"T", memory, folder)


def _exact_memory(sample: _Sample) -> int:
    try:
        totals = _read(f"{sample.folder}/smaps_rollup")
        if b"Pss_Anon" not in totals:  # before Linux 5.3
            return sample.memory
        shared = _total(totals, b"Pss_Shmem")
        if shared:
            shared = min(shared, _shared_with_no_file(sample.folder))
    except (FileNotFoundError, ProcessLookupError):  # it has ended, or else only the thread that was sampled has
        return sample.memory if processes.threads(sample.pid) > 1 else 0
    except PermissionError:
        return sample.memory
    return _total(totals, b"Pss_Anon", b"SwapPss") + shared


def _shared_with_no_file(folder: str) -> int:
    """The kernel's total for shared memory also has every mapped file that is on a tmpfs."""
    total, counts = 0, False
    with open(f"{folder}/smaps", "rb") as mappings:
        for line in mappings:
            if not line[:1].isupper():  # a mapping's heading, which ends in its name
                counts = line.endswith(b" (deleted)\n") or b" [anon_shmem:" in line
            elif counts and line.startswith(b"Pss:"):
                total += int(line.split()[1]) * KB
    return total


def _total(text: bytes, *names: bytes) -> int:
    """The sum of lines such as `VmSwap: 12 kB`. A process that is ending has none of them."""
    values = (text.partition(b"\n" + name + b":")[2].split(None, 1) for name in names)
    return sum(int(value[0]) for value in values if value) * KB


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _sample_with_psutil(pid: int) -> _Sample:
    import psutil

    try:
        process = psutil.Process(pid)
        with process.oneshot():
            stopped = process.status() == psutil.STATUS_STOPPED
            return _Sample(pid, sum(process.cpu_times()[:4]), process.num_threads(), stopped, process.memory_info().rss)
    except psutil.NoSuchProcess:
        raise ProcessLookupError(pid) from None
