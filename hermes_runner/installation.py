"""How this copy of the runner was installed, for messages that say how to install it again."""

import json
import os
import shlex
import sys
from importlib import metadata, util
from urllib.parse import unquote, urlsplit

_DISTRIBUTION = "hermes-runner"
_EXTRAS = {"mcp": "mcp", "web": "trafilatura", "ray": "ray"}  # each with a module that shows it is there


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
    """It keeps the extras."""
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return f"pipx reinstall --python python{python} {_DISTRIBUTION}"
    extras = ",".join(extra for extra, module in _EXTRAS.items() if util.find_spec(module))
    place, chosen = source(), f"[{extras}]" * bool(extras)
    requirement = place + chosen if os.path.isabs(place) else f"{_DISTRIBUTION}{chosen} @ {place}"
    return f"uv tool install --force --python {python} {shlex.quote(requirement)}"
