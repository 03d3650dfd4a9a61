"""Reading and writing the files of a cgroup v2 group. See the kernel's admin-guide/cgroup-v2."""

import contextlib
import errno
import os
import time

from hermes_sandbox.system import native

_RETRY_PAUSE = 0.002


def read(group: str, name: str) -> str:
    with open(f"{group}/{name}", "rb", buffering=0) as file:
        return file.readall().decode()


def write(group: str, name: str, value: object) -> None:
    """The kernel acts on the value during the write, whose error would otherwise name no file."""
    path = f"{group}/{name}"
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    except OSError as error:
        error.filename = path
        raise
    finally:
        native.close(fd)


def counters(group: str, name: str) -> dict[str, int]:
    """Read a control file that has a name and a number on each line."""
    return {key: int(value) for key, value in map(str.split, read(group, name).splitlines())}


def members(group: str) -> list[int]:
    """A process in another PID namespace is listed as 0, and is left out here."""
    return [pid for pid in map(int, read(group, "cgroup.procs").split()) if pid]


def subgroups(group: str) -> list[str]:
    with os.scandir(group) as entries:
        return [entry.path for entry in entries if entry.is_dir()]


def join(group: str) -> None:
    """All that this process starts from now on is born there."""
    write(group, "cgroup.procs", os.getpid())


def move_members(source: str, target: str) -> None:
    for pid in members(source):
        with contextlib.suppress(ProcessLookupError):
            write(target, "cgroup.procs", pid)


def destroy(group: str, patience: float) -> None:
    """Kill every process in the group and below it, and remove it. Raises OSError if one takes longer to die."""
    give_up = time.monotonic() + patience
    write(group, "cgroup.kill", 1)
    for each in (*subgroups(group), group):
        while not try_remove(each):
            if time.monotonic() > give_up:
                raise OSError(errno.EBUSY, "a process in it has not ended", each)
            native.sleep(_RETRY_PAUSE)


def try_remove(group: str) -> bool:
    """False while it has members."""
    try:
        os.rmdir(group)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True
