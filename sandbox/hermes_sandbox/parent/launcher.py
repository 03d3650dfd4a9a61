"""The parent's side of the fork server. It imports little, so that a command can start one before anything else."""

import contextlib
import os
import select
import signal
import sys
import time

from hermes_sandbox import platform
from hermes_sandbox.parent import interpreter
from hermes_sandbox.platform.processes import ProcessHandle
from hermes_sandbox.protocol.spawning import SPAWN, SPAWN_AFTER_IMPORTS
from hermes_sandbox.system import descriptors, native, system_paths

_BOOTSTRAP = (
    "import sys; sys.path += sys.argv[5:]; from hermes_sandbox.keeper.launcher import main; main(*sys.argv[1:5])"
)
# The tests imitate older kernels with this. It can only lower the version, and every version is enforced.
_ABI_CEILING = "HERMES_RUNNER_LANDLOCK_ABI"


class Launcher:
    """A clean Python process that forks a keeper on request. It starts with none of this program's variables."""

    def __init__(self, imports: tuple[str, ...], heavy_imports: tuple[str, ...] = ()) -> None:
        """Workers inherit `imports` ready loaded, and `heavy_imports` too once a spawn has asked for them."""
        self.imports = (imports, heavy_imports)
        self._socket, far_end = descriptors.socket_pair()
        settings = [str(os.getpid()), ",".join(imports), ",".join(heavy_imports), os.environ.get(_ABI_CEILING, "")]
        import_path = dict.fromkeys([*map(_folder_above, (__name__, *imports)), *system_paths.package_folders()])
        try:
            self.pid = interpreter.spawn(["-u", "-c", _BOOTSTRAP, *settings, *import_path], _environment(), far_end)
        except BaseException:
            descriptors.close(self._socket)
            raise
        finally:
            descriptors.close(far_end)
        self._process = ProcessHandle(self.pid)

    def spawn(self, fds: tuple[int, ...], with_heavy_imports: bool) -> None:
        """Hand a new keeper its descriptors. Raises ConnectionError if the launcher has died."""
        descriptors.send(self._socket, SPAWN_AFTER_IMPORTS if with_heavy_imports else SPAWN, fds)

    def resume(self) -> None:
        self._process.signal(signal.SIGCONT)

    def last_words(self) -> str | None:
        """Why it died, as far as it could say. None while it lives."""
        poller = native.poll()
        poller.register(self._socket, select.POLLIN)
        if not poller.poll(0):
            return None
        try:
            return os.read(self._socket, 1000).decode(errors="replace")
        except OSError:
            return ""

    def close(self, patience: float = 0.0) -> int | None:
        """End it, and return its exit code. Given time, it first reaps its keepers; without, they carry on."""
        descriptors.close(self._socket)
        self.resume()
        give_up, code = time.monotonic() + patience, None
        with contextlib.suppress(ChildProcessError):  # the host ignores SIGCHLD, or reaps children itself
            while not (reaped := native.waitpid(self.pid, os.WNOHANG))[0]:
                if time.monotonic() >= give_up:
                    self._process.signal(signal.SIGKILL)
                native.sleep(0.0005)
            code = os.waitstatus_to_exitcode(reaped[1])
        self._process.close()
        return code


def _folder_above(module: str) -> str:
    """The entry of `sys.path` that has its top-level package, which may be in a checkout."""
    return os.path.dirname(os.path.abspath(sys.modules[module.partition(".")[0]].__path__[0]))


def _environment() -> dict[str, str]:
    variables = {"LANG": "C.UTF-8"}
    if platform.PORTABLE_VARIABLE in os.environ:
        variables[platform.PORTABLE_VARIABLE] = os.environ[platform.PORTABLE_VARIABLE]
    if "t" in sys.abiflags:  # its allocator would reserve 1 GB, within which RLIMIT_DATA stops nothing
        variables["MIMALLOC_ARENA_RESERVE"] = "0"
    return variables


# Started early by a command, for the first supervisor that wants the same imports.
head_start: list[Launcher] = []
os.register_at_fork(after_in_child=head_start.clear)
