"""The program of `hermes exec`'s worker. Its one call runs the command, and replies with the exit status."""

import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import termios
from collections.abc import Callable, Mapping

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
    if identity := setups.read(setups.ExecSetup, setup).git_identity:
        variables = {**variables, **_git_defaults(identity)}
    lead = _lead_terminal if os.isatty(stdin) else os.setpgrp
    try:
        child = subprocess.Popen(
            launch.command, stdin=stdin, stdout=stdout, stderr=stderr, env=variables, preexec_fn=lead
        )
    except OSError as error:
        raise rejected("load_failed", error.strerror or str(error)) from None
    while (status := child.poll()) is None:
        for ready in select.select([signals, child_ended], [], [])[0]:
            numbers = os.read(ready, 256)
            if ready == signals:
                _forward(numbers, child.pid)
    return status


def _lead_terminal() -> None:
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _git_defaults(identity: Mapping[str, str]) -> dict[str, str]:
    """The file takes the place of the system's, so any other configuration overrides it."""
    path = os.path.join(os.environ["TMPDIR"], ".gitconfig-user")
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"[user]\n{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in identity.items())
    return {"GIT_CONFIG_SYSTEM": path, "GIT_CONFIG_NOSYSTEM": "0"}


def _forward(numbers: bytes, pid: int) -> None:
    for number in numbers:
        if number == signal.SIGWINCH:  # Its own terminal tells it, once that has the new size.
            continue
        with contextlib.suppress(OSError):  # it has ended
            os.kill(-pid if number in _FOR_THE_GROUP else pid, number)
