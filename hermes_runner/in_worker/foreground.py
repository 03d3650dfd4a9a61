"""The program of `hermes exec`'s worker. Its one call runs the command, and replies with the exit status."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Callable

from hermes_runner.protocol import setups
from hermes_sandbox.faults import rejected
from hermes_sandbox.worker.program import Loaded

# A terminal sends these to a whole job, and a shell that waits for its child counts on that.
_FOR_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP, signal.SIGCONT)


def load(setup: setups.Setup, _: Callable[[str], None]) -> Loaded:
    return Loaded(b"", lambda *_: b"%d" % _run(setup))


def _run(setup: setups.Setup) -> int:
    launch = setups.read(setups.LaunchSetup, setup)
    stdin, stdout, stderr, signals = setup["lent"]
    child_ended, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    path = os.pathsep.join([*launch.bin_folders, *os.get_exec_path()])
    variables = {**os.environ, **launch.variables, "PATH": path}
    try:
        child = subprocess.Popen(
            launch.command, stdin=stdin, stdout=stdout, stderr=stderr, env=variables, process_group=0
        )
    except OSError as error:
        raise rejected("load_failed", error.strerror or str(error)) from None
    while (status := child.poll()) is None:
        for ready in select.select([signals, child_ended], [], [])[0]:
            numbers = os.read(ready, 256)
            if ready == signals:
                _forward(numbers, child.pid)
    return status


def _forward(numbers: bytes, pid: int) -> None:
    for number in numbers:
        with contextlib.suppress(OSError):  # it has ended
            os.kill(-pid if number in _FOR_THE_GROUP else pid, number)
