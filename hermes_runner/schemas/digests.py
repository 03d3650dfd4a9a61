"""How the runner and a worker both tell whether something is what hermes.lock says."""

import json
from collections.abc import Mapping
from typing import Any

DIFFERS = "it differs from what hermes.lock pins"


def digest(value: object) -> str:
    """The order of keys doesn't count, since some servers' changes from run to run."""
    import hashlib  # it loads OpenSSL, which a worker otherwise does without

    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def is_pinned_tool(pinned: str | None, toolset: str, schema: Mapping[str, Any], definition: object) -> bool:
    """A pin with no definition holds only the schema. The runner then passes no definition on."""
    return pinned == digest([toolset, schema, definition]) or pinned == digest([toolset, schema, None])


def prompt_key(server: int, name: object) -> str:
    """A prompt's place among its sandbox's digests. A tool's is its name."""
    return f"{server}/prompts/{name}"
