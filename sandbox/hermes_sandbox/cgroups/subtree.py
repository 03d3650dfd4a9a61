"""A runner's share of the cgroup v2 subtree that it was started in. Nothing outside that subtree is touched.

    SUBTREE/
      hermes-runner/
        host/             the processes that were in SUBTREE: runners, launchers, keepers, and what started them
        PID-START-ID/     one runner's, held by flock(2) while it lives
          1/, 2/, ...     a leaf for each worker

A group that has processes of its own can't give controllers to the groups below it, which is why `host` exists. The
last runner to close moves them back. Runners take turns at all this, by a lock on SUBTREE.
"""

import contextlib
import errno
import fcntl
import itertools
import os
from collections.abc import Iterator
from time import monotonic

from hermes_sandbox.cgroups import control_files
from hermes_sandbox.cgroups.leaf import Leaf
from hermes_sandbox.storage import locks
from hermes_sandbox.system import cgroup_quotas, descriptors, native

_SHARED, _HOST = "hermes-runner", "host"
_CONTROLLERS = ("memory", "pids")
_ENABLE, _DISABLE = "+memory +pids", "-memory -pids"
_PATIENCE = 5.0  # how long processes may take to leave a group
_PAUSE = 0.005


class Subtree:
    def __init__(self) -> None:
        """Raises OSError, whose text says what is missing."""
        self.folder = _locate()
        _check(self.folder)
        self._shared = f"{self.folder}/{_SHARED}"
        self._host = f"{self._shared}/{_HOST}"
        self._own = f"{self._shared}/{locks.owner_prefix()}-{os.urandom(4).hex()}"
        self._held: int | None = None
        self._numbers = itertools.count(1)
        try:
            with self._turn():
                self._claim()
        except BaseException:
            self.release()
            raise

    def new_leaf(self) -> Leaf:
        return Leaf(f"{self._own}/{next(self._numbers)}")

    def release(self) -> None:
        """What can't be removed now is left to the next runner."""
        with contextlib.suppress(OSError):
            control_files.destroy(self._own, _PATIENCE)
        if self._held is not None:
            descriptors.close(self._held)
            self._held = None
        with contextlib.suppress(OSError), self._turn():
            self._remove_abandoned()
            if set(control_files.subgroups(self._shared)) <= {self._host}:
                self._restore()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        (fd,) = descriptors.adopt(os.open(self.folder, os.O_RDONLY))
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            descriptors.close(fd)

    def _claim(self) -> None:
        os.makedirs(self._shared, exist_ok=True)
        if not os.path.exists(f"{self._shared}/cgroup.kill"):
            raise OSError("this kernel can't kill a whole cgroup, which needs Linux 5.14")
        self._remove_abandoned()
        self._enable_controllers()
        control_files.write(self._shared, "cgroup.subtree_control", _ENABLE)
        os.mkdir(self._own)
        self._held = locks.hold(self._own)
        control_files.write(self._own, "cgroup.subtree_control", _ENABLE)
        if not os.path.exists(f"{self._own}/memory.swap.max") and _has_swap():
            raise OSError("swap is in use, and this kernel doesn't count it by cgroup (see its swapaccount parameter)")

    def _remove_abandoned(self) -> None:
        for group in locks.abandoned(self._shared):
            with contextlib.suppress(OSError):
                control_files.destroy(group, _PATIENCE)

    def _enable_controllers(self) -> None:
        """A process may fork while the others are moved, so this can take several rounds."""
        give_up = monotonic() + _PATIENCE
        while True:
            try:
                return control_files.write(self.folder, "cgroup.subtree_control", _ENABLE)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
            if monotonic() > give_up:
                raise OSError(f"its cgroup, {self.folder}, has processes that it can't move aside")
            os.makedirs(self._host, exist_ok=True)
            control_files.move_members(self.folder, self._host)
            native.sleep(_PAUSE)

    def _restore(self) -> None:
        """With its controllers on, the subtree would take no new process, such as this runner's successor."""
        if os.path.isdir(self._host):
            if control_files.subgroups(self.folder) != [self._shared]:  # another program's may use the controllers
                return
            control_files.write(self._shared, "cgroup.subtree_control", _DISABLE)
            control_files.write(self.folder, "cgroup.subtree_control", _DISABLE)
            give_up = monotonic() + _PATIENCE
            while not control_files.try_remove(self._host) and monotonic() < give_up:
                control_files.move_members(self._host, self.folder)
                native.sleep(_PAUSE)
        os.rmdir(self._shared)


def _locate() -> str:
    own = cgroup_quotas.own_group()
    if own is None:
        raise OSError("no cgroup v2 file system is mounted that has its cgroup")
    return own.removesuffix(f"/{_SHARED}/{_HOST}")  # where a runner has moved it, or the process that started it


def _check(folder: str) -> None:
    for path in (folder, f"{folder}/cgroup.procs", f"{folder}/cgroup.subtree_control"):
        if not os.access(path, os.W_OK):
            why = "is mounted read-only" if os.statvfs(folder).f_flag & os.ST_RDONLY else "is not delegated to its user"
            raise OSError(f"its cgroup, {folder}, {why}")
    offered = control_files.read(folder, "cgroup.controllers").split()
    missing = [name for name in _CONTROLLERS if name not in offered]
    if missing:
        raise OSError(f"its cgroup, {folder}, has no {' or '.join(missing)} controller")


def _has_swap() -> bool:
    try:
        with open("/proc/swaps", "rb") as areas:
            return len(areas.readlines()) > 1  # The first line is a heading.
    except FileNotFoundError:
        return False
