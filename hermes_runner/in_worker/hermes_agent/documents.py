"""Mappings in YAML and JSON files, which the workers of one sandbox may change at the same time."""

import contextlib
import fcntl
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermes_runner.in_worker import importing


def read(path: Path) -> dict[Any, Any]:
    """Empty if there is no such file."""
    try:
        with open(path, "rb") as file:
            document = json.load(file) if path.suffix == ".json" else _yaml().safe_load(file)
    except FileNotFoundError:
        return {}
    except ValueError as error:  # YAML's own errors name the file
        raise ValueError(f"{path} can't be read: {error}") from None
    if document is not None and not isinstance(document, dict):
        raise ValueError(f"{path.name} must be a mapping of keys to values")
    return document or {}


@contextlib.contextmanager
def changing(path: Path) -> Iterator[dict[Any, Any]]:
    """Writes back what it gave. If anything fails, or the worker is killed, the file stays as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_name(f".{path.name}.lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        document = read(path)
        yield document
        if path.suffix == ".json":
            text = json.dumps(document, indent=2)
        else:
            text = _yaml().safe_dump(document, allow_unicode=True, sort_keys=False)
        draft = path.with_name(f".{path.name}.new")
        with open(draft, "w", encoding="utf-8", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(text)
        draft.replace(path)


@functools.cache
def _yaml() -> Any:
    with importing.runner_packages():
        import yaml
    return yaml
