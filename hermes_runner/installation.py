"""How this copy of the runner was installed, for messages that say how to install it again."""

import json
import os
import shlex
import shutil
import sys
from importlib import metadata, util
from urllib.parse import unquote, urlsplit

from hermes_runner.errors import ConfigError

_DISTRIBUTION = "hermes-runner"
_EXTRAS = {"mcp": "mcp", "web": "trafilatura", "ray": "ray"}  # each with a module that shows it is there
_PIPX_MARK, _UV_TOOL_MARK = "pipx_metadata.json", "uv-receipt.toml"
_SIDE_BY_SIDE = "~/.local/share/hermes-runner"  # the README's environment, which holds nothing else


def source() -> str:
    """The folder, wheel or URL that it came from, as an installer takes it."""
    try:
        origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "")
        url = str(origin["url"])
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        url, origin = "file:", {}
    if not url.startswith("file:"):
        return f"{origin['vcs_info']['vcs']}+{url}" if "vcs_info" in origin else url
    path = unquote(urlsplit(url).path)
    return path if os.path.exists(path) else "/path/to/hermes-runner"


def reinstall_command(python: str) -> str:
    if _environment_has(_PIPX_MARK):
        return f"pipx reinstall --python python{python} {_DISTRIBUTION}"
    if _environment_has(_UV_TOOL_MARK):
        return f"uv tool install --force --python {python} {_requirement()}"
    own = os.path.expanduser(_SIDE_BY_SIDE)
    if _environment() == own and not (source() + os.sep).startswith(own + os.sep):  # --clear empties it
        return f"python{python} -m venv --clear {_SIDE_BY_SIDE} && {_SIDE_BY_SIDE}/bin/pip install {_requirement()}"
    return f"uv tool install --python {python} {_requirement()}"  # --force would overwrite Hermes Agent's `hermes`


def install_command(extra: str) -> str:
    """How to add an extra, with whatever manages the runner's environment."""
    if _environment_has(_PIPX_MARK):
        return f"pipx install --force {_requirement(extra)}"
    if _environment_has(_UV_TOOL_MARK):
        return f"uv tool install --force --python {sys.version_info[0]}.{sys.version_info[1]} {_requirement(extra)}"
    return _install_here(_requirement(extra))


def missing_extra(extra: str, needed_for: str) -> ConfigError:
    return ConfigError(f"{needed_for} needs the {extra} extra. To add it: {install_command(extra)}")


def pytest_command() -> str:
    """Runs the pytest that has the fixture."""
    found = shutil.which("pytest")
    is_ours = found and os.path.dirname(found) == os.path.dirname(sys.executable)
    return "pytest" if is_ours else f"{shlex.quote(sys.executable)} -m pytest"


def install_pytest_command() -> str:
    return f"pipx inject {_DISTRIBUTION} pytest" if _environment_has(_PIPX_MARK) else _install_here("pytest")


def _install_here(requirement: str) -> str:
    """A bare `pip` may be Hermes Agent's, whose files the runner would overwrite."""
    python = shlex.quote(sys.executable)
    if util.find_spec("pip"):
        return f"{python} -m pip install {requirement}"
    return f"{python} -m uv pip install --python {python} {requirement}"


def _environment() -> str:
    return os.path.dirname(os.path.dirname(sys.executable))  # a worker skips `site`, which sets sys.prefix


def _environment_has(file: str) -> bool:
    return os.path.exists(os.path.join(_environment(), file))


def _requirement(*added: str) -> str:
    """Quoted for a shell, with the extras that are here now."""
    extras = ",".join(extra for extra, module in _EXTRAS.items() if extra in added or util.find_spec(module))
    place, chosen = source(), f"[{extras}]" * bool(extras)
    return shlex.quote(place + chosen if os.path.isabs(place) else f"{_DISTRIBUTION}{chosen} @ {place}")
