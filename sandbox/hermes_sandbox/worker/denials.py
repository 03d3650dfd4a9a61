"""Works out what the kernel refused, so that an error can name the grant. It explains, and enforces nothing.

An audit hook notes attempts that lie outside the policy. It sees Python's own calls, even those whose errors the
tool swallows, but not those of C libraries or child programs.
"""

import contextlib
import contextvars
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from hermes_sandbox.faults import MAX_DENIALS, Action, Denial
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import Reach, is_within
from hermes_sandbox.worker import dotenv_loaders

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MAX_VARIABLES = 32

Line = tuple[FrameType, int]  # as in a traceback
_Place = tuple[int, object, int]  # a frame's id, code and line. The frame itself would keep its variables alive.


def resolve(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):  # another process's links in /proc can't be read
        return os.path.abspath(path)


def _place(frame: FrameType, line: int) -> _Place:
    # subprocess announces a program on one line, and fails to start it on another.
    return id(frame), frame.f_code, 0 if frame.f_globals.get("__name__") == "subprocess" else line


def _callers_place() -> _Place:
    frame = _caller()
    return _place(frame, frame.f_lineno)


class Attempts:
    """What one call tried that may have been refused, each with the line that tried it. The latest come last."""

    def __init__(self) -> None:
        self.suspects: dict[Denial, _Place] = {}
        self.variables: dict[str, None] = {}  # looked for, and not there
        self.connections: dict[_Place, Denial] = {}  # only the keeper knows whether these were refused

    def clear(self) -> None:
        self.suspects, self.variables, self.connections = {}, {}, {}

    def made_at(self, lines: Sequence[Line], denials: Sequence[Denial], *actions: Action) -> Denial | None:
        """The latest of `denials` that one of these lines brought about."""
        places = {_place(*line) for line in lines}
        for (action, target), place in reversed(list(self.suspects.items())):
            if action in actions and place in places:
                found = Denial(action, resolve(target) if action in (Action.READ, Action.WRITE) else target)
                if found in denials:
                    return found
        return None

    def connected_at(self, line: Line) -> Denial | None:
        return self.connections.get(_place(*line))


def _keep_latest(items: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    items.pop(key, None)
    items[key] = value
    if len(items) > most:
        items.pop(next(iter(items.copy())), None)


class DenialObserver:
    def __init__(self, reach: Reach) -> None:
        self.attempts = Attempts()  # the attempts of the only call, or of threads that belong to none
        self.of_call: contextvars.ContextVar[Attempts | None] = contextvars.ContextVar("attempts", default=None)
        self.paused = contextvars.ContextVar("paused", default=False)
        self._reach = reach
        self._hosts = hosts.AllowList(reach.network)
        # These are prefixes for `startswith`, which is quick: the hook runs for every file that an import opens.
        writable = [*reach.write, os.environ["TMPDIR"]]
        readable = [path for path in reach.read if not self._closes_if_replaced(path)]
        self._prefixes = {
            Action.READ: tuple(path + "/" for path in (*readable, *writable)),
            Action.WRITE: tuple(path + "/" for path in writable),
        }

    def _closes_if_replaced(self, path: str) -> bool:
        """Modules are left out, since there are many, and an import that is refused doesn't go unnoticed."""
        return not path.endswith(".py") and path.rpartition("/")[0] in self._reach.listed and os.path.isfile(path)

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
            "socket.connect": self._connect,
            "socket.bind": self._bind,
            "os.kill": self._signal,
        }
        if not self._reach.subprocess:
            for event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"):
                watchers[event] = self._program

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in watchers and not self.paused.get():
                try:
                    watchers[event](*arguments)
                except socket.gaierror:
                    raise
                except (OSError, TypeError, ValueError):  # the call itself will complain of its arguments
                    pass

        sys.addaudithook(hook)
        self._watch_variables()
        dotenv_loaders.install(self._reach)  # What they look for in passing is then no refusal.

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        token = self.paused.set(True)
        try:
            yield
        finally:
            self.paused.reset(token)

    def confirm(self, attempts: Attempts) -> list[Denial]:
        """The attempts that really were refused, oldest first."""
        with self.pause():
            return list(filter(None, map(self._confirm, list(attempts.suspects))))

    def allows(self, action: Action, path: str) -> bool:
        return is_within(path, self._reach.write) or (action is Action.READ and is_within(path, self._reach.read))

    def is_unreadable(self, path: str) -> bool:
        """Whether the sandbox keeps it from being opened."""
        try:
            if not self.allows(Action.READ, path) or is_within(os.path.dirname(path), self._reach.listed):
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
        except PermissionError:
            return True
        except (OSError, ValueError):
            pass
        return False

    def _confirm(self, suspect: Denial) -> Denial | None:
        if suspect.action not in (Action.READ, Action.WRITE):
            return suspect
        path = resolve(suspect.target)
        if path.startswith(f"/proc/{os.getpid()}/fd/"):
            return None
        if suspect.action is Action.WRITE:
            is_refused = not self.allows(Action.WRITE, path) and os.path.exists(os.path.dirname(path))
            return Denial(Action.WRITE, path) if is_refused else None
        return Denial(Action.READ, path) if self.is_unreadable(path) else None

    def _current(self) -> Attempts:
        return self.of_call.get() or self.attempts

    def _note(self, action: Action, target: str) -> None:
        _keep_latest(self._current().suspects, Denial(action, target), _callers_place(), MAX_DENIALS)

    def _watch_variables(self) -> None:
        observer, plain = self, type(os.environ)

        class Watched(plain):  # type: ignore[misc,valid-type]
            def __getitem__(self, name: str) -> str:
                try:
                    value: str = plain.__getitem__(self, name)
                except KeyError:
                    # The standard library asks for dozens, and is content without them.
                    if _caller("os", "collections.abc").f_globals.get("__name__", "").split(".")[0] not in _STANDARD:
                        _keep_latest(observer._current().variables, name, None, _MAX_VARIABLES)
                    raise
                return value

        os.environ.__class__ = Watched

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
        if self._reach.network and family != socket.AF_UNIX:  # The keeper will see what a UDP socket is used for.
            return
        # With a `fileno` it wraps a socket that exists, as socketpair does.
        if kind != -1 and kind & 0xF == socket.SOCK_DGRAM and _caller().f_locals.get("fileno") is None:
            self._note(Action.OTHER, "open a datagram socket" if family == socket.AF_UNIX else "open a UDP socket")

    def _connect(self, connection: socket.socket, address: Any) -> None:
        if connection.type == socket.SOCK_DGRAM:
            suspect = Denial(Action.SYSTEM_CALL, "")
        elif isinstance(address, tuple):
            suspect = Denial(Action.NETWORK, f":{address[1]}")
        elif os.fsdecode(address).startswith("\0"):
            suspect = Denial(Action.SYSTEM_CALL, "")
        else:
            suspect = Denial(Action.SOCKET, resolve(os.fsdecode(address)))
        _keep_latest(self._current().connections, _callers_place(), suspect, MAX_DENIALS)

    def _bind(self, server: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and server.type != socket.SOCK_DGRAM:
            suspect = Denial(Action.LISTEN, f":{address[1]}")
            _keep_latest(self._current().connections, _callers_place(), suspect, MAX_DENIALS)

    def _host(self, host: Any, port: Any = None, *_: int) -> None:
        name = hosts.normal_name(os.fsdecode(host or ""))
        if not name or hosts.parse_address(name):  # the keeper will see where it connects
            return
        if name == "localhost":  # Only the keeper will see whether that is to connect or to listen.
            return
        number = int(port) if str(port).isdigit() and int(port) else None
        if not self._hosts.allows_name(name, number):
            self._note(Action.NETWORK, str(hosts.HostRule(name, number)))
        if not self._hosts.allows_name(name):  # The keeper would answer an allowed name with a placeholder.
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    def _signal(self, pid: int, _: int) -> None:
        try:
            with self.pause():
                os.kill(pid, 0)
        except PermissionError:
            self._note(Action.OTHER, f"signal process {pid}")

    def _program(self, program: Any = "", *_: object) -> None:
        # A shell command's first word only: the rest is often the call's arguments.
        self._note(Action.SUBPROCESS, os.fsdecode(program or "").partition(" ")[0])


_STANDARD = sys.stdlib_module_names | {"hermes_runner", "hermes_sandbox"}


def _caller(*passed_over: str) -> FrameType:
    """The nearest frame outside this module."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, *passed_over):
        frame = frame.f_back
    return frame
