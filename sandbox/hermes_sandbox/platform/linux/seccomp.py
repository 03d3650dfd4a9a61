"""Compiles the tables in `syscalls` with libseccomp, and installs them, by seccomp(2)."""

import contextlib
import ctypes
import errno
import functools
import os
import struct
import sys
import types
from collections.abc import Iterable
from typing import Any

from hermes_sandbox.platform.linux import libc, syscalls
from hermes_sandbox.platform.linux.syscalls import NOTIFY, Profile, Rule
from hermes_sandbox.policy import Policy

_SET_MODE_FILTER = 1
_SPEC_ALLOW = 1 << 2  # kernels before 5.16 otherwise slow every filtered process with speculation barriers
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE = 1 << 5  # from Linux 5.19: once the keeper has a call, no handler interrupts it
_BINARY_TREE = 2
_INSTRUCTION_SIZE = 8
_LISTENER_TAKEN = (
    "a process can have one listener, and something around the runner holds it: an outer sandbox, or WSL2's mirrored "
    "networking. Under WSL2, set networkingMode=nat in .wslconfig"
)
_NIX_PROFILES = ("/run/current-system/sw/lib", "/nix/var/nix/profiles/default/lib")
_ARCHITECTURES = ("x86_64", "aarch64")  # where the tables' numbers and argument orders hold


@functools.cache
def _library() -> Any:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"there is no system call table for this Python on {machine}")
    path = _find_libseccomp()
    # On import, pyseccomp makes ctypes.util run ldconfig or a compiler, which Alpine and NixOS lack.
    finder = types.ModuleType("ctypes.util")
    vars(finder)["find_library"] = {"seccomp": path}.get
    sys.modules["ctypes.util"] = vars(ctypes)["util"] = finder
    try:
        import pyseccomp
    except (ImportError, AttributeError) as error:
        raise OSError(errno.ENOSYS, f"pyseccomp can't be used: {error}") from error
    finally:
        del sys.modules["ctypes.util"], vars(ctypes)["util"]
    return pyseccomp


def _find_libseccomp() -> str:
    for folder in ("", os.path.join(sys.base_prefix, "lib"), *_NIX_PROFILES):  # "" leaves it to the dynamic linker
        path = os.path.join(folder, "libseccomp.so.2")
        with contextlib.suppress(OSError):
            ctypes.CDLL(path)
            return path
    raise OSError(errno.ENOSYS, "libseccomp.so.2 was not found: install it, or put its folder in LD_LIBRARY_PATH")


@functools.cache
def number(name: str) -> int:
    """Negative for a call that this architecture lacks."""
    library = _library()
    return int(library.resolve_syscall(library.Arch.NATIVE, name))


@functools.cache
def known_filter() -> bytes:
    return _compile(errno.ENOSYS, syscalls.KNOWN)


@functools.cache
def restricting_filter(profile: Profile) -> bytes:
    rules = syscalls.restrictions(profile)
    return _compile(0, (rule._replace(action=NOTIFY) if rule.is_held else rule for rule in rules))


@functools.cache
def held_calls(profile: Profile) -> dict[int, tuple[str, list[Rule]]]:
    """By number, each call that the filter can hold, with its name and its rules. Refusals come first."""
    held: dict[int, tuple[str, list[Rule]]] = {}
    for rule in sorted(syscalls.restrictions(profile), key=lambda rule: rule.action == NOTIFY):
        for name in rule.calls.split():
            held.setdefault(number(name), (name, []))[1].append(rule)
    return held


def _compile(default: int, rules: Iterable[Rule]) -> bytes:
    library = _library()

    def action(wanted: int) -> Any:
        special = {0: library.ALLOW, NOTIFY: library.NOTIFY}
        return special[wanted] if wanted in special else library.ERRNO(wanted)

    program = library.SyscallFilter(action(default))
    program.set_attr(library.Attr.ACT_BADARCH, library.KILL_PROCESS)
    program.set_attr(library.Attr.CTL_OPTIMIZE, _BINARY_TREE)
    for rule in rules:
        tests = [
            library.Arg(argument, library.NE, value)
            if mask is None
            else library.Arg(argument, library.MASKED_EQ, mask, value)
            for argument, mask, value in rule.tests
        ]
        for name in rule.calls.split():
            if number(name) >= 0:
                program.add_rule(action(rule.action), number(name), *tests)
    reader, writer = os.pipe()  # a filter is at most 32 KB, which a pipe holds
    with open(reader, "rb") as source:
        with open(writer, "wb") as sink:
            program.export_bpf(sink)
        return source.read()


def _install(program: bytes, flags: int = 0) -> int:
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // _INSTRUCTION_SIZE, ctypes.addressof(instructions))
    return libc.call("syscall", number("seccomp"), _SET_MODE_FILTER, _SPEC_ALLOW | flags, header)


def restrict(profile: Profile) -> int:
    """Install the restrictions, and return the descriptor on which held calls arrive."""
    program = restricting_filter(profile)
    try:
        try:
            return _install(program, _NEW_LISTENER | _WAIT_KILLABLE)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        return _install(program, _NEW_LISTENER)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise OSError(errno.EBUSY, _LISTENER_TAKEN) from None
        raise


def restrict_without_broker(profile: Profile, policy: Policy) -> None:
    """Filter without a keeper, as best effort.

    What the keeper would have decided is allowed, unless the policy grants none of its kind.
    """
    profile = profile._replace(subprocess=profile.subprocess or profile.one_program)  # only the keeper can count
    refusals = [rule for rule in syscalls.restrictions(profile) if rule.action != NOTIFY]
    _install(_compile(0, [*refusals, *syscalls.without_broker(policy)]))


def close_unknown_calls() -> None:
    """Comes last, because `seccomp` itself is among the calls that it closes."""
    _install(known_filter())
