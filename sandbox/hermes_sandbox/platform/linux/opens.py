"""Held calls that name a file. No guard depends on these: the kernel runs each, and Landlock still has its say.

Landlock's rules are made before a child exists, so they can't name its folder in /proc. The keeper opens those files
for it, and terminals, and gives a comment in place of a hidden dotenv file. Where the policy asks to watch, the keeper
reports the paths that Landlock is about to refuse.
"""

import contextlib
import errno
import fcntl
import os
import re
from collections.abc import Callable

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform import processes
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import libc, seccomp
from hermes_sandbox.platform.linux.notification import AT_FDCWD, Notification, proc_field
from hermes_sandbox.platform.linux.syscalls import PATH_CALLS
from hermes_sandbox.platform.linux.terminals import Terminals
from hermes_sandbox.policy import is_within
from hermes_sandbox.protection import dotenv
from hermes_sandbox.system.system_paths import OWN_PROC_FILES

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ALLOW_SEALING, _ADD_SEALS, _ALL_SEALS = 2, 1033, 0xF
# These can export secrets, so they stay closed. bash and libgit2 complain of a refusal, but not of a missing file.
SEEM_MISSING = ("/etc/bash.bashrc", "/etc/profile", "/etc/gitconfig")
OWN_PROC_FILE = re.compile(
    rf"/proc/(?P<process>self|thread-self|[0-9]+)/(?P<file>(task/[0-9]+/)?({'|'.join(OWN_PROC_FILES)})|task)/?"
)
_PIPE_OR_SOCKET = re.compile(r"/proc/[0-9]+/fd/")  # a descriptor's link that leads to no file, which Landlock allows
_LINKS_TO_SELF = {
    "/proc/self": "",
    "/proc/thread-self": "",
    "/dev/fd": "/fd",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


class Opens:
    def __init__(self, confined: ConfinedWorker, deny: Callable[[Denial], None], terminals: Terminals) -> None:
        self._confined = confined
        self._terminals = terminals
        self._deny = deny
        self._readable = tuple(root.rstrip("/") + "/" for root in confined.reach.read)
        _pin_proc_files(confined)

    def answer(self, call: Notification, name: str) -> None:
        device = None
        with contextlib.suppress(OSError):  # the kernel will find the same fault, or the caller has gone
            if name in ("open", "openat"):
                position = PATH_CALLS[name][0][1]
                path = os.fsdecode(call.read_path(call.arguments[position]))
                flags = call.integer(position + 1)
                if not flags & _WRITING and path.startswith("/proc/") and _give_own_proc_file(call, path, flags):
                    return
                if path in SEEM_MISSING and not flags & _WRITING and not is_within(path, self._confined.reach.read):
                    call.answer(errno.ENOENT)
                    return
                if not flags & _WRITING and give_comment(call, name, path, self._confined):
                    return
                if path.startswith(("/dev/", "/proc/")):  # By any other path, Landlock refuses a terminal.
                    device = os.stat(_whole_path(call, None, position), follow_symlinks=not flags & os.O_NOFOLLOW)
        if device and self._terminals.give(call, device, flags):
            return
        if self._confined.policy.watch:
            with contextlib.suppress(OSError):
                self._watch(call, name)
        call.proceed()

    def _watch(self, call: Notification, name: str) -> None:
        paths = [_whole_path(call, folder, position) for folder, position in PATH_CALLS[name]]
        if name in ("open", "openat"):
            self._watch_open(paths[0], call.integer(PATH_CALLS[name][0][1] + 1))
        elif name == "creat":
            self._watch_open(paths[0], os.O_WRONLY | os.O_CREAT)
        elif name == "execve":
            self._watch_open(paths[0], os.O_RDONLY)
        else:
            self._watch_entries(paths, makes_first=name.startswith(("mk", "symlink")))

    def _watch_open(self, path: str, flags: int) -> None:
        reach = self._confined.reach
        if not flags & _WRITING and _is_readable_or_missing(path, self._readable):
            return
        target = os.path.realpath(path)
        if _PIPE_OR_SOCKET.match(target) or _fails_anyway(path, flags):
            return
        if flags & _WRITING:
            if not is_within(target, reach.write):
                self._deny(Denial(Action.WRITE, target))
        elif not is_within(target, (*reach.read, *reach.write, *(reach.listed if os.path.isdir(target) else ()))):
            self._deny(Denial(Action.READ, target))

    def _watch_entries(self, paths: list[str], makes_first: bool) -> None:
        """Making, removing or moving a name takes a right to its folder, and follows no link at the end."""
        entries = [os.path.split(path.rstrip("/")) for path in paths]
        if os.path.lexists(paths[0]) == makes_first or not all(os.path.isdir(folder) for folder, _ in entries):
            return  # it fails before Landlock is asked
        for written, name in entries:
            folder = os.path.realpath(written)
            if not is_within(folder, self._confined.reach.write):
                self._deny(Denial(Action.WRITE, os.path.join(folder, name)))


def give_comment(call: Notification, name: str, path: str, confined: ConfinedWorker) -> bool:
    """Answers an open for reading, if it is of a dotenv file that a loader came upon outside the sandbox's grants.

    It is only for a command. A tool file's worker sees to its own loaders, and any other read there is refused.
    """
    if not confined.policy.one_program or not dotenv.has_such_name(path):
        return False
    folder, position = PATH_CALLS[name][0]
    if not dotenv.opens_as_comment(_whole_path(call, folder, position), confined.reach, confined.policy.cwd):
        return False
    fd = stand_in(dotenv.STAND_IN)
    try:
        call.answer_with_descriptor(fd, close_on_exec=bool(call.integer(position + 1) & os.O_CLOEXEC))
    finally:
        os.close(fd)
    return True


def stand_in(content: bytes) -> int:
    fd = libc.call("syscall", seccomp.number("memfd_create"), b"hidden", _ALLOW_SEALING)
    try:
        os.write(fd, content)
        os.fchmod(fd, 0o600)  # tar records it.
        fcntl.fcntl(fd, _ADD_SEALS, _ALL_SEALS)
        return os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    finally:
        os.close(fd)


def _pin_proc_files(confined: ConfinedWorker) -> None:
    """Hold the granted /proc files open for the keeper's life.

    When memory is short, /proc forgets a file's inode, and its replacement has no Landlock rule.
    """
    shared = (path for path in confined.reach.read if path.startswith(("/proc/", "/sys/")))
    for path in (*shared, *(f"/proc/{confined.worker}/{name}" for name in OWN_PROC_FILES)):
        with contextlib.suppress(OSError):
            os.open(path, os.O_PATH)


def _whole_path(call: Notification, folder: int | None, position: int) -> str:
    """Spelled so that it means to the keeper what it means to the caller."""
    path = os.fsdecode(call.read_path(call.arguments[position]))
    own = f"/proc/{call.thread}"
    if not path:
        raise FileNotFoundError
    if not path.startswith("/"):
        fd = AT_FDCWD if folder is None else call.integer(folder)
        path = os.path.join(os.readlink(f"{own}/cwd" if fd == AT_FDCWD else f"{own}/fd/{fd}"), path)
    for link, meaning in _LINKS_TO_SELF.items():
        if is_within(path, [link]):
            return own + meaning + path.removeprefix(link)
    return path


def _is_readable_or_missing(path: str, readable: tuple[str, ...]) -> bool:
    """A server opens thousands of files as it starts, and the kernel follows their links far sooner than Python."""
    try:
        fd = os.open(path, os.O_PATH)
    except OSError as error:
        return error.errno == errno.ENOENT
    try:
        return f"{os.readlink(f'/proc/self/fd/{fd}')}/".startswith(readable)
    finally:
        os.close(fd)


def _fails_anyway(path: str, flags: int) -> bool:
    """Whether the kernel turns this open down before it asks Landlock."""
    if flags & os.O_CREAT and flags & os.O_EXCL and os.path.lexists(path):
        return True
    if flags & os.O_NOFOLLOW and os.path.islink(path):
        return True
    if flags & os.O_DIRECTORY:  # O_TMPFILE includes this bit too.
        return not os.path.isdir(path)
    if os.path.exists(path):
        return bool(flags & _WRITING) and os.path.isdir(path)
    return not (flags & os.O_CREAT and os.path.isdir(os.path.dirname(path)))


def _give_own_proc_file(call: Notification, path: str, flags: int) -> bool:
    """False unless it is one of the harmless files of a process in this sandbox."""
    found = OWN_PROC_FILE.fullmatch("/proc/self/mounts" if path == "/proc/mounts" else path)  # a link to it
    if not found:
        return False
    if found["process"] == "self":
        pid = int(proc_field(f"/proc/{call.thread}/status", "Tgid"))
    elif found["process"] == "thread-self":
        pid = call.thread
    else:
        pid = int(found["process"])
    fd = os.open(f"/proc/{pid}/{found['file']}", os.O_RDONLY | (flags & os.O_DIRECTORY))
    try:
        # Checked with the file open, so that the pid can't have passed to another process in between.
        if found["process"].isdigit() and pid not in processes.descendants(os.getpid()):
            return False
        call.answer_with_descriptor(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(fd)
    return True
