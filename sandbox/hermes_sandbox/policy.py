"""What a sandbox may use and reach, and the program that it runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

KB = 1024
MB = 1024 * KB
GB = 1024 * MB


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


@dataclass(frozen=True)
class Policy:
    """Limits and grants. Paths are absolute and hold no links: a link found at lock-down was planted since."""

    limits: Limits = Limits()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)  # masked in what the worker prints
    network: tuple[str, ...] = ()  # rules, as `hosts` reads them
    subprocess: bool = False
    workers: int = 1
    fresh: bool = False
    home: str | None = None  # None: a temporary one
    cwd: str | None = None  # None: the home
    strict: bool = True

    def to_wire(self) -> dict[str, Any]:
        return {**vars(self), "limits": vars(self.limits), "env": dict(self.env), "secrets": ()}

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> "Policy":
        return cls(**{**fields, "limits": Limits(**fields["limits"])})


@dataclass(frozen=True)
class Program:
    """A function named `module:name`, called after lock-down with `setup`. See `child.serve.Entry`."""

    entry: str
    setup: Mapping[str, Any]


def is_within(path: str, roots: Iterable[str]) -> bool:
    """Whether `path` is one of `roots` or lies below one. Compares text, so resolve links first."""
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)
