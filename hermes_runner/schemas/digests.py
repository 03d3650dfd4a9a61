"""How the runner and a worker both tell whether a tool is what hermes.lock says."""

import json
from collections.abc import Mapping
from typing import Any

DIFFERS = "it differs from what hermes.lock pins"


def digest(toolset: str, schema: Mapping[str, Any]) -> str:
    """The order of keys doesn't count, since some servers' changes from run to run."""
    import hashlib  # it loads OpenSSL, which a worker otherwise does without

    return hashlib.sha256(json.dumps([toolset, schema], sort_keys=True).encode()).hexdigest()
