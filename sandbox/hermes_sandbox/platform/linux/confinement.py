"""`interface.Confiner`: no capabilities, then seccomp's restrictions, Landlock, rlimits and seccomp's allow-list."""

import contextlib
import os
from collections.abc import Collection

from hermes_sandbox.platform import rlimits
from hermes_sandbox.platform.interface import Missing, attempting, refuse_link
from hermes_sandbox.platform.linux import broker, landlock, namespaces, privileges, seccomp, yama
from hermes_sandbox.platform.linux.syscalls import Profile
from hermes_sandbox.policy import Layer, Policy, Reach
from hermes_sandbox.protection import rules
from hermes_sandbox.system import system_paths

adopt_orphans = privileges.adopt_orphans
drop_privileges = privileges.drop
die_with = privileges.die_with
wake_when_orphaned = privileges.wake_when_orphaned
try_private_shared_memory = namespaces.try_private_shared_memory
needs_user_namespace = yama.needs_user_namespace
new_broker = broker.SeccompBroker


def prepare(abi_ceiling: int) -> int:
    abi = min(landlock.abi(), abi_ceiling)
    with contextlib.suppress(OSError):  # each worker finds out for itself, and says so
        seccomp.known_filter()
        for subprocess in (False, True):
            profile = Profile(abi, subprocess)
            seccomp.restricting_filter(profile)
            seccomp.held_calls(profile)
    rules.prepare()
    return abi


def confine(policy: Policy, reach: Reach, granted: Collection[str], abi: int, missing: Missing) -> int | None:
    listener = None
    profile = Profile.of(policy, abi)
    with attempting(Layer.PRIVILEGES, missing):
        privileges.drop()
    with attempting(Layer.NOTIFICATION, missing):
        listener = seccomp.restrict(profile)
    has_broker = listener is not None
    if has_broker:  # The keeper makes every change in a guarded folder.
        writable = [path for path in reach.write if path not in policy.guarded]
        reach = reach._replace(read=[*reach.read, *policy.guarded], write=writable)

    with attempting(Layer.LANDLOCK, missing):
        ruleset = landlock.Ruleset(abi, close_tcp=has_broker or not reach.network)
    if Layer.LANDLOCK not in missing:
        _allow_files(ruleset, reach, granted, has_broker)  # outside `attempting`: a planted link is no missing layer
        with attempting(Layer.LANDLOCK, missing):
            ruleset.enforce()

    rlimits.limit_memory(policy, keeper_counts_threads=has_broker)
    rlimits.limit_file_size(policy.limits)
    rlimits.forbid_real_time()
    with attempting(Layer.SECCOMP, missing):
        if not has_broker:
            seccomp.restrict_without_broker(profile, policy)
        seccomp.close_unknown_calls()
    return listener


def _allow_files(ruleset: landlock.Ruleset, reach: Reach, granted: Collection[str], has_broker: bool) -> None:
    readable = [*reach.read, *(f"/proc/self/{name}" for name in system_paths.OWN_PROC_FILES)]
    if reach.network and not has_broker:
        readable += system_paths.RESOLVER_FILES
    for paths, rights in ((readable, landlock.READ), (reach.listed, landlock.LIST), (reach.write, landlock.WRITE)):
        for path in paths:
            try:
                fd = os.open(path, os.O_PATH)
            except (FileNotFoundError, PermissionError, NotADirectoryError):
                continue
            try:
                if path in granted:  # another sandbox may have swapped a link in since the policy was checked
                    refuse_link(path, os.readlink(f"/proc/self/fd/{fd}"))
                ruleset.allow(fd, rights)
            finally:
                os.close(fd)
