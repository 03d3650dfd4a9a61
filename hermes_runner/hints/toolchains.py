"""What common toolchains need, where their own errors don't name a file that a grant would open."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_RUSTUP = re.compile(
    r"rustup could not choose a version|no installed toolchains|"
    r"\b(cargo|rustc|rustup)'?: ((command )?not found|Permission denied)|"
    r"(No such file or directory|Permission denied): '[^']*\b(cargo|rustc|rustup)'"
)
_MAVEN = re.compile(
    r"AccessDeniedException: \S*/m2\.conf|/m2\.conf \(Permission denied|Non-readable settings /\S*/maven/"
)


class Needs(NamedTuple):
    note: str
    read: tuple[str, ...]
    variables: Mapping[str, str]


def needs(words: str) -> Needs | None:
    """`words` are those of a program that failed."""
    if _MAVEN.search(words):
        return _for_maven()
    return _for_rustup() if _RUSTUP.search(words) else None


def _for_maven() -> Needs | None:
    try:
        settings = Path("/etc/maven/settings.xml").read_bytes()
    except OSError:
        return None
    note = "Maven keeps its settings in /etc/maven."
    if any(b"<pass" in part.partition(b"<!--")[0] for part in settings.split(b"-->")):  # outside comments
        return Needs(f"{note} No grant is suggested, because settings.xml there holds a password.", (), {})
    return Needs(note, ("/etc/maven",), {})


def _for_rustup() -> Needs | None:
    """The rest of Cargo's folder is left out, since it has the registries' tokens."""
    toolchains = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")
    programs = os.path.join(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"), "bin")
    if not os.path.isdir(toolchains):
        return None
    own = [programs] if os.path.isdir(programs) else []  # A distribution's rustup is in /usr/bin.
    path = ":".join([*own, os.path.dirname(sys.executable), "/usr/local/bin:/usr/bin:/bin"])
    note = "rustup looks for Rust in the home folder, and a sandbox has a home of its own."
    return Needs(note, (*own, toolchains), {"RUSTUP_HOME": toolchains, "PATH": path})
