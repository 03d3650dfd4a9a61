"""Turns a new fork into a confined worker. The order of the steps matters, and user code comes after all of them."""

import contextlib
import os
import shlex
import socket
import sys

from hermes_sandbox import platform
from hermes_sandbox.cgroups import control_files
from hermes_sandbox.faults import Cause, describe, start_failure
from hermes_sandbox.keeper import carving
from hermes_sandbox.platform import rlimits
from hermes_sandbox.platform.interface import Missing, attempting, refuse_link
from hermes_sandbox.policy import Confinement, Layer, Reach, is_within
from hermes_sandbox.protection import git, tables
from hermes_sandbox.protocol import keeper_messages
from hermes_sandbox.protocol.keeper_messages import KeeperFailed
from hermes_sandbox.protocol.order import Order, Pipes
from hermes_sandbox.system import cgroup_quotas, private_files, system_paths

_ONE_THREAD_EACH = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
# There is no inotify, and Vite, for one, then serves old files without a word. Polling each second costs little.
_POLLING = {
    "CHOKIDAR_USEPOLLING": "1",
    "CHOKIDAR_INTERVAL": "1000",
    "WATCHPACK_POLLING": "1000",
    "WATCHFILES_FORCE_POLLING": "1",
}

_confiner = platform.confiner()


def enter(
    order: Order, pipes: Pipes, keeper: int, abi: int, handshake: socket.socket, missing: Missing
) -> Reach | None:
    """Confine this process and tell the keeper how that went. None means that it must not go on."""
    policy = order.policy
    with handshake:
        try:
            os.setsid()
            _take_over_streams(pipes)
            _make_folders(order)
            wants_namespace = policy.subprocess or _confiner.needs_user_namespace()
            private_shared_memory = wants_namespace and _try_private_shared_memory(order)
            if order.cgroup:  # after the step above, whose fork `processes = 1` would refuse
                control_files.join(order.cgroup)
            with attempting(Layer.PRIVILEGES, missing):
                _confiner.die_with(keeper)
            _set_environment(order)
            _change_folder(policy.cwd or order.home, policy.own_workspace)

            reach = reach_of(order, private_shared_memory)
            listed = set(reach.listed)
            carved = (path for path in reach.read if os.path.dirname(path) in listed)
            listener = _confiner.confine(policy, reach, {*policy.read, *carved, *order.writable}, abi, missing)
            if missing and policy.routing:  # Best effort is not enough for these grants.
                raise OSError(f"secrets, http and proxy need {', '.join(missing.values())}")
            if missing and (policy.read_only or policy.secret):
                raise OSError(f"a grant that covers the project's own files needs {', '.join(missing.values())}")
            if missing and policy.strict:
                handshake.sendall(
                    keeper_messages.encode(KeeperFailed(Cause.UNENFORCEABLE, ", ".join(missing.values())))
                )
                return None
            _hand_over(handshake, Confinement(tuple(missing), abi, private_shared_memory), listener)
        except Exception as error:
            handshake.sendall(keeper_messages.encode(KeeperFailed(start_failure(error), describe(error))))
            return None
    # This comes last: the kernel passes no descriptor for a user with more in flight than the sender may have open.
    rlimits.limit_open_files(policy.limits)
    return reach


def _take_over_streams(pipes: Pipes) -> None:
    os.dup2(pipes.output, 1)
    os.dup2(pipes.output, 2)
    os.close(pipes.output)
    os.set_inheritable(pipes.requests, False)
    os.set_inheritable(pipes.replies, False)


def _make_folders(order: Order) -> None:
    os.mkdir(order.scratch.tmp, 0o700)
    modes = dict.fromkeys(order.policy.write, 0o777)
    for path, mode in ((order.home, 0o700), *modes.items()):
        if not os.path.lexists(path):
            refuse_link(path, os.path.realpath(path))
            os.makedirs(path, mode, exist_ok=True)


def _change_folder(cwd: str, own_workspace: str | None) -> None:
    """A session's workspace starts empty, so a working folder inside it is made, through no link of its tools."""
    if not (own_workspace and is_within(cwd, [own_workspace])):
        os.chdir(cwd)
        return
    os.chdir(own_workspace)
    for name in filter(None, cwd.removeprefix(own_workspace).split("/")):
        with contextlib.suppress(FileExistsError):
            os.mkdir(name)
        folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        os.fchdir(folder)
        os.close(folder)


def _try_private_shared_memory(order: Order) -> bool:
    os.mkdir(order.scratch.shared_memory, 0o700)
    return _confiner.try_private_shared_memory(order.scratch.shared_memory)


def _set_environment(order: Order) -> None:
    tmp = order.scratch.short_tmp()
    os.environ.update(
        dict.fromkeys(_ONE_THREAD_EACH, "1"),  # each BLAS thread maps 40 MB, and a template must have one thread
        PATH=f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        PYTHONDONTWRITEBYTECODE="1",
        TMP=tmp,
        TEMP=tmp,
        GIT_CONFIG_NOSYSTEM="1",  # /etc/gitconfig can hold credentials, and git gives up if it is there and unreadable
    )
    if order.policy.has_shell:
        os.environ.update(_POLLING, TMUX_TMPDIR=tmp)
    os.environ.update(order.policy.env)
    os.environ.update(HOME=order.home, TMPDIR=tmp, RES_OPTIONS="use-vc")
    os.environ["JAVA_TOOL_OPTIONS"] = _java_options(order, tmp)
    if order.policy.guarded and order.policy.subprocess:
        _tell_git(order)
    sys.dont_write_bytecode = True
    # The launcher may have come from a checkout, which the worker can't list.
    last_of_library = next((i for i, path in enumerate(sys.path) if "lib-dynload" in path), 2)
    sys.path[:] = [*sys.path[: last_of_library + 1], *system_paths.package_folders()]
    # Python started without `site`, which would do this.
    if os.path.exists(os.path.join(system_paths.ENVIRONMENT, "pyvenv.cfg")):
        sys.prefix = sys.exec_prefix = system_paths.ENVIRONMENT
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None


def _tell_git(order: Order) -> None:
    """git is refused a secret, and so `git add -A` would fail on one that .gitignore leaves out."""
    ignored, count = f"{order.scratch.tmp}/.gitignore-secrets", os.environ.get("GIT_CONFIG_COUNT", "0")
    lists = {ignored: git.ignored, f"{order.scratch.tmp}/{tables.UNPROTECTED}": git.unprotected}
    for path, make in lists.items():
        with open(path, "w") as file:
            file.writelines(f"{line}\n" for line in make(order.policy.hide))
    os.environ.update({f"GIT_CONFIG_KEY_{count}": "core.excludesFile", f"GIT_CONFIG_VALUE_{count}": ignored})
    os.environ["GIT_CONFIG_COUNT"] = str(int(count) + 1)


def _java_options(order: Order, tmp: str) -> str:
    """The JVM ignores TMPDIR and HOME, and sizes its heap by the machine's memory. Of two options the later wins."""
    folders = (f"-Djava.io.tmpdir={tmp}", f"-Duser.home={order.home}")
    granted = order.policy.env.get("JAVA_TOOL_OPTIONS", "")
    return f"{shlex.join(folders)} -XX:MaxRAM={order.policy.limits.memory} {granted}".rstrip()


def reach_of(order: Order, private_shared_memory: bool) -> Reach:
    write = [*order.writable, *system_paths.DEVICES]
    if private_shared_memory:
        write.append(system_paths.SHARED_MEMORY)
    hidden = [*order.policy.hidden, *private_files.hidden_by(order.policy)]
    readable = [*system_paths.readable(), *order.policy.read]
    read, listed = carving.around(hidden, private_files.code_folders(order.policy), readable)
    if order.policy.has_shell:
        read += system_paths.commands_beside_python()
    if order.cgroup:
        read += cgroup_quotas.down_to_leaf(order.cgroup)
    runs_programs = order.policy.subprocess or order.policy.one_program
    return Reach(read, write, order.policy.network, runs_programs, listed, bool(order.policy.listen))


def _hand_over(handshake: socket.socket, confinement: Confinement, listener: int | None) -> None:
    message = keeper_messages.encode(confinement)
    if listener is None:
        handshake.sendall(message)
    else:
        socket.send_fds(handshake, [message], [listener])
        os.close(listener)  # whoever holds it can approve their own calls
