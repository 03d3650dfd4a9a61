"""The launcher. It forks a keeper for each set of descriptors that arrives, and ends when the parent does.

It never reads a policy, so no sandbox's variables are left in its memory for a later fork to inherit.
"""

import contextlib
import errno
import gc
import importlib
import io
import os
import select
import signal
import site
import socket
import sys
import time
from typing import NoReturn

from hermes_sandbox import platform
from hermes_sandbox.faults import start_failure
from hermes_sandbox.platform import processes
from hermes_sandbox.protocol import spawning
from hermes_sandbox.system import system_paths

_LAST_KEEPERS_TIMEOUT = 10.0


def main(parent_pid: str, imports: str, heavy_imports: str, abi_ceiling: str) -> NoReturn:
    requests = socket.socket(fileno=os.dup(0))
    try:
        _clean_slate(keep=requests.fileno())
        server = ForkServer(requests, int(parent_pid), int(abi_ceiling or sys.maxsize), heavy_imports)
        _import_all(imports)
        server.serve()
    except BaseException as error:
        requests.send(f"{type(error).__name__}: {error}".encode(errors="replace")[:1000])
    finally:
        os._exit(0)


def _clean_slate(keep: int) -> None:
    os.setsid()
    for number in spawning.TERMINAL_SIGNALS:  # ignoring a signal drops one that is pending
        signal.signal(number, signal.signal(number, signal.SIG_IGN))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for fd in map(int, os.listdir("/dev/fd")):
        if fd > 2 and fd != keep:
            with contextlib.suppress(OSError):
                os.close(fd)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.chdir("/")
    sys.argv = [""]
    site.setquit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.disable()  # nothing here makes garbage; workers turn it back on


def _import_all(names: str) -> None:
    for name in filter(None, names.split(",")):
        importlib.import_module(name)
    gc.freeze()  # Otherwise each worker's first collection would copy every page.


class ForkServer:
    def __init__(self, requests: socket.socket, parent: int, abi_ceiling: int, heavy_imports: str) -> None:
        # Imported here so that a broken installation is reported to the parent.
        from hermes_sandbox.keeper import keeper

        self._requests = requests
        self._heavy_imports = heavy_imports
        self._keepers: set[int] = set()
        self._keep = keeper.keep
        # End of file alone would miss the parent's death while some fork of it holds the socket.
        self._parent: int | None = None
        with contextlib.suppress(OSError):
            self._parent = processes.table.open_process(parent)
        if os.getppid() != parent:
            raise ProcessLookupError("the runner has ended")
        with contextlib.suppress(OSError):  # each keeper finds out for itself, and says so
            platform.confiner().adopt_orphans()
            platform.confiner().wake_when_orphaned()
        system_paths.readable()
        self._abi = platform.confiner().prepare(abi_ceiling)
        self._child_ended = keeper.watch_children()

    def serve(self) -> None:
        poller = select.poll()
        for fd in (self._requests.fileno(), self._child_ended, self._parent):
            if fd is not None:
                poller.register(fd, select.POLLIN)
        while self._parent not in (ready := dict(poller.poll())):
            if self._child_ended in ready:
                self._reap()
            if self._requests.fileno() in ready and not self._spawn():
                break
        self._wait_for_keepers()

    def _spawn(self) -> bool:
        try:
            kind, fds, flags, _ = socket.recv_fds(self._requests, 1, spawning.MAX_DESCRIPTORS)
        except ConnectionError:
            return False
        if kind == spawning.SPAWN_AFTER_IMPORTS and self._heavy_imports:
            _import_all(self._heavy_imports)
            self._heavy_imports = ""
        try:
            if fds and not flags & socket.MSG_CTRUNC:
                if (pid := os.fork()) == 0:
                    self._keep(fds, self._parent, self._abi)
                self._keepers.add(pid)
            elif fds:  # the kernel drops those that it has no room for
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        except OSError as error:
            from hermes_sandbox.protocol import keeper_messages

            with contextlib.suppress(OSError):
                reason = f"no process could be made: {error.strerror}"
                os.write(fds[0], keeper_messages.encode(keeper_messages.KeeperFailed(start_failure(error), reason)))
        for fd in fds:
            os.close(fd)
        return bool(kind)

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._child_ended, 4096)
        orphans = False
        with contextlib.suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:  # every child here is ours
                pid, status = change
                if os.WIFSTOPPED(status):
                    os.kill(pid, signal.SIGCONT)
                else:
                    self._keepers.discard(pid)
                    orphans |= status != 0
        if orphans:  # a keeper was killed before it could end its worker's family
            processes.end_children(frozenset(self._keepers))

    def _wait_for_keepers(self) -> None:
        """Wait for the keepers, which have seen the parent go too, to end their workers and remove their folders."""
        give_up = time.monotonic() + _LAST_KEEPERS_TIMEOUT
        poller = select.poll()
        poller.register(self._child_ended, select.POLLIN)
        self._reap()
        while self._keepers and time.monotonic() < give_up:
            poller.poll(100)
            self._reap()
        if self._keepers:
            processes.end_children(frozenset())
