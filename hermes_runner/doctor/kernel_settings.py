"""Settings of the kernel that change what a runner can see of its workers. Each is None where it doesn't apply."""

from pathlib import Path


def ptrace_scope() -> int | None:
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return None


def hidepid() -> str | None:
    """The option's value on the mount at /proc, such as "invisible"."""
    try:
        mounts = [line.split(" ") for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    except OSError:
        return None
    options = ""
    for _, place, kind, listed, *_ in mounts:  # a later mount covers an earlier one
        if (place, kind) == ("/proc", "proc"):
            options = listed
    return next(
        (option.removeprefix("hidepid=") for option in options.split(",") if option.startswith("hidepid=")), None
    )
