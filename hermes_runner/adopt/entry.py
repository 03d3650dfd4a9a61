"""One stdio server as a client's file describes it, in the same form for every client."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Value:
    """A word of a command, or a variable's value. Either may hold a token, so neither is in the repr."""

    written: str = field(repr=False)  # As in the file, with the client's placeholders.
    resolved: str | None = field(repr=False)  # What the server gets. None where only the client knows.

    @classmethod
    def plain(cls, text: str) -> "Value":
        return cls(text, text)

    @property
    def has_placeholder(self) -> bool:
        return self.written != self.resolved


@dataclass(frozen=True)
class Entry:
    name: str  # As the client knows it, which can be any text.
    sandbox: str  # A name that is free in hermes.toml, for this entry alone.
    command: tuple[Value, ...]  # The program, and then its arguments.
    env: Mapping[str, Value] = field(default_factory=dict)
    # Variables that the client passes by other ways, such as envFile or Codex's env_vars, with any value known now.
    passed: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    env_file: Path | None = None
    timeouts: Mapping[str, float] = field(default_factory=dict)  # These are seconds, under the names of our limits.
    cwd: Path | None = None  # Where the entry says that the server starts. It is absolute.
    # The project that the entry belongs to, where the client starts it. None for an entry that applies everywhere.
    folder: Path | None = None
    is_shared: bool = False  # Its file is inside that project, so anyone who can commit there may have written it.
    starts_in_project: bool = True  # False for a client, such as Claude Desktop, whose working folder is no project.

    @property
    def search_path(self) -> str:
        """Its own PATH, if it has one. A relative folder would let the open project choose the program."""
        listed = self.env["PATH"].resolved if "PATH" in self.env else None
        if not listed or listed == os.environ.get("PATH"):
            return ""
        return os.pathsep.join(filter(os.path.isabs, listed.split(os.pathsep)))
