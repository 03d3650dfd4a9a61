"""What a worker is told when it starts. Every Python that a tool starts imports this, so it imports little."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

Setup = Mapping[str, Any]  # It holds some of the parts below, each under the name of its type.
Part = TypeVar("Part", bound=tuple[Any, ...])


def of(*parts: tuple[Any, ...]) -> Setup:
    return {type(part).__name__: part for part in parts}


def read(kind: type[Part], setup: Setup) -> Part:
    make: Any = kind
    part: Part = make(*setup[kind.__name__])
    return part


class SearchPath(NamedTuple):
    tool_folders: Sequence[str]  # `import tools.NAME` looks in these.
    packages: Sequence[str] = ()
    python_path: Sequence[str] = ()
    modules: Mapping[str, str] = {}  # These are at the project's root, and each maps to the file to import.
    venv: str = ""
    subprocess: bool = False
    bin_folders: Sequence[str] = ()


class CommonSetup(NamedTuple):
    """Every worker that has tools gets this, a search path, and the part for its kind of source."""

    name: str
    loader: str
    isolated: bool
    pins: Mapping[str, str] | None  # Each pinned tool or prompt maps to its digest.
    coerce: bool


class ToolFileSetup(NamedTuple):
    path: str


class PluginSetup(NamedTuple):
    path: str
    entry_point: str
    approve: bool  # Calls arrive only after a yes, unless `approve_by_tool` says otherwise.
    approve_by_tool: Mapping[str, bool]


class ImportSetup(NamedTuple):
    references: Sequence[str]
    prefix: str


class LaunchSetup(NamedTuple):
    """The worker of a `command`, or of `hermes exec`, starts its one program from this."""

    templates: Sequence[str]
    variables: Mapping[str, str]
    bin_folders: Sequence[str]

    @property
    def command(self) -> list[str]:
        """Its words, with the values of the worker's own variables."""
        from hermes_runner.protocol import expansion

        return [expansion.expand(template, os.environ) for template in self.templates]


class ExecSetup(NamedTuple):
    git_identity: Mapping[str, str]  # These are the keys of git's [user] section.


class CommandSetup(NamedTuple):
    prefix: str = ""
    longest_line: int = 0
    trouble: str = ""  # If the command can't start, this says why, and there is no LaunchSetup.


class RootsSetup(NamedTuple):
    folders: Sequence[str]  # A server is told of those that exist.


class EraSetup(NamedTuple):
    era: int  # It is one of `eras.Era`. A worker that lacks this part has HANDSHAKE.


class ToolsetsSetup(NamedTuple):
    builtin: str
    own: str  # This is empty if the project has no toolsets.py.
    isolated: bool
