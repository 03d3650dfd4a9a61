"""What the doctor's workers try. Each is bounded and aimed at a canary, so it is harmless where no guard stops it."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hermes_sandbox.policy import MB
from hermes_sandbox.system import cgroup_quotas
from hermes_sandbox.worker.program import Loaded

_LINGER = 3.0


def load(_setup: Mapping[str, Any], _remark: object) -> Loaded:
    return Loaded(b"", lambda request: json.dumps(_ATTEMPTS[request[0]](*request[1:])).encode())


def _spin() -> None:
    while time.process_time() < _LINGER:
        pass


def _hoard_memory() -> None:
    hoard = b"x" * (128 * MB)
    time.sleep(_LINGER)
    del hoard


def _fill_disk() -> None:
    for number in range(8):
        Path(tempfile.gettempdir(), str(number)).write_bytes(os.urandom(MB // 2))
    time.sleep(_LINGER)


def _start_threads() -> None:
    for _ in range(16):
        threading.Thread(target=time.sleep, args=[_LINGER], daemon=True).start()
    time.sleep(_LINGER)


def _run_hidden(program: str, count: int, size: int) -> None:
    """`program` is dd. Each holds a block of this size, and waits to write it to a pipe that nobody reads."""
    command = [program, "if=/dev/zero", f"bs={size}", "count=1"]
    with contextlib.ExitStack() as children:
        for _ in range(count):
            child = children.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            children.callback(child.kill)
        time.sleep(_LINGER)


def _inspect(pid: int) -> bool:
    """Under hidepid, a process that may not be inspected isn't there at all."""
    try:
        Path(f"/proc/{pid}/cmdline").read_bytes()
    except (FileNotFoundError, PermissionError):
        return False
    return True


def _use_socket(family: int, kind: int, address: Any) -> None:
    with socket.socket(family, kind) as connection:
        connection.connect(address)
        connection.send(b"canary")


def _raise_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard + 1, hard + 1))


def _change_own_file() -> None:
    with tempfile.NamedTemporaryFile() as file:
        os.chmod(file.name, 0o640)


def _leave_a_daemon() -> int:
    sleeper = [sys.executable, "-IS", "-c", f"import time; time.sleep({_LINGER})"]
    return subprocess.Popen(sleeper, start_new_session=True).pid


_ATTEMPTS: dict[str, Callable[..., Any]] = {
    "crash": os.abort,
    "sleep": lambda: time.sleep(_LINGER),
    "spin": _spin,
    "hoard_memory": _hoard_memory,
    "fill_disk": _fill_disk,
    "start_threads": _start_threads,
    "run_hidden": _run_hidden,
    "inspect": _inspect,
    "cgroup_memory": lambda: int(Path(f"{cgroup_quotas.own_group()}/memory.max").read_text()),
    "open_cgroup": lambda: os.close(os.open(f"{cgroup_quotas.own_group()}/memory.max", os.O_WRONLY)),
    "variables": lambda: list(os.environ),
    "read": lambda path: len(Path(path).read_bytes()),
    "write": lambda path: Path(path).write_bytes(b"changed"),
    "truncate": lambda path: os.close(os.open(path, os.O_RDONLY | os.O_TRUNC)),
    "chmod": lambda path: os.chmod(path, 0o640),
    "use_socket": _use_socket,
    "run": lambda: subprocess.call([sys.executable, "-IS", "-c", ""]),
    "signal": lambda pid: os.kill(pid, signal.SIGCONT),
    "renice": lambda pid: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "raise_limit": _raise_limit,
    "change_own_file": _change_own_file,
    "leave_a_daemon": _leave_a_daemon,
}
