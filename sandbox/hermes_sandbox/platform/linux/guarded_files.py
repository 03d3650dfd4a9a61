"""Protects files inside granted folders, which Landlock can't do.

Landlock gives the worker no right to write in a guarded folder. The keeper makes each change there for it,
after judging the descriptors that `lookup` found. A change anywhere else is left to the kernel, since swapping its path
can then gain nothing. But the worker must be able to read a guarded folder in order to run a program from it. So no
open for reading is left to the kernel: the keeper makes every one, and hands over the descriptor.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic

from hermes_sandbox.faults import Action, Denial
from hermes_sandbox.platform.interface import ConfinedWorker
from hermes_sandbox.platform.linux import libc, lookup, seccomp
from hermes_sandbox.platform.linux.lookup import Found, GivenPath
from hermes_sandbox.platform.linux.notification import AT_FDCWD, Notification, proc_field
from hermes_sandbox.platform.linux.opens import OWN_PROC_FILE, SEEM_MISSING, give_comment, stand_in
from hermes_sandbox.platform.linux.syscalls import PATH_CALLS
from hermes_sandbox.platform.linux.terminals import Terminals, is_terminal
from hermes_sandbox.platform.linux.waiting_opens import WaitingOpens
from hermes_sandbox.protection import credentials, git, shown, survey, tables
from hermes_sandbox.protection.rules import Place, Rules
from hermes_sandbox.protection.tables import Protection

_O_TMPFILE = 0o20000000  # This is its own bit, without O_DIRECTORY.
_CHANGING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC | _O_TMPFILE
_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x200, 0x400, 0x1000
_NOREPLACE, _EXCHANGE = 1, 2
_SURVEY_LASTS, _SURVEY_SHARE = 1.0, 0.02  # seconds at least, and the most of the keeper's time that surveys may take
_PUBLIC_PROC_FILES = ("stat", "statm", "status", "cmdline", "comm")  # Landlock keeps a worker from another's rest.
_REMOVABLE = (Protection.NONE, Protection.GIT_CONFIG, Protection.GIT_POINTER)


class _Elsewhere(Exception):
    """The call changes nothing in a guarded folder, so Landlock can judge it."""


class GuardedFiles:
    def __init__(self, confined: ConfinedWorker, deny: Callable[[Denial], None], terminals: Terminals) -> None:
        self._confined = confined
        self._terminals = terminals
        self._deny = deny
        self._rules = Rules(confined.policy, confined.reach)
        self._survey_due = 0.0
        self._waiting_opens = WaitingOpens()
        self._key = os.urandom(32)  # It is made after the worker was forked.

    def answer(self, call: Notification, name: str) -> bool:
        """Returns False for a call that can safely be left to the kernel. Raises OSError for the caller."""
        at = PATH_CALLS[name][0][1]  # The arguments that aren't paths come after this one.
        try:
            if name in ("open", "openat", "creat"):
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if name == "creat" else call.integer(at + 1)
                if flags & os.O_PATH or (flags & os.O_DIRECTORY and not flags & _O_TMPFILE):  # Neither can read a file.
                    return False
                given = _given(call, name)
                if not flags & _CHANGING and self._read_ordinary(call, given, flags):
                    return True
                if flags & _CHANGING or not give_comment(call, name, os.fsdecode(given[1]), self._confined):
                    self._open(call, given, flags, call.integer(at + 1 + (name != "creat")))
                return True
            if name.startswith("rename"):
                self._rename(call, name, call.integer(4) if name == "renameat2" else 0)
            elif name in ("link", "linkat"):
                self._link(call, name, call.integer(4) if name == "linkat" else 0)
            elif name in ("unlink", "unlinkat", "rmdir"):
                self._remove(call, name, _AT_REMOVEDIR if name == "rmdir" else call.integer(2) * (name == "unlinkat"))
            elif name == "execve":
                return False
            else:
                self._make(call, name, call.integer(at + 1))
        except _Elsewhere:
            return False
        call.answer()
        return True

    def check_change(self, path: str, fd: int, new_mode: int | None, is_length: bool) -> None:
        """Raises OSError if a file's mode, owner, times or length may not be changed."""
        status = os.fstat(fd)
        mode, place = status.st_mode, self._place(path, stat.S_ISDIR(status.st_mode))
        is_harmless_mode = new_mode is not None and not new_mode & ~mode & (stat.S_IWGRP | stat.S_IWOTH)
        if new_mode is not None and place.is_guarded and place.holds_fixed_path:
            needed = stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(mode) else 0)  # The next survey must get through.
            if mode & ~new_mode & needed:
                raise self._refusal(Action.PROTECTED, path)
        # `git init` changes its configuration's mode, to see whether the file system keeps modes.
        if place.is_guarded and not (place.writing is Protection.GIT_CONFIG and is_harmless_mode):
            self._require_writable(path, place)
            if is_length:
                _prepare_for_writing(f"/proc/self/fd/{fd}", status, place)

    # Judging.

    def _place(self, path: str, is_folder: bool) -> Place:
        place = self._rules.place(path, is_folder)
        if place.is_guarded and (began := monotonic()) >= self._survey_due:
            self._rules.mark(survey.survey(self._confined.policy.guarded, self._rules))
            self._survey_due = monotonic() + max(_SURVEY_LASTS, (monotonic() - began) / _SURVEY_SHARE)
            place = self._rules.place(path, is_folder)
        if path.endswith(" (deleted)"):  # The kernel adds this, as when an editor has replaced the file.
            former = self._place(path.removesuffix(" (deleted)"), is_folder)
            return former if former.reading > place.reading or former.writing > place.writing else place
        return place

    def _require_writable(self, path: str, place: Place, allowed: tuple[Protection, ...] = (Protection.NONE,)) -> None:
        if not place.is_writable:
            raise self._refusal(Action.WRITE, path)
        if place.writing not in allowed:
            raise self._refusal(Action.SECRET if place.writing >= Protection.DOTENV else Action.PROTECTED, path)

    def _require_new_name(self, path: str, kind: int) -> None:
        """Raises OSError unless a file of that kind may be given this name."""
        self._require_writable(path, self._place(path, kind == stat.S_IFDIR))
        as_folder = self._place(path, is_folder=True)
        if kind == stat.S_IFLNK and (as_folder.protection or not as_folder.may_be_link):
            raise self._refusal(Action.PROTECTED, path)
        if kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO):  # Landlock would refuse these too.
            raise _error(errno.EACCES)

    def _refusal(self, action: Action, path: str, number: int = errno.EACCES) -> OSError:
        if action in (Action.SECRET, Action.PROTECTED) or self._confined.policy.watch:
            self._deny(Denial(action, path))
        return _error(number)

    # Opening.

    def _read_ordinary(self, call: Notification, given: GivenPath, flags: int) -> bool:
        """The short way for the commonest call, which reads a file that isn't protected, by a path that has no link.

        Returns False for any other, having done nothing. It needs no `confirm`, as only a caller that still waits can
        be handed a descriptor. A secret that is replaced meanwhile is still known, by its name with " (deleted)".
        """
        try:
            file = lookup.find_without_links(call, given)
        except FileNotFoundError:
            call.answer(errno.ENOENT)
            return True
        except OSError:
            return False
        try:
            path, kind = lookup.location(file), stat.S_IFMT(os.fstat(file).st_mode)
            if kind not in (stat.S_IFREG, stat.S_IFDIR) or not path.startswith("/") or path.startswith("/proc/"):
                return False
            place = self._place(path, kind == stat.S_IFDIR)
            if not place.is_readable or place.reading:
                return False
            _hand_over(call, lookup.reopen(file, flags & ~os.O_NOFOLLOW), flags)
            return True
        finally:
            os.close(file)

    def _open(self, call: Notification, given: GivenPath, flags: int, mode: int) -> None:
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (flags & os.O_NOFOLLOW or is_exclusive)
        with lookup.find(call, given, follow, follow_slash=not flags & os.O_CREAT) as found:
            path = found.path
            if found.file is not None and is_terminal(found.status):  # Opened here, /dev/tty would be the keeper's.
                if self._terminals.give(call, found.status, flags):
                    return None
                raise self._refusal(Action.WRITE if flags & os.O_ACCMODE else Action.READ, path)
            place = self._place(path, found.is_folder) if path.startswith("/") else _NAMELESS
            if flags & os.O_ACCMODE != os.O_RDONLY and not place.is_guarded:
                raise _Elsewhere
            if found.wants_folder and (flags & os.O_CREAT or (found.file is not None and not found.is_folder)):
                raise _error(errno.EISDIR if flags & os.O_CREAT else errno.ENOTDIR)
            if found.file is None and flags & os.O_CREAT:
                self._require_writable(path, place)
                try:
                    with _umask_of(call):
                        fd = os.open(found.name, flags | os.O_EXCL | os.O_NOFOLLOW, mode, dir_fd=found.folder)
                except FileExistsError:  # Another process has just made it, so it must be judged again.
                    if is_exclusive:
                        raise
                    return self._open(call, given, flags, mode)
                return _hand_over(call, fd, flags)
            handle = found.handle
            if is_exclusive or stat.S_ISLNK(found.status.st_mode):
                raise _error(errno.EEXIST if is_exclusive else errno.ELOOP)
            if flags & os.O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC:
                self._require_writable(path, place)
                _prepare_for_writing(handle, found.status, place)
            elif not found.is_folder and (content := self._substitute(call, found, path, place)):
                return _hand_over(call, stand_in(content), flags)
            elif not self._is_readable(call, path, place):
                raise self._refusal(Action.READ, path, errno.ENOENT if path in SEEM_MISSING else errno.EACCES)
            flags = flags & ~os.O_NOFOLLOW | os.O_NOCTTY
            if stat.S_ISFIFO(found.status.st_mode) and place is not _NAMELESS:
                self._waiting_opens.end_abandoned()
                if not flags & os.O_NONBLOCK:
                    return self._waiting_opens.start(call, handle, flags)
            with _umask_of(call) if flags & _O_TMPFILE else contextlib.nullcontext():
                fd = os.open(handle, flags, mode)
            return _hand_over(call, fd, flags)

    def _substitute(self, call: Notification, found: Found, path: str, place: Place) -> bytes | None:
        if not place.is_guarded or not place.reading:
            return None
        read = partial(_content, found.handle, found.status)
        try:
            return shown.instead_of(path, place.reading, read, self._key, partial(_is_git, call))
        except shown.Hidden:
            raise self._refusal(Action.SECRET, path) from None

    def _is_readable(self, call: Notification, path: str, place: Place) -> bool:
        is_own = lookup.belongs_to_sandbox(call, path) if path.startswith("/proc/") else None
        if is_own is None:
            return place.is_readable or path in self._confined.reach.listed
        if is_own:
            return place.is_readable or bool(OWN_PROC_FILE.fullmatch(path))
        return place.is_readable and os.path.basename(path) in _PUBLIC_PROC_FILES

    # Making and removing names.

    def _guarded_path(self, found: Found) -> str:
        path = found.path
        if not self._place(path, is_folder=False).is_guarded:
            raise _Elsewhere
        return path

    def _make(self, call: Notification, name: str, mode: int) -> None:
        kind = (
            {"mkdir": stat.S_IFDIR, "symli": stat.S_IFLNK}.get(name[:5]) or stat.S_IFMT(mode & 0xFFFF) or stat.S_IFREG
        )
        with lookup.find(call, _given(call, name)) as found:
            path = self._guarded_path(found)
            if found.file is not None:
                raise _error(errno.EEXIST)
            self._require_new_name(path, kind)
            if kind == stat.S_IFLNK:
                return os.symlink(call.read_path(call.arguments[0]), found.spelt, dir_fd=found.folder)
            with _umask_of(call):
                make = os.mkdir if name.startswith("mkdir") else os.mknod
                return make(found.spelt, mode & 0xFFFF, dir_fd=found.folder)

    def _remove(self, call: Notification, name: str, flags: int) -> None:
        with lookup.find(call, _given(call, name)) as found:
            path = self._guarded_path(found)
            if found.file is None:
                raise _error(errno.ENOENT)
            if found.name not in (b".", b".."):  # The kernel refuses these.
                self._require_removable(path, is_folder=bool(flags & _AT_REMOVEDIR) or found.is_folder)
                if not flags & _AT_REMOVEDIR and found.is_folder:
                    raise _error(errno.EISDIR)
            libc.call("unlinkat", found.folder, found.spelt, flags)

    def _require_replaceable(self, path: str, is_folder: bool) -> Place:
        """It takes a right to the folder, which a grant of this very path doesn't give."""
        place = self._place(path, is_folder)
        self._require_writable(path, place, _REMOVABLE)
        if not self._place(os.path.dirname(path), is_folder=True).is_writable:
            raise self._refusal(Action.WRITE, path)
        return place

    def _require_removable(self, path: str, is_folder: bool) -> None:
        if self._require_replaceable(path, is_folder).is_needed:
            raise self._refusal(Action.PROTECTED, path)

    def _link(self, call: Notification, name: str, flags: int) -> None:
        if flags & ~_AT_SYMLINK_FOLLOW:
            raise _error(errno.ENOENT if flags & _AT_EMPTY_PATH else errno.EINVAL)
        with lookup.find(call, _given(call, name), bool(flags), follow_slash=True) as old:
            if old.file is None or (old.wants_folder and not old.is_folder):
                raise _error(errno.ENOENT if old.file is None else errno.ENOTDIR)
            with lookup.find(call, _given(call, name, 1)) as new:
                self._link_found(old, new)

    def _link_found(self, old: Found, new: Found) -> None:
        old_path, new_path = old.path, new.path
        place = self._place(old_path, old.is_folder) if old_path.startswith("/") else Place()
        new_place = self._place(new_path, is_folder=False)
        if not (place.is_guarded or new_place.is_guarded):
            raise _Elsewhere
        if new.file is not None:
            raise _error(errno.EEXIST)
        self._require_new_name(new_path, stat.S_IFMT(old.status.st_mode))
        if not place.is_writable:  # A new name would give it more rights, and this is Landlock's answer to that.
            raise _error(errno.EXDEV)
        self._require_writable(old_path, place)
        if place.reading != new_place.reading:  # A log would be read under its other name, with its tokens.
            raise _error(errno.EXDEV)
        _prepare_for_writing(old.handle, old.status, place)
        libc.call("linkat", AT_FDCWD, old.handle.encode(), new.folder, new.spelt, _AT_SYMLINK_FOLLOW)

    # Renaming.

    def _rename(self, call: Notification, name: str, flags: int) -> None:
        with lookup.find(call, _given(call, name)) as old, lookup.find(call, _given(call, name, 1)) as new:
            paths = old.path, new.path
            as_files = [self._place(path, is_folder=False) for path in paths]
            if not any(place.is_guarded for place in as_files):
                raise _Elsewhere
            if flags not in (0, _NOREPLACE, _EXCHANGE):
                raise _error(errno.EINVAL)
            if {old.name, new.name} & {b".", b".."}:  # The kernel refuses these.
                return _rename(old.folder, old.spelt, new.folder, new.spelt, flags)
            if old.file is None or (flags == _NOREPLACE and new.file is not None):
                raise _error(errno.ENOENT if old.file is None else errno.EEXIST)
            kind = stat.S_IFMT(old.status.st_mode)
            self._require_removable(paths[0], old.is_folder)
            self._require_writable(paths[0], self._place(paths[0], old.is_folder))
            if as_files[1].writing is Protection.GIT_CONFIG and kind == stat.S_IFREG and flags != _EXCHANGE:
                return self._replace_git_config(old, new, flags)
            self._require_replaceable(paths[1], old.is_folder)
            self._require_new_name(paths[1], kind)
            as_folders = [self._place(path, is_folder=True) for path in paths]
            # If the two names are alike for every kind of file, it doesn't matter that the file can be swapped now.
            are_alike = as_files[0] == as_files[1] and as_folders[0] == as_folders[1]
            if are_alike and not (as_files[0].writing or as_folders[0].writing or as_folders[0].holds_fixed_path):
                return _rename(old.folder, old.spelt, new.folder, new.spelt, flags)
            if old.is_folder or flags == _EXCHANGE or as_files[0].reading != as_files[1].reading:
                # Programs answer EXDEV by copying and then removing, and each step of that is judged.
                is_fixed = any(not place.may_be_link for place in as_folders)
                raise self._refusal(Action.PROTECTED, paths[0]) if is_fixed else _error(errno.EXDEV)
            if old.wants_folder or new.wants_folder:
                raise _error(errno.ENOTDIR)
            if new.file is None or not os.path.samestat(old.status, new.status):
                _prepare_for_writing(old.handle, old.status, as_files[0])  # Its new place may not stay a log's.
                with _draft(old, new, flags) as draft:  # A link is to the very file that was judged.
                    libc.call("linkat", AT_FDCWD, old.handle.encode(), new.folder, draft, _AT_SYMLINK_FOLLOW)
            return None

    def _replace_git_config(self, old: Found, new: Found, flags: int) -> None:
        """git writes a new configuration and renames it. It may still be open for writing, so a copy is made."""
        self._require_replaceable(new.path, is_folder=False)
        before = b"" if new.file is None else _content(new.handle, new.status, git.MAX_CONFIG)
        after = credentials.restored(_content(old.handle, old.status, git.MAX_CONFIG), before, self._key)
        if credentials.has_placeholder(after) or not git.runs_nothing_new(before, after):
            raise self._refusal(Action.PROTECTED, new.path)
        with _draft(old, new, flags) as draft:
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=new.folder)
            with open(fd, "wb") as copy:
                copy.write(after)
                os.fchmod(copy.fileno(), (old if new.file is None else new).status.st_mode & 0o775)


_NAMELESS = Place(is_readable=True, is_writable=True)  # It is a pipe that the caller has open already.


def _given(call: Notification, name: str, which: int = 0) -> GivenPath:
    folder, position = PATH_CALLS[name][which]
    return AT_FDCWD if folder is None else call.integer(folder), call.read_path(call.arguments[position])


@contextlib.contextmanager
def _draft(old: Found, new: Found, flags: int) -> Iterator[bytes]:
    """Gives a name beside `new` that no sandbox can touch. What is made there replaces `new`, and `old` is removed."""
    draft = f"{tables.DRAFT}{os.urandom(8).hex()}".encode()
    try:
        yield draft
        _rename(new.folder, draft, new.folder, new.name, flags)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=new.folder)
    os.unlink(old.name, dir_fd=old.folder)


def _rename(old_folder: int, old: bytes, new_folder: int, new: bytes, flags: int) -> None:
    libc.call("syscall", seccomp.number("renameat2"), old_folder, old, new_folder, new, flags)


def _is_git(call: Notification) -> bool:
    return proc_field(f"/proc/{call.thread}/status", "Name").strip() == b"git"


def _content(handle: str, status: os.stat_result, most: int) -> bytes:
    """Raises OSError unless it is an ordinary file of a size that can be judged."""
    if not stat.S_ISREG(status.st_mode):
        raise _error(errno.EACCES)
    with open(handle, "rb") as file:
        content = file.read(most + 1)
    if len(content) > most:
        raise _error(errno.EACCES)
    return content


def _prepare_for_writing(handle: str, status: os.stat_result, place: Place) -> None:
    """Take the tokens out of a log. They are known only by the text around them, which a writer could change."""
    if place.reading is Protection.GIT_LOG and stat.S_ISREG(status.st_mode):
        log = _content(handle, status, git.MAX_LOG)
        if (without_tokens := credentials.hidden_in_log(log)) != log:
            with open(handle, "r+b") as file:
                file.write(without_tokens)


def _hand_over(call: Notification, fd: int, flags: int) -> None:
    try:
        call.answer_with_descriptor(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(fd)


@contextlib.contextmanager
def _umask_of(call: Notification) -> Iterator[None]:
    own = os.umask(int(proc_field(f"/proc/{call.thread}/status", "Umask"), 8))
    try:
        yield
    finally:
        os.umask(own)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
