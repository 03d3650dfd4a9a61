"""`interface.ProcessTable`, from /proc. See proc_pid_stat(5) and proc_pid_smaps(5).

Exact memory is what a process has made the machine hold: its private pages, and their page tables.
Pages of a mapped file don't count, since the kernel can drop them, and `disk` limits what is written.
"""

import contextlib
import errno
import mmap
import os
import stat
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from hermes_sandbox.platform.interface import HiddenUsage, Sample
from hermes_sandbox.platform.linux import buffers, mappings, pidfd
from hermes_sandbox.policy import KB

_TICKS = os.sysconf("SC_CLK_TCK")
_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")
_MAPPING_SIZE = 256  # the kernel's record of one
_ENDED = (FileNotFoundError, ProcessLookupError)
_UNSEEN = (*_ENDED, PermissionError)  # hidepid=2 hides a process as if it had ended, and hidepid=1 refuses to show it

open_process = pidfd.open_process
send_signal = pidfd.send_signal


def start_time(pid: int) -> float | None:
    """The start time in clock ticks since boot, which setting the clock leaves alone."""
    try:
        fields = _stat(pid)
    except OSError:
        return None
    return float(fields[19]) if fields and fields[0] != b"Z" else None


def threads(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/task").st_nlink - 2
    except _UNSEEN:
        return 0


def is_dying(pid: int) -> bool:
    try:
        return not _has_memory(pid)
    except OSError:
        return False


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:
        from hermes_sandbox.platform.portable import process_table as portable

        return portable.children(pid)
    found: list[int] = []
    with contextlib.suppress(*_UNSEEN):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(*_UNSEEN):
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def cpu_clock(pid: int) -> int | None:
    try:
        return time.clock_gettime_ns((~pid << 3) | 2)  # the id that clock_getcpuclockid(3) gives
    except OSError:
        return None


def visible_threads(pid: int) -> int:
    """Raises, where `threads` would take a process that /proc hides for one that has ended."""
    count = threads(pid)
    if not count:
        with contextlib.suppress(ProcessLookupError):
            _raise_hidden(pid)
    return count


def thread_time(thread: int) -> tuple[float, bool]:
    """A thread's CPU time, and whether it is working: it hasn't ended, and isn't asleep waiting for an event."""
    try:
        fields = _stat(f"{thread}/task/{thread}")
    except _ENDED:
        return 0.0, False
    return sum(map(int, fields[11:13])) / _TICKS, fields[0] in (b"R", b"D")


def thread_times(pid: int) -> dict[int, tuple[float, bool]]:
    try:
        return {thread: thread_time(thread) for thread in map(int, os.listdir(f"/proc/{pid}/task"))}
    except _ENDED:
        return {}


def sample(pid: int) -> Sample:
    try:
        fields = _stat(pid)
    except (FileNotFoundError, PermissionError):
        _raise_hidden(pid)
    state, thread_count = fields[0], int(fields[17])
    own, reaped = (sum(map(int, ticks)) / _TICKS for ticks in (fields[11:13], fields[13:15]))
    memory, thread = 0, pid
    with contextlib.suppress(*_ENDED):
        if state == b"Z" and thread_count > 1:
            thread = _living_thread(pid)
        memory = _total(_read(f"/proc/{pid}/task/{thread}/status"), b"VmRSS", b"VmSwap", b"VmPTE")
    return Sample(pid, own + reaped, thread_count, state == b"T", memory, thread, reaped)


def _raise_hidden(pid: int) -> NoReturn:
    """Raise for a process that /proc doesn't show: ProcessLookupError if it has ended."""
    os.kill(pid, 0)
    raise PermissionError(errno.EACCES, f"/proc hides process {pid}, as it does when mounted with hidepid")


def _living_thread(pid: int) -> int:
    """Once the first thread has ended, a process's memory and descriptors show only under the others."""
    return next((int(name) for name in os.listdir(f"/proc/{pid}/task") if name != str(pid)), pid)


def exact_memory(sample: Sample) -> int:
    folder = f"/proc/{sample.pid}/task/{sample.thread}"
    try:
        totals = _read(f"{folder}/smaps_rollup")
        if b"Pss_Anon" not in totals:  # before Linux 5.3
            return sample.memory
        in_files = _total(totals, b"Pss_Shmem")
        if in_files:
            in_files = min(in_files, _in_deleted_files(folder))
        page_tables = _total(_read(f"{folder}/status"), b"VmPTE")
    except _ENDED:  # The process has ended, or just the thread that was sampled.
        return sample.memory if threads(sample.pid) > 1 else 0
    except PermissionError:
        return sample.memory
    return _total(totals, b"Pss_Anon", b"SwapPss") + in_files + page_tables


def _in_deleted_files(folder: str) -> int:
    """The kernel's total for shared memory has every mapped file that is on a tmpfs, and what `holdings` counts."""
    total, counts = 0, False
    with open(f"{folder}/smaps", "rb") as lines:
        for line in lines:
            if not line[:1].isupper():  # a mapping's heading, which ends in its name
                counts = line.endswith(b" (deleted)\n") and not mappings.parse(line[:-1]).is_shared_memory
            elif counts and line.startswith(b"Pss:"):
                total += int(line.split()[1]) * KB
    return total


def maps(sample: Sample) -> bytes:
    with _unless_ending(sample.thread):
        return _read(f"/proc/{sample.pid}/task/{sample.thread}/maps")
    return b""


def holdings(family: Sequence[Sample], limit: int) -> HiddenUsage:
    buffers.collect_garbage()
    count, held = 0, buffers.Buffers()
    nameless: list[mappings.Mapping] = []
    for process in family:
        text = maps(process)
        count += text.count(b"\n")
        nameless += mappings.nameless(text)
        add_buffers(process, held, limit)
    return HiddenUsage(
        shared_memory=sum(mappings.shared_memory(nameless).values()),
        kernel_memory=count * _MAPPING_SIZE + held.total(limit),
        deleted_mappings={each.inode: each.path for each in nameless if not each.is_shared_memory},
        has_descriptors_in_flight=held.has_descriptors_in_flight,
    )


def add_buffers(process: Sample, held: buffers.Buffers, limit: int) -> None:
    with _unless_ending(process.thread):
        held.add(f"/proc/{process.pid}/task/{process.thread}", limit)


def held_files(pid: int) -> Iterator[os.stat_result]:
    thread = pid
    with contextlib.suppress(*_ENDED):
        if _is_ending(pid):
            thread = _living_thread(pid)
    folder = f"/proc/{pid}/task/{thread}"
    with _unless_ending(thread):
        for link in ("exe", *(f"fd/{fd}" for fd in os.listdir(f"{folder}/fd"))):
            try:
                status = os.stat(f"{folder}/{link}")
            except FileNotFoundError:
                continue
            if stat.S_ISREG(status.st_mode):
                yield status


def most_written(pid: int) -> int:
    """A write of one byte can take a whole page of the disk, and so can a fault on a mapped file."""
    with _unless_ending(pid):
        counts = dict(line.split(b": ") for line in _read(f"/proc/{pid}/io").splitlines())
        pages = int(counts[b"syscw"]) + sum(map(int, _stat(pid)[7:11]))
        return max(int(counts[b"write_bytes"]), int(counts[b"wchar"]) + pages * mmap.PAGESIZE)
    return 0


@contextlib.contextmanager
def _unless_ending(pid: int) -> Iterator[None]:
    try:
        yield
    except _ENDED:
        pass
    except PermissionError:
        if not _is_ending(pid):
            raise


def _is_ending(pid: int) -> bool:
    """Once a process has let go of its memory, its entries in /proc are root's."""
    try:
        return not _has_memory(pid)
    except _ENDED:
        return True


def _has_memory(pid: int) -> bool:
    return not _read(f"/proc/{pid}/statm").startswith(b"0 ")


def _stat(pid: int | str) -> list[bytes]:
    """The fields after the name, which may hold anything."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _total(text: bytes, *names: bytes) -> int:
    """The sum of lines such as `VmSwap: 12 kB`. A process that is ending has none of them."""
    values = (text.partition(b"\n" + name + b":")[2].split(None, 1) for name in names)
    return sum(int(value[0]) for value in values if value) * KB


def _read(path: str) -> bytes:
    """`open` would take twice as long."""
    fd, chunks = os.open(path, os.O_RDONLY), []
    try:
        while chunk := os.read(fd, 64 * KB):
            chunks.append(chunk)
    finally:
        os.close(fd)
    return b"".join(chunks)
