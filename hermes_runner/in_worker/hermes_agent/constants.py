"""`hermes_constants`: the paths in Hermes Agent's home, which here is the sandbox's. A sandbox has no profiles."""

import os
from pathlib import Path


def get_hermes_home() -> Path:
    return Path(os.environ.get("HERMES_HOME") or Path.home() / ".hermes")


get_process_hermes_home = get_default_hermes_root = get_hermes_home


def display_hermes_home() -> str:
    return str(get_hermes_home())


def get_config_path() -> Path:
    return get_hermes_home() / "config.yaml"


def get_env_path() -> Path:
    return get_hermes_home() / ".env"


def get_skills_dir() -> Path:
    return get_hermes_home() / "skills"


def get_hermes_dir(new_subpath: str, old_name: str) -> Path:
    """The old place is used for as long as something is in it."""
    old = get_hermes_home() / old_name
    is_in_use = any(old.iterdir()) if old.is_dir() else old.exists()
    return old if is_in_use else get_hermes_home() / new_subpath
