"""`interface.ProcessTable`, from /proc. See proc_pid_stat(5) and proc_pid_smaps(5).

Exact memory is what a process has made the machine hold: its private pages, and shared ones that no file backs.
Pages of a mapped file don't count, since the kernel can drop them, and `disk` limits what is written.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator

from hermes_sandbox.platform.interface import Sample
from hermes_sandbox.platform.linux import pidfd
from hermes_sandbox.policy import KB

_TICKS = os.sysconf("SC_CLK_TCK")
_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")
_ENDED = (FileNotFoundError, ProcessLookupError)

open_process = pidfd.open_process
send_signal = pidfd.send_signal


def start_time(pid: int) -> float | None:
    """In clock ticks since boot, which setting the clock leaves alone."""
    try:
        fields = _stat(pid)
    except OSError:
        return None
    return float(fields[19]) if fields and fields[0] != b"Z" else None


def threads(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/task").st_nlink - 2
    except _ENDED:
        return 0


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:
        from hermes_sandbox.platform.portable import process_table as portable

        return portable.children(pid)
    found: list[int] = []
    with contextlib.suppress(*_ENDED):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(*_ENDED):
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def cpu_clock(pid: int) -> int | None:
    try:
        return time.clock_gettime_ns((~pid << 3) | 2)  # the id that clock_getcpuclockid(3) gives
    except OSError:
        return None


def sample(pid: int) -> Sample:
    try:
        fields = _stat(pid)
    except FileNotFoundError:
        os.kill(pid, 0)
        raise PermissionError(errno.EACCES, f"/proc hides process {pid}") from None
    state, thread_count = fields[0], int(fields[17])
    cpu = sum(map(int, fields[11:15])) / _TICKS
    memory, thread = 0, pid
    with contextlib.suppress(*_ENDED):
        if state == b"Z" and thread_count > 1:  # its memory shows only under a thread that lives
            others = (int(name) for name in os.listdir(f"/proc/{pid}/task") if name != str(pid))
            thread = next(others, pid)
        memory = _total(_read(f"/proc/{pid}/task/{thread}/status"), b"VmRSS", b"VmSwap")
    return Sample(pid, cpu, thread_count, state == b"T", memory, thread)


def exact_memory(sample: Sample) -> int:
    folder = f"/proc/{sample.pid}/task/{sample.thread}"
    try:
        totals = _read(f"{folder}/smaps_rollup")
        if b"Pss_Anon" not in totals:  # before Linux 5.3
            return sample.memory
        shared = _total(totals, b"Pss_Shmem")
        if shared:
            shared = min(shared, _shared_with_no_file(folder))
    except _ENDED:  # it has ended, or else only the thread that was sampled has
        return sample.memory if threads(sample.pid) > 1 else 0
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


def deleted_files(pid: int) -> Iterator[os.stat_result]:
    try:
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(f"/proc/{pid}/fd/{fd}")
                if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                    yield status
    except _ENDED:
        pass
    except PermissionError:
        if not _is_ending(pid):
            raise


def _is_ending(pid: int) -> bool:
    """Once a process has let go of its memory, its entries in /proc are root's."""
    try:
        return _read(f"/proc/{pid}/statm").startswith(b"0 ")
    except _ENDED:
        return True


def _stat(pid: int) -> list[bytes]:
    """The fields after the name, which may hold anything."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _total(text: bytes, *names: bytes) -> int:
    """The sum of lines such as `VmSwap: 12 kB`. A process that is ending has none of them."""
    values = (text.partition(b"\n" + name + b":")[2].split(None, 1) for name in names)
    return sum(int(value[0]) for value in values if value) * KB


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
