"""Starts one of the sandbox's own Python processes, which gets nothing of its host's but what it is given."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence

from hermes_sandbox.protocol.spawning import TERMINAL_SIGNALS
from hermes_sandbox.system import native


def spawn(arguments: Sequence[str], variables: Mapping[str, str], control: int) -> int:
    """Returns its pid. `control` is its standard input, and its output goes nowhere."""
    libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    return native.posix_spawn(
        sys.executable,
        [sys.executable, "-IS", "-Xutf8", *arguments],
        {**variables, **libraries},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, control, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setsigmask=TERMINAL_SIGNALS,
        setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
    )
