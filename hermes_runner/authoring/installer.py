"""Runs npm or uv, and shows what it prints."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def run(command: Sequence[str], cwd: Path, env: Mapping[str, str], progress: Callable[[str], None]) -> int:
    """Returns its exit code."""
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            progress(f"  {line}".rstrip())
    return process.returncode
