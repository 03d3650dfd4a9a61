"""Where this process's cgroups are, and the files with their quotas, by which runtimes size their pools and heaps."""

import os
from collections.abc import Iterator

from hermes_sandbox.policy import is_within

# These are keyed by controller, where "" is cgroup v2. They are only settings, and show no processes or usage.
_QUOTAS = {
    "": (
        *("cgroup.controllers", "cpu.max", "cpu.weight", "cpuset.cpus.effective", "cpuset.mems.effective"),
        *("memory.max", "memory.high", "memory.swap.max"),
    ),
    "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.shares"),
    "cpuset": ("cpuset.cpus", "cpuset.mems"),
    "memory": ("memory.limit_in_bytes", "memory.soft_limit_in_bytes", "memory.memsw.limit_in_bytes"),
}


def files(process: str = "/proc/self") -> Iterator[str]:
    """Yield the quota files of the process's group and of those above it, which bind it too. Some may not exist."""
    try:
        memberships = [line.split(":", 2) for line in _lines(f"{process}/cgroup")]
        mounts = list(_mounts(f"{process}/mountinfo"))
    except OSError:  # a system with no cgroups
        return
    groups = {name: group for _, controllers, group in memberships for name in controllers.split(",")}
    for controller, root, mount_point in mounts:
        if controller in _QUOTAS and controller in groups:
            for folder in _down_to(groups[controller], root, mount_point):
                yield from (os.path.join(folder, name) for name in _QUOTAS[controller])


def down_to_leaf(leaf: str) -> Iterator[str]:
    """Yield the quota files of a worker's own group, and of the two that the runner made above it."""
    for _ in range(3):
        yield from (os.path.join(leaf, name) for name in _QUOTAS[""])
        leaf = os.path.dirname(leaf)


def own_group() -> str | None:
    """The folder of this process's cgroup v2 group, if any mount shows it."""
    try:
        groups = [line.removeprefix("0::") for line in _lines("/proc/self/cgroup") if line.startswith("0::")]
        mounts = [(root, place) for controller, root, place in _mounts("/proc/self/mountinfo") if not controller]
    except OSError:
        return None
    for group in groups:
        for root, mount_point in reversed(mounts):  # a later mount may cover an earlier one
            is_outside_namespace = ".." in f"{group}/{root}".split("/")
            if is_within(group, [root]) and not is_outside_namespace:
                return os.path.normpath(os.path.join(mount_point, os.path.relpath(group, root)))
    return None


def mount_points() -> list[str]:
    """Everywhere that cgroup v2 can be reached."""
    return [place for controller, _, place in _mounts("/proc/self/mountinfo") if not controller]


def _lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        return [os.fsdecode(line) for line in file.read().splitlines()]


def _mounts(mountinfo: str) -> Iterator[tuple[str, str, str]]:
    """A controller, the group that is mounted, and where. In a container that group is often its own."""
    for line in _lines(mountinfo):
        mount, _, filesystem = line.partition(" - ")
        root, mount_point = mount.split(" ")[3:5]
        root = root.replace("\\134", "\\")  # systemd's names have backslashes, which only this file escapes
        if filesystem.startswith("cgroup2 "):
            yield "", root, mount_point
        elif filesystem.startswith("cgroup "):
            yield from ((option, root, mount_point) for option in filesystem.split(" ")[-1].split(","))


def _down_to(group: str, root: str, mount_point: str) -> Iterator[str]:
    folder = mount_point
    yield folder
    steps = os.path.relpath(group, root).split("/")
    if steps[0] not in (".", "..") and not group.startswith("/.."):  # Skip a group that is not below this mount.
        for step in steps:
            folder = os.path.join(folder, step)
            yield folder
