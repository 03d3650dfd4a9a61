"""`interface.ProcessTable`, through psutil."""

import errno
import os
from collections.abc import Iterator, Sequence

import psutil

from hermes_sandbox.platform.interface import HiddenUsage, Sample


def open_process(pid: int) -> int:
    raise OSError(errno.ENOSYS, "only Linux has this")


def send_signal(pidfd: int, number: int) -> None:
    raise OSError(errno.ENOSYS, "only Linux has this")


def start_time(pid: int) -> float | None:
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except psutil.Error:
        return None


def threads(pid: int) -> int:
    try:
        return psutil.Process(pid).num_threads()
    except psutil.NoSuchProcess:
        return 0


def is_dying(pid: int) -> bool:
    return False


def children(pid: int) -> list[int]:
    """Reads every process on the machine, which takes milliseconds."""
    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.NoSuchProcess:
        return []


def cpu_clock(pid: int) -> int | None:
    return None


def thread_times(pid: int) -> dict[int, tuple[float, bool]]:
    return {}


def sample(pid: int) -> Sample:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            times = process.cpu_times()
            stopped = process.status() == psutil.STATUS_STOPPED
            return Sample(
                pid, sum(times[:4]), process.num_threads(), stopped, process.memory_info().rss, pid, sum(times[2:4])
            )
    except psutil.NoSuchProcess:
        raise ProcessLookupError(pid) from None


def exact_memory(sample: Sample) -> int:
    return sample.memory


def held_files(pid: int) -> Iterator[os.stat_result]:
    return iter(())


def holdings(family: Sequence[Sample], limit: int) -> HiddenUsage:
    return HiddenUsage(0, 0, {}, has_descriptors_in_flight=False)


def most_written(pid: int) -> int:
    raise OSError(errno.ENOSYS, "only Linux has this")
