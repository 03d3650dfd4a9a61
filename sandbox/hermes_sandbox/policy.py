"""What a sandbox may use and reach, and the program that it runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

KB = 1024
MB = 1024 * KB
GB = 1024 * MB

BUNDLE_VARIABLE = "HERMES_RUNNER_CA_BUNDLE"  # names the file of authorities, in a worker that has one


@dataclass(frozen=True)
class Limits:
    """Times are seconds and sizes are bytes."""

    timeout: float = 60.0
    cpu: float = 60.0
    load_timeout: float = 20.0
    memory: int = 512 * MB
    output: int = 1 * MB
    input: int = 16 * MB
    disk: int = 1 * GB
    processes: int = 64
    open_files: int = 256


class Secret(NamedTuple):
    name: str
    hosts: tuple[str, ...]
    placeholder: str  # what the worker's variable holds instead of the value
    value: str


class Egress(NamedTuple):
    """What the gateway applies to a worker's connections. It never reaches a keeper, since workers fork from those."""

    secrets: tuple[Secret, ...] = ()
    http: tuple[str, ...] = ()  # rules, as `http_rules` reads them
    proxy: str = ""  # a URL, which may hold a password
    no_proxy: tuple[str, ...] = ()


class Routing(NamedTuple):
    """What a keeper is told in place of an `Egress`: which connections go to the gateway."""

    secret_hosts: tuple[str, ...]
    ruled_hosts: tuple[str, ...]
    has_proxy: bool
    no_proxy: tuple[str, ...]


@dataclass(frozen=True)
class Policy:
    """Limits and grants. Paths are absolute and hold no links: a link found at lock-down was planted since."""

    limits: Limits = Limits()
    read: tuple[str, ...] = ()
    # These three lie inside `read`. Each worker looks through the first two as it starts, for files to leave out.
    tool_folders: tuple[str, ...] = ()  # Credentials are left out, and all but the modules of each tool's package.
    libraries: tuple[str, ...] = ()  # Only credentials are left out.
    opened: tuple[str, ...] = ()  # Nothing is left out.
    hidden: tuple[str, ...] = ()  # These are left out too. They were found earlier, so a new one makes a new policy.
    write: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)  # masked in what the worker prints
    network: tuple[str, ...] = ()  # rules, as `hosts` reads them
    egress: Egress | None = field(default=None, repr=False)
    routing: Routing | None = None  # made from `egress` when a worker starts
    ca_bundle: str = field(default="", repr=False)  # certificates, trusted as well as the usual authorities
    sockets: tuple[str, ...] = ()  # Unix sockets that it may connect to
    listen: tuple[int, ...] = ()  # ports on loopback, as `ports` reads them
    reserved: tuple[str, ...] = ()  # hosts that others connect to, whose ports `listen` leaves out
    subprocess: bool = False
    one_program: bool = False  # even without `subprocess`, the worker may fork once and exec once
    workers: int = 1
    concurrency: int = 1  # calls under way at once in one worker
    ordered: bool = False  # Only calls that are read-only run side by side. The rest take turns, in order of arrival.
    server: bool = False  # Its program gets time to stop a call, and to save its state before it is ended.
    exclusive: bool = False  # A worker starts only once the one that had its home before has ended.
    interruptible: bool = False  # A call that is out of time gets SIGINT first. The worker is ended only if it goes on.
    asks: bool = False  # Its program may ask things of the parent, in messages of up to `limits.input`.
    idle_timeout: float | None = None
    jobs: bool = False  # Its processes go on between calls, and a worker that has one is not idle.
    fresh: bool = False
    home: str | None = None  # None: a temporary one
    cwd: str | None = None  # None: the home
    guarded: tuple[str, ...] = ()  # These are the granted folders, in which some files are protected.
    hide: tuple[str, ...] = ()  # These patterns add to the secrets there.
    read_only: tuple[str, ...] = ()  # These paths there are protected whatever their names, and so are the next.
    secret: tuple[str, ...] = ()
    own_workspace: str | None = None  # A session has this one of `write` to itself, and it counts toward `disk`.
    strict: bool = True
    uncapped: bool = False  # Its worker is short-lived, and never waits for a place under `max_workers`.
    watch: bool = False  # the keeper reports every file that is refused, even to C code and children. It is slow.

    @property
    def has_shell(self) -> bool:
        """Whether it can run commands in a folder of work, as the terminal does."""
        return self.subprocess and bool(self.write)

    @property
    def max_tasks(self) -> int:
        """A template, and the threads that run calls side by side, are not the program's to pay for."""
        if self.fresh:
            return self.limits.processes + 1
        return self.limits.processes + (self.concurrency if self.concurrency > 1 else 0)

    @property
    def can_cancel(self) -> bool:
        """Whether its calls are tasks on an event loop, so that one can be cancelled and leave the worker running."""
        return self.concurrency > 1 or (self.server and self.one_program)

    def to_wire(self) -> dict[str, Any]:
        withheld = {"secrets": (), "egress": None, "ca_bundle": ""}
        return {**vars(self), "limits": vars(self.limits), "env": dict(self.env), **withheld}

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> "Policy":
        routing = fields["routing"] and Routing(*fields["routing"])
        return cls(**{**fields, "limits": Limits(**fields["limits"]), "routing": routing})


@dataclass(frozen=True)
class Program:
    """A function named `module:name`, called after lock-down with `setup`. See `worker.program`."""

    entry: str
    setup: Mapping[str, Any]
    lent: tuple[int, ...] = ()  # descriptors that each worker gets copies of, which it finds in setup["lent"]


class Reach(NamedTuple):
    """All that one worker may touch: its policy's grants, and what every sandbox gets."""

    read: list[str]
    write: list[str]
    network: Sequence[str]
    subprocess: bool
    listed: Sequence[str]  # folders that have something hidden in them, so that `read` names their other entries
    listens: bool = False


class Layer(StrEnum):
    PRIVILEGES = "dropping privileges"
    LANDLOCK = "Landlock"
    SECCOMP = "seccomp filters"
    NOTIFICATION = "seccomp user notification"


class Confinement(NamedTuple):
    """What the kernel gave a worker."""

    missing: tuple[str, ...]  # layers
    landlock_abi: int
    private_shared_memory: bool


def is_within(path: str, roots: Iterable[str]) -> bool:
    """Whether `path` is one of `roots` or lies below one. Compares text, so resolve links first."""
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)
