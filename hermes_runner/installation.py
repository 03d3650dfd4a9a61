"""Commands to show a user, which act on the runner's own environment and on no other."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from hermes_runner.coexistence import has_hermes_agent
from hermes_runner.errors import ConfigError


def missing_extra(extra: str, needed_for: str) -> ConfigError:
    if extra == "mcp" and has_hermes_agent():
        return ConfigError(
            f"{needed_for} needs the mcp extra, whose version of the MCP SDK would replace the one that Hermes Agent "
            "needs. Install the runner with that extra in an environment of its own, and use its hermes-runner."
        )
    # Install from the source folder, since a package of this name in an index may be someone else's.
    command = install_command(f".[{extra}]")
    return ConfigError(f"{needed_for} needs the {extra} extra. To add it, run in the runner's source folder: {command}")


def install_command(requirement: str) -> str:
    """A bare `pip` may be another environment's. uv is always here, and pip isn't."""
    return shlex.join([sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, requirement])


def pytest_command() -> str:
    """Runs the pytest that has the fixture."""
    found = shutil.which("pytest")
    is_ours = found and os.path.dirname(found) == os.path.dirname(sys.executable)
    return "pytest" if is_ours else f"{shlex.quote(sys.executable)} -m pytest"


def own_command() -> list[str]:
    """What starts this runner from any folder. Links stay as they are, since a virtual environment's Python is one."""
    script = Path(sys.argv[0]).absolute().with_name("hermes-runner")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "hermes_runner"]
