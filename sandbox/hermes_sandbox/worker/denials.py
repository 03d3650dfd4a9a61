"""Works out what the kernel refused, so that an error can name the grant. It explains, and enforces nothing.

An audit hook notes attempts that lie outside the policy. It sees Python's own calls, even those whose errors the
tool swallows, but not those of C libraries or child programs.
"""

import os
import socket
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from hermes_sandbox.faults import MAX_DENIALS, Action, Denial
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import Reach, is_within

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def resolve(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):  # another process's links in /proc can't be read
        return os.path.abspath(path)


class Observer:
    def __init__(self, reach: Reach) -> None:
        self.suspects: dict[Denial, None] = {}
        self.pauses = 0
        self._reach = reach
        self._hosts = hosts.AllowList(reach.network)
        # As prefixes for `startswith`, since the hook runs for every file that an import opens.
        self._prefixes = {
            Action.READ: tuple(path + "/" for path in (*reach.read, *reach.write)),
            Action.WRITE: tuple(path + "/" for path in reach.write),
        }

    def install(self) -> None:
        watchers: dict[str, Callable[..., None]] = {
            "open": lambda path, _, flags: self._path(Action.WRITE if flags & _WRITING else Action.READ, path),
            "os.listdir": lambda path: self._path(Action.READ, path or "."),
            "os.scandir": lambda path: self._path(Action.READ, path or "."),
            "os.mkdir": self._make_folder,
            "os.remove": self._remove,
            "os.rmdir": self._remove,
            "os.rename": self._move,
            "os.link": self._move,
            "os.symlink": lambda _, path, *__: self._path(Action.WRITE, path),
            "sqlite3.connect": self._database,
            "socket.__new__": self._socket,
            "socket.getaddrinfo": self._host,
            "socket.gethostbyname": self._host,
            "socket.bind": self._bind,
            "os.kill": self._signal,
        }
        if not self._reach.subprocess:
            for event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"):
                watchers[event] = self._program

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in watchers and not self.pauses:
                try:  # noqa: SIM105 - `_socket` counts frames
                    watchers[event](*arguments)
                except (OSError, TypeError, ValueError):  # the call itself will complain of its arguments
                    pass

        sys.addaudithook(hook)

    def take(self) -> list[Denial]:
        """What was refused since the last time, oldest first."""
        suspects, self.suspects = self.suspects, {}
        self.pauses += 1
        try:
            return [denial for denial in map(self._confirm, list(suspects)) if denial]
        finally:
            self.pauses -= 1

    def allows(self, action: Action, path: str) -> bool:
        return is_within(path, self._reach.write + self._reach.read * (action is Action.READ))

    def _confirm(self, suspect: Denial) -> Denial | None:
        if suspect.action not in (Action.READ, Action.WRITE):
            return suspect
        path = resolve(suspect.target)
        try:
            if self.allows(suspect.action, path) or path.startswith(f"/proc/{os.getpid()}/fd/"):
                return None
            if suspect.action is Action.WRITE:
                return Denial(Action.WRITE, path) if os.path.exists(os.path.dirname(path)) else None
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
        except PermissionError:
            return Denial(Action.READ, path)
        except (OSError, ValueError):
            pass
        return None

    def _note(self, action: Action, target: str) -> None:
        denial = Denial(action, target)
        self.suspects.pop(denial, None)
        self.suspects[denial] = None
        if len(self.suspects) > MAX_DENIALS:
            self.suspects.pop(next(iter(self.suspects.copy())), None)

    def _path(self, action: Action, path: Any) -> None:
        if not isinstance(path, int):
            absolute = os.path.abspath(os.fsdecode(path))
            if not (absolute + "/").startswith(self._prefixes[action]):
                self._note(action, absolute)

    def _make_folder(self, path: Any, _: int, dir_fd: int) -> None:
        if dir_fd < 0 and not os.path.exists(path):
            self._path(Action.WRITE, path)

    def _remove(self, path: Any, dir_fd: int) -> None:
        if dir_fd < 0 and os.path.lexists(path):
            self._path(Action.WRITE, path)

    def _move(self, source: Any, destination: Any, *_: int) -> None:
        self._path(Action.WRITE, source)
        self._path(Action.WRITE, destination)

    def _database(self, path: Any) -> None:
        if path and not os.fsdecode(path).startswith((":", "file:")):
            self._path(Action.WRITE, path)

    def _socket(self, _: object, family: int, kind: int, __: int) -> None:
        constructor = sys._getframe(2)
        # With a `fileno` it wraps a socket that exists, as socketpair does.
        if constructor.f_locals.get("fileno") is not None or _is_probe(constructor.f_back):
            return
        if family not in (-1, socket.AF_INET, socket.AF_INET6) or (kind != -1 and kind & 0xF != socket.SOCK_STREAM):
            self._note(
                Action.OTHER, "open a Unix socket" if family == socket.AF_UNIX else "open a socket that isn't TCP"
            )
        elif not self._reach.network and not any(action is Action.NETWORK for action, _ in list(self.suspects)):
            self._note(Action.NETWORK, "")

    def _bind(self, *_: object) -> None:
        if not _is_probe(sys._getframe(2)):
            self._note(Action.OTHER, "listen for connections")

    def _host(self, host: Any, port: Any = None, *_: int) -> None:
        if not host:
            return
        name = hosts.normal_name(os.fsdecode(host))
        number = int(port) if str(port).isdigit() and int(port) else None
        if self._reach.network and hosts.parse_address(name):  # the keeper will judge it
            return
        if not self._hosts.allows_name(name, number):
            self._note(Action.NETWORK, str(hosts.Rule(name, number)))

    def _signal(self, pid: int, _: int) -> None:
        self.pauses += 1
        try:
            os.kill(pid, 0)
        except PermissionError:
            self._note(Action.OTHER, f"signal process {pid}")
        finally:
            self.pauses -= 1

    def _program(self, program: Any = "", *_: object) -> None:
        # A shell command's first word only: the rest is often the call's arguments.
        self._note(Action.SUBPROCESS, os.fsdecode(program or "").partition(" ")[0])


def _is_probe(frame: FrameType | None) -> bool:
    """urllib3 tries IPv6 as it is imported, which would put a false alarm in the log of every tool that uses it."""
    return frame is not None and frame.f_code.co_name == "_has_ipv6"
