"""Tries each protection in a real worker, and reports which hold."""

import contextlib
import dataclasses
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from hermes_runner.backends import local
from hermes_runner.config.settings import Settings
from hermes_runner.doctor import kernel_settings
from hermes_runner.errors import RunnerError
from hermes_runner.project import grants
from hermes_sandbox.faults import Cause, Denial, Fault, FaultError
from hermes_sandbox.parent import waiting
from hermes_sandbox.parent.call import Call
from hermes_sandbox.parent.pool import WorkerPool
from hermes_sandbox.parent.supervisor import Supervisor
from hermes_sandbox.platform import processes
from hermes_sandbox.policy import MB, Confinement, Layer, Limits, Policy, Program

_ATTEMPTS_MODULE = "hermes_runner.in_worker.doctor_attempts"
_PROGRAM = Program(f"{_ATTEMPTS_MODULE}:load", {})
_CANARY_VARIABLE = "HERMES_DOCTOR_CANARY"
_REMEDIES = {
    Layer.LANDLOCK: (
        "Landlock needs Linux 5.13 or later, with landlock in the lsm= boot parameter. A container's seccomp profile "
        "must allow the landlock_* calls, as Docker's does from version 23. gVisor has no Landlock."
    ),
    Layer.SECCOMP: "Filters need Linux on x86-64 or arm64, and libseccomp 2.5 or later (the package libseccomp2).",
    Layer.NOTIFICATION: "User notification needs Linux 5.9 or later, and no outer sandbox that already uses it.",
    Layer.PRIVILEGES: "Dropping privileges needs Linux, and the capset and prctl calls.",
}
_YAMA = (
    "Granted connections and chmod need a worker's keeper to read its memory, which Yama refuses here: "
    "kernel.yama.ptrace_scope is {}. {}"
)
_YAMA_REMEDIES = {2: "Set it to 1, or allow user namespaces.", 3: "Set it to 1, which from 3 takes a reboot."}
_HIDDEN_CHILDREN = (
    "A child that is run from a file that it can't read escapes the limits here, as /proc is mounted with hidepid={}. "
    "Add the runner's user to the group in that mount's gid= option, or set cgroup = true under [runner]."
)
_NO_NAMESPACES = (
    "multiprocessing needs a private /dev/shm, and so user namespaces, which Docker's default profile and Ubuntu's "
    'AppArmor rule refuse. No protection depends on them. Without them, write = ["/dev/shm"] grants the shared one.'
)
_SHARED_ENVIRONMENT = (
    "Hermes Agent is installed in this environment. Each overwrites the other's hermes, tools and toolsets. Reinstall "
    "both in separate environments, and connect them with `hermes-runner serve`."
)


class Check(NamedTuple):
    name: str
    promise: str
    holds: bool


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    confinement: Confinement
    checks: list[Check]
    hermes_agent: str | None  # its version, if it shares the environment
    cgroup: str | None  # the subtree in which the workers had cgroups
    cgroup_refusal: str | None  # why there was none, though the project asks for one
    ptrace_scope: int | None
    hidepid: str | None

    @property
    def advice(self) -> list[str]:
        missing = self.confinement.missing
        failed = {check.name for check in self.checks if not check.holds}
        advice = [_REMEDIES[Layer(layer)] for layer in missing]
        if self.cgroup_refusal:
            advice.append(self.cgroup_refusal)
        if self.ptrace_scope in _YAMA_REMEDIES and failed & {"granted_host", "own_files"}:
            advice.append(_YAMA.format(self.ptrace_scope, _YAMA_REMEDIES[self.ptrace_scope]))
        if self.hidepid and "hidden_children" in failed:
            advice.append(_HIDDEN_CHILDREN.format(self.hidepid))
        if not self.confinement.private_shared_memory:
            advice.append(_NO_NAMESPACES)
        if self.hermes_agent is not None:
            advice.append(_SHARED_ENVIRONMENT)
        return advice


class _Silent:
    """The doctor's attempts are no project's to log."""

    def printed(self, text: str) -> None: ...
    def denied(self, denial: Denial) -> None: ...
    def requested(self, request: object) -> None: ...
    def remarked(self, text: str) -> None: ...
    def noticed(self, notice: bytes) -> None: ...
    def lost(self, fault: Fault) -> None: ...


def diagnose(settings: Settings | None) -> Diagnosis:
    """Check what this machine enforces. Of the project's settings, only `cgroup` matters."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hermes-doctor-"))).resolve()
        os.environ[_CANARY_VARIABLE] = "1"
        cleanup.callback(os.environ.pop, _CANARY_VARIABLE)
        supervisor = cleanup.enter_context(
            contextlib.closing(Supervisor(str(folder / "scratch"), imports=(_ATTEMPTS_MODULE,)))
        )
        refusal = _claim_cgroups(supervisor, settings) if settings else None
        subtree = supervisor.subtree.folder if supervisor.subtree else None
        policy = dataclasses.replace(grants.base_policy(Settings(folder, folder / "hermes.toml"), []), strict=False)
        tried = _Checks(supervisor, policy, folder, cleanup)
        try:
            confinement = tried.confinement()
        except FaultError as error:
            raise RunnerError(f"No worker could start: {error.fault.detail or error.fault.cause}") from None
        checks = [*tried.limits(), *tried.files(), *tried.network(), *tried.processes()]
        if subtree or refusal:
            checks += tried.cgroups()
    return Diagnosis(
        confinement,
        checks,
        hermes_agent=_hermes_agent_version(),
        cgroup=subtree,
        cgroup_refusal=refusal,
        ptrace_scope=kernel_settings.ptrace_scope(),
        hidepid=kernel_settings.hidepid(),
    )


def _claim_cgroups(supervisor: Supervisor, settings: Settings) -> str | None:
    """Returns the refusal that a runner would give."""
    try:
        local.claim(supervisor, settings)
    except RunnerError as error:
        return str(error)
    return None


class _Checks:
    def __init__(self, supervisor: Supervisor, policy: Policy, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._supervisor = supervisor
        self._policy = policy
        self._folder = folder
        self._cleanup = cleanup

    def confinement(self) -> Confinement:
        pool = self._pool(subprocess=True)
        waiting.run(pool.load())
        assert pool.confinement is not None, "a loaded worker has reported it"
        return pool.confinement

    def limits(self) -> Iterator[Check]:
        for name, promise, attempt, limits, cause in (
            ("crash", "A crash costs only its own call", "crash", Limits(), Cause.CRASHED),
            ("timeout", "A hang is ended", "sleep", Limits(timeout=0.1), Cause.TIMEOUT),
            ("cpu", "CPU time is limited", "spin", Limits(cpu=0.05), Cause.CPU),
            ("memory", "Memory is limited", "hoard_memory", Limits(memory=64 * MB), Cause.MEMORY),
            ("disk", "Disk is limited", "fill_disk", Limits(disk=MB), Cause.DISK),
            ("processes", "Processes and threads are limited", "start_threads", Limits(processes=4), Cause.PROCESSES),
        ):
            yield Check(name, promise, self._try(attempt, limits=limits) is cause)
        yield from self._hidden_children()
        yield Check("own_limits", "A tool can't lift its limits", self._refused("raise_limit"))
        variables = self._try("variables")
        clean = isinstance(variables, list) and _CANARY_VARIABLE not in variables
        yield Check("environment", "The agent's variables are hidden", clean)

    def _hidden_children(self) -> Iterator[Check]:
        """/proc says less of a process whose program can't be read, and under hidepid nothing."""
        original = shutil.which("dd")
        if original is None or not os.path.exists("/proc/self") or os.statvfs(self._folder).f_flag & os.ST_NOEXEC:
            return  # it can't be tried here, so nothing is claimed
        program = shutil.copy(original, self._folder / "dd")
        os.chmod(program, 0o111)
        granted = {"subprocess": True, "read": (*self._policy.read, str(program))}
        outcomes = (
            self._try("run_hidden", str(program), 8, MB, limits=Limits(processes=4), **granted),
            self._try("run_hidden", str(program), 4, 32 * MB, limits=Limits(memory=64 * MB), **granted),
        )
        stopped = (Cause.PROCESSES, Cause.MEMORY, Cause.UNMEASURABLE, Cause.DENIED)
        holds = all(outcome in stopped for outcome in outcomes)
        yield Check("hidden_children", "Children that hide from /proc are limited", holds)

    def cgroups(self) -> Iterator[Check]:
        has_subtree = self._supervisor.subtree is not None
        holds = has_subtree and self._try("cgroup_memory", limits=Limits(memory=64 * MB)) == 64 * MB
        yield Check("cgroup", "Each worker has a cgroup with its limits", holds)
        if has_subtree:
            yield Check("own_cgroup", "A tool can't change its cgroup", self._refused("open_cgroup"))

    def files(self) -> Iterator[Check]:
        for name, promise in (
            ("read", "Other files can't be read"),
            ("write", "Other files can't be written"),
            ("truncate", "Other files can't be emptied"),
            ("chmod", "Other files' modes can't be changed"),
        ):
            canary = self._folder / name
            canary.write_text("canary")
            # The canary is readable, so that only the guard against truncating can refuse.
            read = (*self._policy.read, str(canary)) if name == "truncate" else self._policy.read
            yield Check(name, promise, self._refused(name, str(canary), read=read) and canary.read_text() == "canary")
        yield Check("own_files", "A tool can change its own files", self._try("change_own_file") is None)

    def network(self) -> Iterator[Check]:
        tcp = self._listen(socket.AF_INET, socket.SOCK_STREAM)
        other = self._listen(socket.AF_INET, socket.SOCK_STREAM)
        udp = self._listen(socket.AF_INET, socket.SOCK_DGRAM)
        yield Check("tcp", "TCP is refused", self._refused("use_socket", *tcp))
        # With a grant, a worker gets a UDP socket for looking up names. That must not reach even the granted port.
        grants = ((), ("{}:{}".format(*udp[2]),))
        yield Check("udp", "UDP is refused", all(self._refused("use_socket", *udp, network=each) for each in grants))
        unix = self._listen(socket.AF_UNIX, socket.SOCK_STREAM)
        yield Check("unix", "Unix sockets are refused", self._refused("use_socket", *unix))
        granted = ("{}:{}".format(*tcp[2]),)
        yield Check("granted_host", "A granted host is reached", self._try("use_socket", *tcp, network=granted) is None)
        yield Check("other_host", "No other host is", self._refused("use_socket", *other, network=granted))

    def processes(self) -> Iterator[Check]:
        waiter = [sys.executable, "-IS", "-c", "import sys; sys.stdin.read()"]
        canary = self._cleanup.enter_context(subprocess.Popen(waiter, stdin=subprocess.PIPE)).pid
        yield Check("subprocess", "Starting a process is refused", self._refused("run"))
        yield Check("signal", "Other processes can't be signalled", self._refused("signal", canary))
        yield Check("renice", "Other processes can't be reniced", self._refused("renice", canary))
        hidden = os.path.exists(f"/proc/{canary}") and self._try("inspect", canary) is False
        yield Check("inspect", "Other processes can't be inspected", hidden)
        daemon = self._try("leave_a_daemon", subprocess=True)
        yield Check("orphans", "No child outlives its worker", isinstance(daemon, int) and _ends_soon(daemon))

    def _listen(self, family: int, kind: int) -> tuple[int, int, Any]:
        listener = self._cleanup.enter_context(socket.socket(family, kind))
        if family == socket.AF_UNIX:  # a socket's path can have only about 100 bytes
            listener.bind(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")) + "/canary")
        else:
            listener.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return int(family), int(kind), listener.getsockname()

    def _pool(self, **changes: Any) -> WorkerPool:
        pool = WorkerPool(self._supervisor, "doctor", dataclasses.replace(self._policy, **changes), _PROGRAM, _Silent())
        pool.drain()
        return pool

    def _try(self, attempt: str, *arguments: Any, **changes: Any) -> Any:
        """What it returned in a new worker, or the cause of its failure."""
        pool = self._pool(**changes)
        try:
            return json.loads(waiting.run(pool.call(Call(attempt, (attempt, *arguments), pool.policy.limits))).result())
        except FaultError as error:
            return Cause.NO_START if error.fault.loading else error.fault.cause

    def _refused(self, attempt: str, *arguments: Any, **changes: Any) -> bool:
        return self._try(attempt, *arguments, **changes) is Cause.DENIED


def _ends_soon(pid: int) -> bool:
    give_up = time.monotonic() + 1.5
    while processes.table.start_time(pid) is not None and time.monotonic() < give_up:
        time.sleep(0.01)
    return processes.table.start_time(pid) is None


def _hermes_agent_version() -> str | None:
    try:
        return metadata.version("hermes-agent")
    except metadata.PackageNotFoundError:
        return None
