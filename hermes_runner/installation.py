"""How this copy of the runner was installed, for messages that say how to install it again."""

import json
import os
import shlex
import sys
from importlib import metadata, util
from urllib.parse import unquote, urlsplit

_DISTRIBUTION = "hermes-runner"
_EXTRAS = {"mcp": "mcp", "web": "trafilatura", "ray": "ray"}  # each with a module that shows it is there
_PIPX_MARK, _UV_TOOL_MARK = "pipx_metadata.json", "uv-receipt.toml"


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
    return f"uv tool install --force --python {python} {_requirement()}"


def managed_command(extra: str) -> str | None:
    """How to add an extra where pipx or uv owns the environment, and pip would put it in another."""
    if _environment_has(_PIPX_MARK):
        return f"pipx install --force {_requirement(extra)}"
    if _environment_has(_UV_TOOL_MARK):
        return f"uv tool install --force --python {sys.version_info[0]}.{sys.version_info[1]} {_requirement(extra)}"
    return None


def _environment_has(file: str) -> bool:
    environment = os.path.dirname(os.path.dirname(sys.executable))  # a worker skips `site`, which sets sys.prefix
    return os.path.exists(os.path.join(environment, file))


def _requirement(*added: str) -> str:
    """Quoted for a shell, with the extras that are here now."""
    extras = ",".join(extra for extra, module in _EXTRAS.items() if extra in added or util.find_spec(module))
    place, chosen = source(), f"[{extras}]" * bool(extras)
    return shlex.quote(place + chosen if os.path.isabs(place) else f"{_DISTRIBUTION}{chosen} @ {place}")
