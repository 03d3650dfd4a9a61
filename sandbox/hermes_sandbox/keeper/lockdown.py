"""Turns a new fork into a confined worker. The order of the steps matters, and user code comes after all of them."""

import contextlib
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from enum import StrEnum

from hermes_sandbox.faults import Cause, describe, start_failure
from hermes_sandbox.platform.linux import landlock, namespaces, privileges, seccomp
from hermes_sandbox.platform.linux.syscalls import Profile
from hermes_sandbox.protocol import frames
from hermes_sandbox.protocol.order import Order, Pipes
from hermes_sandbox.system import system_paths
from hermes_sandbox.worker.denials import Reach

_OPEN_PLACE = getattr(os, "O_PATH", os.O_RDONLY)
_OWN_PROC_FILES = ("stat", "statm", "status", "maps", "fd")
_ONE_THREAD_EACH = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Layer(StrEnum):
    PRIVILEGES = "dropping privileges"
    LANDLOCK = "Landlock"
    SECCOMP = "seccomp filters"
    NOTIFICATION = "seccomp user notification"


def prepare(abi_ceiling: int) -> int:
    """Do once, in the launcher, what is the same for every worker. Returns the Landlock version to use."""
    abi = min(landlock.abi(), abi_ceiling)
    with contextlib.suppress(OSError):  # each worker finds out for itself, and says so
        seccomp.known_filter()
        for grants in itertools.product((False, True), repeat=3):
            seccomp.restricting_filter(Profile(abi, *grants), with_keeper=True)
    return abi


@contextlib.contextmanager
def attempting(layer: Layer, missing: dict[Layer, str]) -> Iterator[None]:
    """Adds the layer to `missing`, with the reason, if the kernel refuses it."""
    try:
        yield
    except OSError as error:
        if start_failure(error) is Cause.SHORTAGE:
            raise
        missing[layer] = f"{layer} ({error.strerror})"


def enter(
    order: Order, pipes: Pipes, keeper: int, abi: int, handshake: socket.socket, missing: dict[Layer, str]
) -> Reach | None:
    """Confine this process and tell the keeper how that went. None means that it must not go on."""
    reach, listener, private_shared_memory = None, None, False
    try:
        os.setsid()
        _take_over_streams(pipes)
        _make_folders(order)
        if order.policy.subprocess and sys.platform == "linux":
            os.mkdir(order.scratch.shared_memory, 0o700)
            private_shared_memory = namespaces.try_private_shared_memory(order.scratch.shared_memory)
        with attempting(Layer.PRIVILEGES, missing):
            privileges.die_with(keeper)
        _set_environment(order)
        os.chdir(order.policy.cwd or order.home)
        wanted = Reach(
            read=[*system_paths.readable(), *order.policy.read],
            write=[*order.writable, *system_paths.DEVICES, *[namespaces.SHARED_MEMORY] * private_shared_memory],
            network=order.policy.network,
            subprocess=order.policy.subprocess,
        )
        listener = _confine(order, wanted, abi, missing)
        if missing and order.policy.strict:
            event: list[object] = ["failed", Cause.UNENFORCEABLE, ", ".join(missing.values())]
        else:
            event, reach = ["confined", list(missing), abi, private_shared_memory], wanted
    except Exception as error:
        event = ["failed", start_failure(error), describe(error)]
    with handshake:
        try:
            passed = [] if listener is None else [listener]
            socket.send_fds(handshake, [frames.frame([event, private_shared_memory])], passed)
        except OSError as error:
            reason = f"its keeper could not be given the seccomp listener: {error.strerror}"
            handshake.sendall(frames.frame([["failed", start_failure(error), reason], False]))
            return None
    if listener is not None:
        os.close(listener)  # whoever holds it can approve their own calls
    # Last, since the kernel passes no descriptor for a user who has more in flight than the sender may have open.
    privileges.limit_open_files(order.policy.limits)
    return reach


def _take_over_streams(pipes: Pipes) -> None:
    os.dup2(pipes.output, 1)
    os.dup2(pipes.output, 2)
    os.close(pipes.output)
    os.set_inheritable(pipes.requests, False)
    os.set_inheritable(pipes.replies, False)


def _make_folders(order: Order) -> None:
    os.mkdir(order.scratch.tmp, 0o700)
    for path, mode in ((order.home, 0o700), *((granted, 0o777) for granted in order.policy.write)):
        if not os.path.lexists(path):
            _refuse_link(path, os.path.realpath(path))
            os.makedirs(path, mode, exist_ok=True)


def _refuse_link(path: str, leads_to: str) -> None:
    if leads_to != path:
        raise OSError(f"the granted path {path} has become a link to {leads_to}; remove the link")


def _set_environment(order: Order) -> None:
    os.environ.update(
        dict.fromkeys(_ONE_THREAD_EACH, "1"),  # each BLAS thread maps 40 MB, and a template must have one thread
        PATH=f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        PYTHONDONTWRITEBYTECODE="1",
    )
    os.environ.update(order.policy.env)
    os.environ.update(HOME=order.home, TMPDIR=order.scratch.tmp, RES_OPTIONS="use-vc")
    sys.dont_write_bytecode = True
    # The launcher may have come from a checkout, which the worker can't list.
    standard_library = sys.path[: next((i for i, path in enumerate(sys.path) if "lib-dynload" in path), 2) + 1]
    sys.path[:] = [*standard_library, *system_paths.package_folders()]
    if tempfile := sys.modules.get("tempfile"):
        tempfile.__dict__["tempdir"] = None


def _confine(order: Order, reach: Reach, abi: int, missing: dict[Layer, str]) -> int | None:
    """Apply every layer that the kernel has, and add the rest to `missing`. Returns the seccomp listener."""
    policy, listener = order.policy, None
    profile = Profile(abi, bool(policy.network), policy.subprocess, policy.fresh)
    with attempting(Layer.PRIVILEGES, missing):
        privileges.drop()
    with attempting(Layer.NOTIFICATION, missing):
        listener = seccomp.restrict(profile)
    with attempting(Layer.LANDLOCK, missing):
        if not abi:
            raise OSError(0, "the kernel doesn't offer it")
        ruleset = landlock.Ruleset(abi, close_tcp=listener is not None or not reach.network)
    if Layer.LANDLOCK not in missing:
        _allow_files(ruleset, order, reach, keeper_connects=listener is not None)  # a planted link is no missing layer
        with attempting(Layer.LANDLOCK, missing):
            ruleset.enforce()
    privileges.apply_limits(policy.limits, keeper_counts_threads=listener is not None)
    with attempting(Layer.SECCOMP, missing):
        if listener is None:
            seccomp.restrict_without_keeper(profile)
        seccomp.close_unknown_calls()
    return listener


def _allow_files(ruleset: landlock.Ruleset, order: Order, reach: Reach, keeper_connects: bool) -> None:
    granted = {*order.policy.read, *order.writable}
    readable = [*reach.read, *(f"/proc/self/{name}" for name in _OWN_PROC_FILES)]
    if reach.network and not keeper_connects:
        readable += system_paths.RESOLVER_FILES
    for paths, rights in ((readable, landlock.READ), (reach.write, landlock.WRITE)):
        for path in paths:
            try:
                fd = os.open(path, _OPEN_PLACE)
            except (FileNotFoundError, PermissionError, NotADirectoryError):
                continue
            try:
                if path in granted:  # another sandbox may have swapped a link in since the policy was checked
                    _refuse_link(path, os.readlink(f"/proc/self/fd/{fd}"))
                ruleset.allow(fd, rights)
            finally:
                os.close(fd)
