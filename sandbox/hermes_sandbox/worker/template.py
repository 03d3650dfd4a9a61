"""`fresh = true`: the worker that imported the program serves no call itself, and forks a process for each.

The next process is forked as soon as the last has replied, so a call seldom waits for one.
"""

import gc
import mmap
import os
import shutil
import signal
from collections.abc import Callable
from typing import NoReturn

from hermes_sandbox.protocol.order import Order
from hermes_sandbox.storage import scratch
from hermes_sandbox.worker import ending
from hermes_sandbox.worker.denials import DenialObserver
from hermes_sandbox.worker.randomness import Generators


def fork_for_each_call(
    order: Order, observer: DenialObserver, generators: Generators, serve_call: Callable[[], object]
) -> NoReturn:
    observer.paused.set(True)  # these forks are not the tool's
    folders = _Folders(order)
    replied = mmap.mmap(-1, 1)  # shared with the fork, whose exit status is the tool's to choose
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.freeze()
    while True:
        replied[0] = False
        if (pid := os.fork()) == 0:
            folders.restore()
            generators.reseed()
            observer.paused.set(False)
            serve_call()
            replied[0] = True
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if not replied[0]:
            ending.like(status)


class _Folders:
    """Each call finds scratch and home as the import left them, at the paths that the import may have noted."""

    def __init__(self, order: Order) -> None:
        self._cwd = os.getcwd()
        self._copies: dict[str, str | None] = {}
        for folder in filter(os.path.isdir, (order.scratch.tmp, order.home, order.scratch.shared_memory)):
            copy = os.path.join(order.scratch.pristine, os.path.basename(folder))
            self._copies[folder] = shutil.copytree(folder, copy, symlinks=True) if os.listdir(folder) else None

    def restore(self) -> None:
        for folder, copy in self._copies.items():
            scratch.empty(folder)
            if copy:
                shutil.copytree(copy, folder, symlinks=True, dirs_exist_ok=True)
                os.chdir(self._cwd)
